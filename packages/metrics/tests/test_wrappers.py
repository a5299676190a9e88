import pickle
from unittest import mock

import data
import numpy as np
import pytest
import torch
from optional import stats
from registry import CASES, assert_same, tensors
from subclasses import Echo

import pentad.metrics as pm
from pentad.metrics._classification._labels._confusion_counts import StatScoresMetric

pytestmark = pytest.mark.filterwarnings("ignore")
one_of_each = pytest.mark.parametrize("case", {c.cls: c for c in CASES}.values(), ids=str)


def middle(interval):
    if isinstance(interval, tuple):
        return tuple(map(middle, interval))
    return interval["value"] if "value" in interval else {k: middle(x) for k, x in interval.items()}


def test_metrics_share_statistics_by_key_and_never_by_value():
    strict = pm.Precision("binary", threshold=0.9)
    metrics = pm.MetricCollection([pm.Accuracy("binary"), pm.F1Score("binary"), strict])
    with mock.patch.object(StatScoresMetric, "forward", autospec=True, wraps=None) as forward:
        forward.return_value = (torch.tensor([1, 0, 0, 1]),)
        metrics.update([0.0, 1.0], [0, 1])
    assert forward.call_count == 2
    metrics.update([0.7], [0])
    assert metrics.value() == pytest.approx({"accuracy": 2 / 3, "f1_score": 2 / 3, "precision": 1})


def test_all_metrics_of_a_task_give_together_what_they_give_alone():
    cases = [c for c in CASES if c.options.get("task") == "multiclass"]
    batches = [data.classification("multiclass")(np.random.default_rng(i), 9) for i in range(3)]
    together = pm.MetricCollection({str(i): c.build() for i, c in enumerate(cases)})
    alone = {str(i): c.build() for i, c in enumerate(cases)}
    for batch in batches:
        assert_same(together(**batch), {name: metric(**batch) for name, metric in alone.items()})
        together = pickle.loads(pickle.dumps(together))
    assert_same(together.aggregated, {name: metric.value() for name, metric in alone.items()})
    assert together["0"].value().isnan()


def test_a_member_that_is_used_alone_keeps_a_total_of_its_own():
    metrics = pm.MetricCollection({"a": pm.Accuracy("binary"), "b": pm.Accuracy("binary")})
    metrics.update([1], [1])
    metrics["a"].update([0, 0], [1, 1])
    metrics.update([1], [1])
    assert metrics.value() == {"a": 0.5, "b": 1}


def test_a_batch_that_one_member_refuses_reaches_none():
    metrics = pm.MetricCollection([pm.AUROC("binary"), pm.LogLoss("binary")])
    metrics.update([0.1, 0.9], [0, 1])
    with pytest.raises(ValueError, match="logits"):
        metrics.update([5.0], [0])
    assert metrics.value()["auroc"] == 1


def test_keywords_go_to_the_members_that_take_them():
    metrics = pm.MetricCollection([pm.AUROC("binary"), pm.GroupAUC()])
    batch = [0.1, 0.2, 0.8, 0.9], [0, 1, 0, 1]
    assert metrics(*batch, indexes=[0, 0, 1, 1]) == {"auroc": 0.75, "group_auc": 1}
    with pytest.raises(TypeError, match="wieght"):
        metrics(*batch, wieght=[1] * 4)
    with pytest.raises(TypeError, match="by name"):
        metrics(*batch, [1] * 4)


def test_a_collection_takes_metrics_of_ones_own_and_follows_casts():
    metrics = pm.MetricCollection([Echo(), pm.SumMetric()]).half()
    metrics(1.0), metrics.update(2.0)
    assert [(x.item(), x.dtype) for x in metrics.value().values()] == [
        (3, torch.float16),
        (3, torch.float32),
    ]


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ([], "is empty"),
        ([pm.SumMetric(), pm.SumMetric()], "repeat a name"),
        ([pm.SumMetric(), Echo(sync_on_step=True)], "differ in"),
    ],
)
def test_members_that_cannot_be_held_together_are_refused(members, cause):
    with pytest.raises(ValueError, match=cause):
        pm.MetricCollection(members)


@one_of_each
def test_a_slice_is_the_metric_of_its_rows(case):
    rng = np.random.default_rng(0)
    batch, groups = case.draw(rng, 12), rng.choice(["b", "a"], 12)
    batch["weight"] = case.weights(rng, batch, [1, 2.5])
    metric = pm.Sliced(case.build())
    for rows in np.split(np.arange(12), [1, 1, 7]):
        part = tensors(data.take(batch, rows))
        weight = part.pop("weight")
        metric.update(*part.values(), weight=weight, groups=groups[rows])
    expected = {g: case.build()(**data.take(batch, np.flatnonzero(groups == g))) for g in "ab"}
    assert_same(metric.value(), expected)


def test_a_masked_row_makes_no_group():
    assert pm.Sliced(pm.SumMetric())([1, 2], [1, 0], groups=torch.tensor([4, 5])) == {4: 1}


@one_of_each
@pytest.mark.parametrize("weights", [[1.0, 0.5], [0, 1, 2]])
def test_an_interval_does_not_depend_on_batches_or_order(case, weights):
    rng = np.random.default_rng(1)
    batch = case.draw(rng, 10)
    batch["weight"] = case.weights(rng, batch, weights)
    whole, split = (pm.Bootstrap(case.build(), 5) for _ in range(2))
    for rows in np.split(rng.permutation(10), [3, 3, 4]):
        split.update(**tensors(data.take(batch, rows)))
    if case.cls in (pm.ROC, pm.PrecisionRecallCurve):
        with pytest.raises(TypeError, match="fixed shape"):
            split.value()
        return
    assert_same(split.value(), whole(**batch))
    assert_same(middle(split.value()), case.build()(**batch))


