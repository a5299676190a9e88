"""Input as users have it gives the clean input's value, or a message that names the cause."""

import math
import warnings

import numpy as np
import pytest
import torch
from optional import sacrebleu, sk
from registry import CASES, assert_same, draw, tensors, total
from torch.nn.functional import one_hot

import pentad.metrics as pm
from pentad.metrics import functional as F

pytestmark = pytest.mark.filterwarnings("ignore")
TRUE = ["cat", "dog", "ant", "cat", "dog", "cat"]
GIVEN = ["cat", "cat", "ant", "bee", "dog", "cat"]


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("function", [F.auroc, F.average_precision])
def test_multiclass_logits_are_ranked_by_their_softmax(function, exact):
    batch = [[1.0, 0], [10, 11], [5, 3], [-5, -3]], [0, 1, 0, 1], "multiclass", 2
    assert function(*batch, average="macro", scores="logits", exact=exact) == 1
    assert function(*batch, average="macro") < 1
    with pytest.raises(ValueError, match="no softmax"):
        function([[math.inf, 0]], [0], "multiclass", 2, average="macro", scores="logits")


def test_top_k_accuracy_never_falls_as_k_grows():
    torch.manual_seed(0)
    for scores, target in zip(
        torch.randint(2, (40, 1, 4)).float(), torch.randint(4, (40, 1)), strict=True
    ):
        found = [F.accuracy(scores, target, "multiclass", 4, top_k=k) for k in range(1, 5)]
        assert found == sorted(found)


@pytest.mark.parametrize("cls", [pm.DiceScore, pm.JaccardIndex])
def test_one_hot_masks(cls):
    torch.manual_seed(0)
    indices = torch.randint(3, (2, 4, 5, 5))
    masks = one_hot(indices, 3).movedim(-1, 2)

    def new(**options):
        return cls("multiclass", 3, average="macro", **options)

    for batch in (masks, masks.bool(), (masks[0].float(), masks[1]), (indices[0], masks[1])):
        assert new(input_format="one-hot")(*batch) == new()(*indices)
    with pytest.raises(ValueError, match="not one-hot"):
        new(input_format="one-hot")(masks[0], 1 - masks[1])
    metric = new()
    metric.update(*masks), metric.update(*masks)
    for read in (metric, pm.MetricCollection([metric])):
        with pytest.warns(UserWarning, match="input_format='one-hot'"):
            read.value()
    with warnings.catch_warnings(action="error"):
        new(input_format="index")(*masks)
        metric.update(*torch.zeros_like(masks))
        metric.value()


@pytest.mark.parametrize("case", [case for case in CASES if case.is_numeric], ids=str)
def test_a_column_stands_beside_a_vector(case):
    _, batch = draw(case, 0, weights=[1, 2])
    for name, column in batch.items():
        if column.ndim == 1 and case.cls is not pm.SklearnMetric:
            assert_same(total(case, batch | {name: column[:, None]}), total(case, batch))


@pytest.mark.parametrize("container", [list, np.array, lambda x: np.array(x, object)])
@pytest.mark.parametrize("labels", [None, ["dog", "cat"]])
def test_string_labels_give_scikit_learns_values_in_any_batches(container, labels):
    weight = np.arange(6)
    for metric, oracle, options in (
        (pm.F1Score, sk.f1_score, {"average": None}),
        (pm.Precision, sk.precision_score, {"average": "micro"}),
        (pm.ConfusionMatrix, sk.confusion_matrix, {}),
        (pm.CohenKappa, sk.cohen_kappa_score, {"weights": "linear"}),
    ):
        metric = metric("multiclass", 4, labels=labels, **options)
        for rows in (slice(3, 6), slice(0, 3)):
            metric.update(container(GIVEN[rows]), container(TRUE[rows]), weight[rows])
            metric.load_running_total(metric.running_total())
        assert_same(
            metric.value(),
            oracle(TRUE, GIVEN, labels=labels, sample_weight=weight, **options),
            1e-6,
        )


