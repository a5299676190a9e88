import math

import numpy as np
import pytest
import torch
from optional import sk

import pentad.metrics as pm
from pentad.metrics import functional as F


def test_auroc_ranks_scores_as_they_are():
    metric = pm.AUROC("binary")
    metric.update(torch.tensor([0.9]), torch.tensor([0]))
    metric.update(torch.tensor([1.5]), torch.tensor([1]))
    assert metric.value() == 1
    assert F.auroc(torch.tensor([20.0, 30.0]), [0, 1], "binary") == 1
    assert F.auroc([-math.inf, math.inf, math.inf], [0, 1, 0], "binary") == 0.75


@pytest.mark.parametrize("offset", [1e4, 1e15])
def test_a_large_mean_costs_no_digits(offset):
    metric = pm.R2Score().double()
    for pred, target in ((1, 1), (2, 2), (4, 3)):
        metric.update([offset + pred], [offset + target])
    assert metric.value() == pytest.approx(0.5, abs=1e-14)


def test_a_constant_has_no_variance_in_any_split():
    metric = pm.PearsonCorrCoef()
    for size in (3, 7, 1):
        metric.update(np.arange(size), [0.1] * size, weight=[0.3] * size)
    with pytest.warns(pm.UndefinedMetricWarning, match="constant"):
        assert metric.value().isnan()


def test_adjusted_r2():
    assert F.r2_score([1, 2, 4], [1, 2, 3], adjusted=1) == 0


def test_half_precision_does_not_overflow():
    assert F.mean_squared_error(torch.tensor([300.0]).half(), torch.zeros(1).half()) == 90000


def test_many_classes_need_no_square_table():
    metric = pm.Accuracy("multiclass", 1_000_000)
    assert metric([5, 999_999], [5, 0]) == 0.5


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@pytest.mark.parametrize("threshold", [0.1, 0.3, 0.7])
def test_a_threshold_is_not_rounded_to_the_scores_dtype(dtype, threshold):
    score = torch.tensor([threshold], dtype=dtype)
    assert F.recall(score, [1], "binary", threshold=threshold) == (score.item() > threshold)


def test_ignored_cells_of_a_multilabel_task_leave_their_label_alone():
    preds, target = [[0.9, math.nan], [0.1, math.nan]], [[1, -1], [0, -1]]
    options = {"num_labels": 2, "ignore_index": -1, "average": "macro"}
    assert F.f1_score(preds, target, "multilabel", **options) == 1


@pytest.mark.parametrize(("cls", "most"), [(pm.AUROC, 5e-4), (pm.AveragePrecision, 2e-3)])
def test_the_bound_is_tight_for_rare_events(cls, most):
    rng = np.random.default_rng(0)
    preds = 1 / (1 + np.exp(-rng.normal(-6, 2, 100_000)))
    metric = cls("binary", exact=False)
    metric.update(preds, rng.random(100_000) < preds)
    assert 0 < metric.error_bound() < most


def test_many_small_batches_are_held_in_few_chunks():
    metric = pm.AUROC("binary")
    for step in range(2000):
        metric.update([step], [step % 2])
    assert len(metric.running_total()["statistics"][0]) < 64
    assert metric.value() == pytest.approx(0.5005)


def test_average_precision_at_k_counts_the_relevant_rows_that_are_shown():
    assert F.retrieval_map([4, 3, 2, 1], [0, 1, 0, 1], top_k=3) == 0.5


def test_a_ranking_function_takes_each_row_as_a_query():
    assert F.retrieval_mrr([[2, 1], [2, 1]], [[1, 0], [0, 1]]) == 0.75


def test_embedding_similarity_equals_scikit_learns():
    batch = np.random.default_rng(0).normal(size=(5, 3))
    expected = sk.pairwise.cosine_similarity(batch)
    np.testing.assert_allclose(F.embedding_similarity(batch, zero_diagonal=False), expected)
    off_diagonal = (batch @ batch.T * (1 - np.eye(5))).mean(1)
    np.testing.assert_allclose(F.embedding_similarity(batch, "dot", "mean"), off_diagonal)


