"""The paired bootstrap, beside DeLong's test and a known truth."""

import math
from statistics import NormalDist

import data
import numpy as np
import pytest
import torch
from registry import assert_same

import pentad.metrics as pm

pytestmark = pytest.mark.filterwarnings("ignore")


def models(rng, size, gaps=(1.2, 0.9)):
    """Two correlated scores. Each has the AUROC `Phi(gap / sqrt(2))`."""
    target, common = rng.permutation(size) % 2, rng.normal(size=size)
    return *(gap * target + 0.8 * common + 0.6 * rng.normal(size=size) for gap in gaps), target


def delong(a, b, target):
    """The difference of two AUROCs and its standard error, from the placement values."""
    wins = [(np.sign(x[target == 1, None] - x[target == 0]) + 1) / 2 for x in (a, b)]
    gaps = wins[0] - wins[1]
    variance = sum(gaps.mean(axis).var(ddof=1) / gaps.shape[1 - axis] for axis in (0, 1))
    return gaps.mean(), math.sqrt(variance)


@pytest.mark.parametrize("seed", range(3))
def test_for_auroc_it_agrees_with_delongs_test(seed):
    batch = models(np.random.default_rng(seed), 400, (1.1, 1.0))
    found, (gap, error) = pm.compare(pm.AUROC("binary"), *batch), delong(*batch)
    assert found["difference"] == pytest.approx(gap, abs=1e-6)
    assert found["lower"] == pytest.approx(gap - 1.96 * error, abs=0.3 * error)
    assert found["upper"] == pytest.approx(gap + 1.96 * error, abs=0.3 * error)
    assert found["p_value"] == pytest.approx(2 * NormalDist().cdf(-abs(gap) / error), abs=0.07)


def test_the_interval_covers_the_truth_and_equal_models_seldom_differ(request):
    runs = 1000 if request.config.getoption("--deep") else 100
    rng, covered, rejected = np.random.default_rng(0), 0, 0
    for seed in range(runs):
        a, b = rng.normal(size=80) + rng.normal(size=(2, 80))
        found = pm.compare(pm.MeanMetric(), a, b, num_bootstraps=99, confidence=0.8, seed=seed)
        covered += bool(found["lower"] <= 0 <= found["upper"])
        rejected += bool(found["p_value"] <= 0.2)
    slack = 3 * math.sqrt(0.16 / runs)
    assert covered / runs == pytest.approx(0.8, abs=slack)
    assert rejected / runs == pytest.approx(0.2, abs=slack)


def test_batches_order_and_the_form_of_the_call_change_nothing():
    rng = np.random.default_rng(0)
    a, b, target = models(rng, 30)
    metric, weight = pm.MetricCollection([pm.AUROC("binary")]), rng.random(30)
    expected = pm.compare(metric, a, b, target, weight=weight, num_bootstraps=20)
    paired = pm.PairedBootstrap(metric, 20)
    for rows in np.split(rng.permutation(30), [1, 12]):
        paired.update(a[rows], b[rows], target=target[rows], weight=weight[rows])
    assert_same(paired.value(), expected)
    in_pairs = pm.compare(metric, (a, target), (b, target), weight=weight, num_bootstraps=20)
    assert_same(in_pairs, expected)


@pytest.mark.parametrize(
    ("metric", "draw"),
    [
        (pm.BLEUScore(), data.text(2)),
        (pm.RetrievalMAP(), data.queries()),
        (pm.MeanAveragePrecision(class_metrics=True), data.detections(ids=True)),
    ],
    ids=["text", "queries", "boxes"],
)
def test_a_model_does_not_differ_from_itself(metric, draw):
    batch = draw(np.random.default_rng(0), 8)
    preds = batch.pop("preds")
    found = pm.compare(metric, preds, preds, **batch, num_bootstraps=5)
    found = found.get("map", found)
    assert [found[key] for key in ("difference", "lower", "upper", "p_value")] == [0, 0, 0, 1]


def test_other_samples_are_refused_and_none_give_nan():
    with pytest.raises(ValueError, match="one row per sample"):
        pm.compare(pm.MeanSquaredError(), [1.0, 2.0], [1.0], [0.0, 0.0])
    with pytest.raises(ValueError, match="differ in their targets"):
        pm.compare(pm.MeanSquaredError(), ([1.0], [0.0]), ([1.0], [2.0]))
    assert all(map(torch.isnan, pm.compare(pm.MeanSquaredError(), [], [], []).values()))


@pytest.mark.parametrize("extra", [[7], [7, 8]])
def test_detectors_that_predict_different_classes_are_compared_class_by_class(extra):
    def images(*labels):
        return [{"boxes": [[0, 0, 9, 9]] * len(labels), "labels": labels, "scores": labels}] * 2

    metric = pm.Sliced(pm.MeanAveragePrecision(class_metrics=True))
    sides = images(1, 3, 5), images(5, *extra), images(1, 5)
    found = pm.compare(metric, *sides, groups=[0, 0], num_bootstraps=3)[0]
    assert found["classes"]["a"].tolist() == found["classes"]["b"].tolist() == [1, 3, 5, *extra]
    for key in ("difference", "lower", "upper"):  # Only the second misses class 1.
        assert found["map_per_class"][key].tolist() == [1, 0, 0] + [0] * len(extra)