def test_names_beside_scores():
    scores, names = torch.rand(6, 3).softmax(1), ["ant", "cat", "dog"]
    assert F.log_loss(scores, TRUE, "multiclass", 3, labels=names) == pytest.approx(
        sk.log_loss(TRUE, scores)
    )
    assert F.auroc([0.1, 0.9, 0.5], [-1, 1, 9], "binary", labels=[-1, 1], ignore_index=9) == 1
    assert F.recall([0.9, 0.9], ["ham", "spam"], "binary", labels=["spam", "ham"]) == 1
    assert F.accuracy(["a", "b"], ["a", "a"], "binary", scores="auto") == 0.5
    assert F.sklearn_metric(GIVEN, TRUE, sk.accuracy_score) == pytest.approx(4 / 6)
    for call, cause in (
        (lambda: F.recall(["a"], ["b"], "binary"), "negative, positive"),
        (lambda: F.auroc([0.5], ["c"], "binary", labels=["a", "b"]), r"holds \['c'\]"),
        (lambda: F.accuracy(GIVEN, TRUE, "multiclass", 3), "more than 3 classes"),
    ):
        with pytest.raises(ValueError, match=cause):
            call()


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: pm.Bootstrap(x, 5)])
def test_query_ids_may_be_strings(wrap):
    metric = wrap(pm.RetrievalMRR())
    metric.update([0.9, 0.8], [0, 1], indexes=["q1", "q2"])
    metric.update([0.1, 0.1], [1, 0], indexes=np.array(["q1", "q2"]))
    found = metric.value()
    assert (found["value"] if isinstance(found, dict) else found) == 0.75


def test_nan_strategy():
    values = [1.0, math.nan, 4.0]
    assert F.mean_metric(values, "ignore", weight=[1, 1, 2]) == 3
    assert F.mean_metric(values, "ignore", validate=False) == 2.5
    assert F.min_metric(values, 0.0) == 0 and F.sum_metric(values, "disable").isnan()
    with pytest.warns(UserWarning, match="NaN"):
        assert F.max_metric(values, "warn") == 4
    both = pm.MetricCollection({"a": pm.SumMetric("ignore"), "b": pm.SumMetric(2.0)})
    assert both(values) == {"a": 5, "b": 7}


@pytest.mark.parametrize("size", [2, 3])
def test_references_in_sacrebleus_layout(size):
    preds = ["the cat sat on the mat", "a dog ran in a park", "birds fly very high up"][:size]
    streams = [[f"{each} today" for each in preds], [f"so {each}" for each in preds]]
    expected = sacrebleu.corpus_bleu(preds, streams).score / 100
    with warnings.catch_warnings(action="error"):
        assert F.bleu_score(preds, streams, layout="by_stream") == pytest.approx(expected)
        assert F.bleu_score(preds, list(zip(*streams, strict=True))) == pytest.approx(expected)
        with pytest.raises((ValueError, UserWarning), match="layout='by_stream'"):
            F.bleu_score(preds, streams)


def test_a_shift_moves_the_weights_too():
    batch = tensors(draw(next(case for case in CASES if case.cls is pm.Perplexity), 0)[1])
    preds, target, weight = *batch.values(), torch.rand(12, 3)
    expected = F.perplexity(preds[:, :-1], target[:, 1:], -100, weight=weight[:, 1:])
    assert_same(F.perplexity(preds, target, -100, shift=True, weight=weight), expected)


def test_single_numbers_of_any_shapes_are_one_pair():
    assert pm.MeanSquaredError()(torch.tensor(1.0), torch.tensor([[3.0]])) == 4


def test_whole_floats_of_the_targets_shape_are_labels():
    metric = pm.Accuracy("multiclass", 3, ignore_index=-1)
    assert metric(torch.tensor([[0.0], [2.0], [torch.nan]]), [0, 1, -1]) == 0.5
    with pytest.raises(ValueError, match="holds a fraction"):
        metric([0.5, 2.0], [0, 1])


@pytest.mark.filterwarnings("error")
def test_scores_whose_classes_could_be_last_warn_unless_they_were_moved():
    logits, metric = torch.randn(2, 3, 3), pm.Accuracy("multiclass", 3)
    with pytest.warns(UserWarning, match="movedim"):
        metric(logits, logits.argmax(-1))
    assert metric(logits.movedim(-1, 1), logits.argmax(-1)) == 1


def test_multiclass_logits_are_ranked_as_given_with_a_warning_by_default():
    logits = [[1.0, 0.0], [10.0, 11.0], [5.0, 3.0], [-5.0, -3.0]]
    with pytest.warns(UserWarning, match='scores="logits"'):
        assert pm.AUROC("multiclass", 2, average="macro")(logits, [0, 1, 0, 1]) == 0.5


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: pm.Accuracy("multilabel", 3), "takes num_labels=3"),
        (lambda: pm.Accuracy("binary")([1, 1], [-1, 1]), r"labels=\[-1, 1\]"),
        (lambda: pm.AUROC("binary")(torch.rand(3, 2), [0, 1, 1]), r"preds\[:, 1\]"),
        (lambda: pm.Accuracy("multiclass", 3)(torch.rand(1, 2, 3), [[0, 1]]), "movedim"),
        (lambda: pm.F1Score("binary")(["no", "yes"], ["no", "yes"]), "negative, positive"),
    ],
)
def test_a_message_says_what_to_write(mistake, advice):
    with pytest.raises(ValueError, match=advice):
        mistake()