def test_cosines_can_be_kept_one_by_one():
    found = F.cosine_similarity([[1, 0], [1, 0], [0, 2]], [[2, 0]] * 3, "none", weight=[1, 0, 1])
    assert found.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: pm.Accuracy("binray"), "task='binray'"),
        (lambda: pm.Accuracy("multiclass"), "needs num_classes"),
        (lambda: pm.Accuracy("binary", num_labels=3), "num_labels=3 has no meaning"),
        (lambda: pm.Accuracy("multiclass", 3, threshold=0.2), "threshold=0.2 has no meaning"),
        (lambda: pm.Accuracy("multiclass", 3, top_k=4), "top_k=4"),
        (lambda: pm.F1Score("multiclass", 3), "needs average"),
        (lambda: pm.AUROC("multilabel", num_labels=3), "needs average"),
        (lambda: pm.AUROC("binary", bins=9), "needs exact=False"),
        (lambda: pm.F1Score("binary", zero_division=2), "zero_division=2"),
        (lambda: F.accuracy([1.5], [1], "binary"), 'scores="logits"'),
        (lambda: F.log_loss([[2.0, -1.0]], [1], "multiclass", 2), 'scores="logits"'),
        (lambda: F.auroc([1.5], [1], "binary", exact=False), 'scores="logits"'),
        (lambda: F.accuracy([2], [1], "binary"), "preds holds the label 2"),
        (lambda: F.accuracy([1], [0.5], "binary"), "fraction"),
        (lambda: F.accuracy([1.5, 2.0], [1, 2], "multiclass", 3), "holds a fraction"),
        (lambda: F.accuracy([1], [1], "multiclass", 3, top_k=2), "needs scores"),
        (lambda: F.mean_squared_error([[1.0, 2.0]], [1.0, 2.0]), r"\(1, 2\), but target has"),
        (lambda: F.mean_squared_error([math.inf], [1.0]), "infinity"),
        (lambda: F.root_mean_squared_log_error([1.0], [-1.0]), "above -1"),
        (lambda: F.perplexity([[math.inf, 0.0]], [0]), "no softmax"),
        (lambda: pm.RetrievalMRR()([1.0], [1]), "needs indexes="),
        (lambda: F.retrieval_mrr([1, 2], [1, 0], weight=[1, 2]), "differs within query 0"),
        (lambda: F.retrieval_mrr([1], [0], "error"), "no relevant target"),
        (lambda: F.structural_similarity_index_measure(*torch.ones(2, 1, 1, 9, 9), 1), "11"),
    ],
)
def test_an_error_names_its_cause(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_a_function_of_scikit_learn_is_found_by_its_name():
    pytest.importorskip("sklearn")
    found = F.sklearn_metric(
        [0.0, 0.0], [4.0, -4.0], "mean_pinball_loss", weight=[3, 1], alpha=0.75
    )
    assert found == (3 * 3 + 1) / 4
    with pytest.raises(ValueError, match=r"not a function in sklearn\.metrics"):
        pm.SklearnMetric("nothing")


def test_a_weight_that_the_function_cannot_take_is_refused_at_once():
    pytest.importorskip("sklearn")
    with pytest.raises(TypeError, match="sample_weight"):
        pm.SklearnMetric("max_error").update([1.0], [2.0], [3])


def test_integer_scores_that_no_float_tells_apart_keep_their_order():
    assert pm.AUROC("binary")([2**60, 2**60 + 1], [0, 1]) == 1


@pytest.mark.parametrize("cls", [pm.R2Score, pm.PearsonCorrCoef, pm.CosineSimilarity])
def test_squares_that_overflow_are_refused(cls):
    with pytest.raises(ValueError, match="overflow float64"):
        cls()([[1e200], [3e200]], [[1e200], [2e200]])


def test_an_unknown_option_is_refused_with_the_known_ones():
    with pytest.raises(TypeError, match=r"AUROC takes no cutoffs=; it takes task.*bins.*name"):
        pm.AUROC("binary", cutoffs=5)
