"""scikit-learn's options that the registry's cases do not reach."""

import numpy as np
import pytest
from optional import sk, special
from registry import assert_same

from pentad.metrics import functional as F

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.parametrize("seed", range(5))]


def draw(seed):
    rng = np.random.default_rng(seed)
    return rng.integers(0, 9, (30, 4)) / 8, rng.integers(0, 2, (30, 4)), rng.integers(1, 4, 30)


@pytest.mark.parametrize("average", ["macro", "weighted"])
def test_one_vs_one(seed, average):
    logits, target = draw(seed)[0], np.arange(30) % 7 % 4
    options = {"average": average, "multi_class": "ovo"}
    expected = sk.roc_auc_score(target, special.softmax(logits, 1), **options)
    assert_same(F.auroc(logits, target, "multiclass", 4, scores="logits", **options), expected)


def test_the_average_over_samples(seed):
    scores, target, weight = draw(seed)
    ours = {"task": "multilabel", "num_labels": 4, "average": "samples", "weight": weight}
    theirs = {"average": "samples", "sample_weight": weight}
    for name, options in (
        ("jaccard", {"zero_division": 1}),
        ("recall", {"zero_division": np.nan}),
        ("fbeta", {"beta": 2}),
    ):
        function = {"jaccard": F.jaccard_index, "recall": F.recall, "fbeta": F.fbeta_score}[name]
        expected = getattr(sk, f"{name}_score")(target, scores > 0.5, **theirs, **options)
        assert_same(function(scores, target, **ours, **options), expected)
    assert_same(
        F.hamming_distance(scores, target, **ours),
        sk.hamming_loss(target, scores > 0.5, sample_weight=weight),
    )
    target[:, 0] = 1 - target[:, 1]
    assert_same(F.auroc(scores, target, **ours), sk.roc_auc_score(target, scores, **theirs))
    assert_same(
        F.average_precision(scores, target, **ours),
        sk.average_precision_score(target, scores, **theirs),
    )


def test_labels_select_and_order(seed):
    scores, target, _ = draw(seed)
    given, true, labels = scores.argmax(1), np.arange(30) % 4, [4, 2, 0]
    options = {"task": "multiclass", "num_classes": 5, "labels": labels}
    for average in ("micro", "macro", "weighted", None):
        expected = sk.recall_score(true, given, labels=labels, average=average, zero_division=0)
        assert_same(F.recall(given, true, average=average, **options), expected, 1e-6)
    assert_same(
        F.cohen_kappa(given, true, **options),
        sk.cohen_kappa_score(true, given, labels=labels),
        1e-6,
    )
    expected = sk.multilabel_confusion_matrix(target, scores > 0.5, labels=[3, 1])
    assert_same(
        F.confusion_matrix(scores, target, "multilabel", num_labels=4, labels=[3, 1]), expected
    )


@pytest.mark.parametrize("size", [2, 3, 30])
def test_drop_intermediate(seed, size):
    scores, target = np.random.default_rng(seed).permutation(size) / size, draw(seed)[1][:size, 0]
    target[:2] = 0, 1
    for ours, theirs in (
        (F.roc, sk.roc_curve),
        (F.precision_recall_curve, sk.precision_recall_curve),
    ):
        assert_same(
            ours(scores, target, "binary", drop_intermediate=True),
            theirs(target, scores, drop_intermediate=True),
        )


def test_a_value_for_each_sample_leaves_out_masked_samples(seed):
    scores, target, weight = draw(seed)
    expected = [
        sk.f1_score(y, x > 0.5) for x, y, w in zip(scores, target, weight, strict=True) if w > 1
    ]
    assert_same(
        F.f1_score(scores, target, "binary", multidim_average="samplewise", weight=weight - 1),
        expected,
    )