def test_an_interval_agrees_with_scipys():
    values = np.random.default_rng(0).exponential(size=200)
    ours = pm.Bootstrap(pm.MeanMetric(), 2000, confidence=0.9)(values)
    theirs = stats.bootstrap([values], np.mean, confidence_level=0.9, method="percentile", rng=0)
    assert [ours["lower"], ours["upper"]] == pytest.approx(theirs.confidence_interval, abs=0.015)


def test_an_integer_weight_counts_as_that_many_samples_in_an_interval():
    counted = pm.Bootstrap(pm.MeanMetric(), 50)([0.0, 1.0], [30, 10])
    assert_same(counted, pm.Bootstrap(pm.MeanMetric(), 50)([0.0] * 30 + [1.0] * 10))


def test_an_interval_draws_whole_queries():
    found = pm.Bootstrap(pm.RetrievalMRR(), 20)([2, 1] * 5, [0, 1] * 5, np.repeat(range(5), 2))
    assert found == {"value": 0.5, "lower": 0.5, "upper": 0.5}


def test_wrappers_nest():
    both = pm.MetricCollection([pm.MinMetric(), pm.MaxMetric()])
    metric = pm.MetricCollection({"by": pm.Sliced(pm.Bootstrap(both, 40)), "sum": pm.SumMetric()})
    metric.update([1.0, 2.0, 7.0], groups=[0, 0, 1])
    found = metric.aggregated
    assert found["sum"] == 10 and found["by"][0]["min_metric"] == {
        "value": 1,
        "lower": 1,
        "upper": 2,
    }


def test_references_by_stream_are_not_taken_for_samples():
    metric = pm.MetricCollection([pm.Running(pm.BLEUScore(layout="by_stream"))])
    for wrapper in (pm.Bootstrap, pm.PairedBootstrap, pm.Sliced):
        with pytest.raises(ValueError, match="layout='by_sentence'"):
            wrapper(metric)


def test_an_interval_may_end_at_infinity():
    target = torch.ones(4, 3, 3, dtype=torch.long)
    preds = target * torch.tensor([0, 1, 1, 1])[:, None, None]
    found = pm.Bootstrap(pm.HausdorffDistance(2, input_format="index"), 100)(preds, target)
    assert (found["lower"], found["upper"]) == (0, torch.inf)


def test_one_dict_and_tensors_with_gradients_are_rows():
    answer, truth = {"id": "1", "prediction_text": "a"}, {"id": "1", "answers": {"text": ["b"]}}
    assert pm.Sliced(pm.SQuAD())(answer, truth, groups=1) == {1: {"exact_match": 0, "f1": 0}}
    losses = [torch.tensor(x, requires_grad=True).bfloat16() for x in (1.0, 2.0, 4.0)]
    assert pm.Sliced(pm.SumMetric())(losses, groups=[0, 1, 1]) == {0: 1, 1: 6}


@pytest.mark.parametrize("weight", [None, [1, 2, 0] * 10])
def test_images_of_several_sizes_have_the_interval_of_their_scores(weight):
    rng = np.random.default_rng(0)
    images = [rng.random((1, 3, 2 + i % 4)) for i in range(30)]
    scores = [sum(np.abs(np.diff(x, axis=axis)).sum() for axis in (1, 2)) for x in images]
    whole, split = (pm.Bootstrap(pm.TotalVariation("mean"), 300, confidence=0.8) for _ in "12")
    for i in rng.permutation(30):
        split.update(images[i][None], weight and weight[i])
    split.load_running_total(split.running_total())
    found, scores = split.value(), np.repeat(scores, weight or 1)
    assert_same(found, whole(images, weight))
    assert found["value"] == pytest.approx(scores.mean())
    theirs = stats.bootstrap([scores], np.mean, confidence_level=0.8, method="percentile", rng=0)
    assert [found["lower"], found["upper"]] == pytest.approx(theirs.confidence_interval, abs=0.15)


def test_queries_of_several_lengths_are_drawn_as_when_flat():
    rng, (rows, flat) = np.random.default_rng(0), (pm.Bootstrap(pm.RetrievalMRR(), 9) for _ in "12")
    for query in range(8):
        shape = 1, 3 + query % 3
        batch = rng.random(shape), rng.integers(2, size=shape), np.full(shape, query)
        rows.update(*batch), flat.update(*(x[0] for x in batch))
    assert_same(rows.value(), flat.value())


def test_a_bootstrap_refuses_a_shape_that_cannot_be_merged_and_keeps_its_total():
    metric, values = pm.Bootstrap(pm.RootMeanSquaredError(), 5), torch.ones(4, 2)
    metric.update(values, 0 * values, weight=values)
    with pytest.raises(ValueError, match="3 outputs"):
        metric.update(torch.ones(4, 3), torch.ones(4, 3))
    with pytest.raises(ValueError, match="weight for each row"):
        metric.update(values, values, weight=values[:, 0])
    assert metric.value() == {"value": 1, "lower": 1, "upper": 1}


def test_a_value_for_each_sample_has_no_interval():
    with pytest.raises(TypeError, match="one for each sample"):
        pm.Bootstrap(pm.CosineSimilarity("none"), 5)(torch.rand(3, 2), torch.rand(3, 2))
