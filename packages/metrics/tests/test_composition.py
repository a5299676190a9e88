"""The wrappers by class, output and task, and those over time."""

import math

import pytest
import torch
from optional import sk
from registry import assert_same

import pentad.metrics as pm

pytestmark = pytest.mark.filterwarnings("ignore")


def test_classes_have_their_names_in_slices_and_intervals_too():
    recall = pm.ClasswiseWrapper(pm.Recall("multiclass", 2, average=None), ["cat", "dog"])
    found = pm.Sliced(recall)([0, 0, 1, 1], [0, 1, 1, 0], groups=list("aaab"))
    assert found["a"] == {"recall_cat": 1, "recall_dog": 0.5}
    assert pm.Bootstrap(recall, 5)([0, 0, 1], [0, 1, 1])["recall_dog"]["value"] == 0.5
    assert all(map(math.isnan, recall.value().values()))


def test_names_that_do_not_fit_the_classes_are_refused():
    with pytest.raises(ValueError, match="average=None"):
        pm.ClasswiseWrapper(pm.Accuracy("multiclass", 3))([0], [0])
    with pytest.raises(ValueError, match="2 names, but there are 3"):
        pm.ClasswiseWrapper(pm.Recall("multiclass", 3, average=None), ["a", "b"])([0], [0])


def test_each_output_has_scikit_learns_weighted_value_after_a_resume():
    preds, target, weight = torch.rand(9, 2), torch.rand(9, 2), torch.rand(9)
    first, second = (pm.MultioutputWrapper(pm.R2Score(), 2) for _ in "12")
    first.update(preds[:4], target[:4], weight[:4])
    second.load_running_total(first.running_total())
    second.update(preds[4:].tolist(), target=target[4:].numpy(), weight=weight[4:])
    expected = sk.r2_score(target, preds, sample_weight=weight, multioutput="raw_values")
    assert_same(second.value(), expected, 1e-5)
    with pytest.raises(ValueError, match="num_outputs=2"):
        second.update(torch.rand(9, 3), torch.rand(9, 3))


def test_a_missing_output_is_refused_unless_it_is_to_be_left_out():
    batch = [[1.0, 2.0], [3.0, 4.0]], [[0.0, math.nan], [0.0, 0.0]]
    with pytest.raises(ValueError, match="NaN"):
        pm.MultioutputWrapper(pm.MeanAbsoluteError(), 2)(*batch)
    assert_same(pm.MultioutputWrapper(pm.MeanAbsoluteError(), 2, remove_nans=True)(*batch), [2, 4])


def test_tasks_take_their_own_weights_and_a_bad_batch_reaches_none():
    tasks = pm.MultitaskWrapper({"a": pm.MeanMetric(), "b": pm.MeanMetric()}).clone("val/")
    tasks.update({"a": [0.0, 4.0], "b": [0.0, 4.0]}, weight={"a": [3, 1]})
    for args, named in (
        ({"a": [9.0], "b": [math.nan]}, {}),
        ({"a": [9.0]}, {}),
        ({"a": [9.0], "b": [9.0]}, {"weight": {"c": [1]}}),
    ):
        with pytest.raises(ValueError):
            tasks.update(args, **named)
    assert tasks.value() == {"val/a": 1, "val/b": 2}


def test_a_window_pools_its_batches_and_can_be_resumed():
    scores, target = torch.rand(40), torch.arange(40) % 2
    recent, resumed = (pm.Running(pm.AUROC("binary"), 2) for _ in "12")
    for batch in zip(scores[:30].split(10), target[:30].split(10), strict=True):
        recent.update(*batch)
    resumed.load_running_total(recent.running_total())
    resumed.update(scores[30:], target[30:])
    assert_same(resumed.value(), sk.roc_auc_score(target[20:], scores[20:]), 1e-6)


@pytest.mark.parametrize("in_collection", [False, True])
def test_extremes_are_those_of_the_reads_and_skip_an_empty_epoch(in_collection):
    metric = pm.MinMaxMetric(pm.MeanMetric())
    metric = pm.MetricCollection({"loss": metric}) if in_collection else metric
    for epoch in ([9.0, -3.0], [], [1.0], [2.0]):
        for value in epoch:
            metric(value)
        found = metric.aggregated
    assert found.get("loss", found) == {"raw": 2, "max": 3, "min": 1}


def test_a_tracker_knows_each_members_direction_and_skips_an_empty_epoch():
    tracker = pm.MetricTracker(
        pm.MetricCollection([pm.Accuracy("binary"), pm.BrierScore("binary")])
    )
    with pytest.raises(ValueError, match="increment"):
        tracker.update([1.0], [1])
    for scores in ([], [0.625, 0.625], [1.0, 0.5]):
        tracker.increment()
        tracker.update(scores, [1] * len(scores))
    assert tracker.best_metric(return_step=True) == (
        {"accuracy": 1, "brier_score": 0.125},
        {"accuracy": 1, "brier_score": 2},
    )
    with pytest.raises(ValueError, match="maximize"):
        pm.MetricTracker(pm.MeanMetric())


def test_extremes_within_slices_are_refused():
    with pytest.raises(TypeError, match="cannot hold a MinMaxMetric"):
        pm.Sliced(pm.MetricCollection([pm.MinMaxMetric(pm.MeanMetric())]))
