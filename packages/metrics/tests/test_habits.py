"""What users do to a metric object: subclass, clone, replicate and move it."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from registry import assert_same

import pentad.metrics as pm


class Doubled(pm.SumMetric):
    def update(self, number):
        super().update(2 * number)


class DoubledByCall(pm.SumMetric):
    def update(self, number):
        self(2 * number)


@pytest.mark.parametrize("cls", [Doubled, DoubledByCall])
def test_an_overridden_update_runs_once_wherever_the_metric_is(cls):
    metric, one = cls(), torch.ones(1)
    metric.update(one)
    assert (metric(one), metric._replicate_for_data_parallel()(one), metric.value()) == (2, 2, 6)
    both = pm.MetricCollection({"plain": pm.SumMetric(), "own": cls()})
    both.update(one)
    assert (both(one), both.value()) == ({"plain": 1, "own": 2}, {"plain": 2, "own": 4})
    assert pm.Sliced(cls())(number=one, groups=["a"]) == {"a": 2}


def test_a_collection_refuses_a_member_whose_value_it_would_skip():
    with pytest.raises(TypeError, match=r"overrides value\(\)"):
        pm.MetricCollection([type("Own", (pm.SumMetric,), {"value": lambda self: 0})()])


def test_an_option_left_at_its_default_is_an_attribute_too():
    metric = pm.F1Score("binary")
    assert (metric.threshold, pm.Bootstrap(metric).confidence) == (0.5, 0.95)
    with pytest.raises(AttributeError, match=r"new F1Score with threshold=0\.3"):
        metric.threshold = 0.3


def test_a_subclass_keeps_an_attribute_of_its_own_under_a_newer_options_name():
    class Named(pm.Recall):
        def __init__(self, threshold):
            super().__init__("binary", threshold=0.3)
            self.labels, self.threshold = ["no", "yes"], threshold

    assert (Named(0.3).labels, Named(0.3)([0.4], [1])) == (["no", "yes"], 1)
    with pytest.raises(AttributeError, match="threshold is fixed"):
        Named(0.6)


def test_clones_have_their_own_totals_and_names():
    train = pm.MetricCollection([pm.SumMetric()], prefix="train/", postfix="!")
    validation = train.clone(prefix="val/")
    train.update(1), validation.update(2)
    assert train.compute() | validation.compute() == {"train/sum_metric!": 1, "val/sum_metric!": 2}
    assert validation["val/sum_metric!"] is validation["sum_metric"]
    assert train["sum_metric"].clone("a_").name == "a_sum_metric"


def test_higher_is_better():
    classes = pm.Accuracy, pm.HammingDistance, pm.LogLoss, pm.R2Score, pm.MeanMetric
    assert [cls.higher_is_better for cls in classes] == [True, False, False, True, None]


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: pm.MetricCollection([x])])
def test_data_parallel_replicas_add_to_the_original(wrap):
    metric = pm.SumMetric()
    outer = wrap(metric)

    def work(replica):
        for _ in range(100):
            replica(torch.ones(2)), replica.update(torch.ones(1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [outer._replicate_for_data_parallel() for _ in range(4)]))
    assert metric.value() == 1200


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: pm.MetricCollection([x])])
def test_a_bootstrap_moves_in_mid_epoch(device, wrap):
    values = torch.arange(40.0)
    metric = wrap(pm.Bootstrap(pm.MeanMetric(), 10))
    for index, value in enumerate(values):
        where = device if index % 2 else "cpu"
        metric.to(where).update(value[None].to(where))
        metric.load_running_total(metric.running_total())
    assert_same(metric.value(), wrap(pm.Bootstrap(pm.MeanMetric(), 10))(values))


def test_a_bootstraps_samples_stay_on_the_host_when_it_moves():
    metric = pm.Bootstrap(pm.MeanMetric(), 10)
    metric.update(torch.ones(3))
    with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True):
        metric._on_conversion(lambda x: torch.empty(1, dtype=x.dtype, device="cuda"))
    kept = torch.utils._pytree.tree_leaves(metric._running_total.parts)
    assert metric.device.type == "cuda" and all(x is None or x.is_cpu for x in kept)
