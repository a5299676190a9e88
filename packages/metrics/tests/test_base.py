import collections
import copy
import io
import warnings

import numpy as np
import pytest
import torch
from subclasses import Echo, Median
from torch import nn

import pentad.metrics as pm


class Traced(pm.Metric):
    def __init__(self):
        self.__dict__["calls"] = []
        super().__init__("traced")

    @staticmethod
    def input_convert(self, data):
        self.calls.append("input_convert")
        return super().input_convert(self, data)

    def forward(self, a, b):
        self.calls.append("forward")
        return a - b

    @staticmethod
    def output_convert(self, data, output):
        self.calls.append("output_convert")
        return super().output_convert(self, data, output)

    @staticmethod
    def ddp_reduce(self, data, output):
        self.calls.append("ddp_reduce")
        return super().ddp_reduce(self, data, output)

    def ddp_sync(self, tensor):
        self.calls.append("ddp_sync")
        return super().ddp_sync(tensor)

    def aggregate(self, *tensors):
        self.calls.append("aggregate")
        return super().aggregate(*tensors)

    def reset(self):
        self.calls.append("reset")
        super().reset()

    @staticmethod
    def compute(self, data, output):
        self.calls.append("compute")
        self.data = data
        return super().compute(self, data, output)


def test_a_call_runs_each_stage_once_and_in_order():
    metric = Traced()
    assert metric.calls == []
    assert metric(torch.tensor([2.0]), b=torch.tensor([1.0])) == 1
    stages = "input_convert forward output_convert ddp_reduce ddp_sync aggregate compute"
    assert metric.calls == stages.split()
    assert metric.data == (2,) and metric.data.kwargs == {"b": 1}


def test_aggregated_sums_the_batches_and_starts_afresh():
    metric = Traced()
    metric(2, 1), metric.update(3, 0)
    assert metric.value() == metric.value() == 4
    metric.calls.clear()
    assert metric.aggregated == 4
    assert metric.calls == ["aggregate", "reset", "compute"] and metric.data is None
    with pytest.warns(pm.UndefinedMetricWarning, match="no samples"):
        assert metric.value().isnan()


def test_overriding_only_aggregate_keeps_every_batch():
    metric = Median("median")
    assert [metric(x).item() for x in (1.0, 2.0, 30.0)] == [1, 2, 30]
    assert metric.value() == 2


def test_overriding_merge_folds_as_it_goes():
    class Greatest(Echo):
        def merge(self, a, b):
            return torch.maximum(a, b)

    metric = Greatest()
    for value in (1.0, 7.0, 2.0):
        metric.update(value)
    assert metric.running_total()["statistics"] == [7]


def test_nested_and_keyword_arguments_are_converted_without_a_cast():
    metric = Echo().half()
    metric(0.1, nested={"a": (np.ones(2, np.float32), [1, 2]), "b": "text", "c": None})
    value, nested = metric.seen[0], metric.seen[1]["nested"]
    assert value.item() == 0.1 and (nested["b"], nested["c"]) == ("text", None)
    assert [x.dtype for x in nested["a"]] == [torch.float32, torch.int64]


def test_a_stage_that_returns_a_plain_tuple_keeps_the_keywords():
    class Doubled(Echo):
        @staticmethod
        def input_convert(self, data):
            return tuple(2 * x for x in super().input_convert(self, data))

    metric = Doubled()
    assert metric(2, other=3) == 4 and isinstance(metric.seen[1]["other"], torch.Tensor)


def test_a_numpy_metric_takes_arrays_and_gives_tensors_in_the_same_form():
    Pair = collections.namedtuple("Pair", "total rows")

    class Stats(pm.NumpyMetric):
        def forward(self, values, scale):
            assert isinstance(values, np.ndarray) and isinstance(scale, np.ndarray)
            return {"pair": Pair(values.sum() * scale, len(values)), "any": values.any()}

    metric = Stats("stats")
    for _ in range(2):
        metric(torch.ones(3, dtype=torch.bfloat16, requires_grad=True), scale=2)
    assert metric.value() == {"pair": Pair(12, 6), "any": 2}
    assert metric.value()["pair"].total.dtype == torch.float32


def test_statistics_of_another_shape_are_refused_and_change_nothing():
    metric = Echo()
    metric(torch.ones(3))
    with pytest.raises(ValueError, match=r"shape \(3,\) and of shape \(3, 1\)"):
        metric(torch.ones(3, 1))
    assert metric.value().tolist() == [1, 1, 1]


def test_a_compute_that_fails_or_overwrites_loses_nothing():
    class Halved(Echo):
        @staticmethod
        def compute(self, data, output):
            if output > 9:
                raise OverflowError
            return output.div_(2)

    metric = Halved()
    assert metric(8.0) == metric.value() == metric.value() == 4
    with pytest.raises(OverflowError):
        metric(10.0)
    metric.update(2.0)
    with pytest.raises(OverflowError):
        metric.aggregated  # noqa: B018
    assert metric.running_total()["statistics"] == [10]


def test_a_call_keeps_its_graph_and_the_total_does_not():
    metric, value = Echo(), torch.ones((), requires_grad=True)
    assert metric(value).requires_grad and not metric.value().requires_grad


def test_dtype_and_device_follow_the_parent():
    metric = Echo()
    model = nn.Sequential(nn.Sequential(metric))
    assert (metric.dtype, metric.device.type) == (torch.float32, "cpu")
    for cast, dtype in [
        (model.half, torch.float16),
        (model.cpu, torch.float16),
        (model.double, torch.float64),
        (lambda: model.to(torch.bfloat16), torch.bfloat16),
        (lambda: model.type(torch.int8), torch.int8),
        (lambda: model.to("cpu"), torch.int8),
        (model.float, torch.float32),
    ]:
        cast()
        assert metric.dtype == dtype
        assert metric(0.5).dtype == (dtype if dtype.is_floating_point else torch.float64)
    assert model.to("meta") and metric(0.5).is_meta
    assert model.to("cpu") and metric.value() == 4


def test_results_come_back_on_the_metrics_device_and_the_total_moves_with_it(device):
    metric = pm.MeanMetric()
    metric.update(torch.ones(2, device=device))
    metric.to(device).update([4.0])
    assert metric.value().device.type == device and metric.value() == 2


@pytest.mark.parametrize(("metric", "dtype"), [(Echo(), "bfloat16"), (pm.SumMetric(), "float32")])
def test_a_cast_model_still_sums_in_float64(metric, dtype):
    nn.Sequential(metric).bfloat16()
    for _ in range(1000):
        metric(torch.tensor(1.0, dtype=torch.bfloat16))
    assert metric.value() == 1000 and metric.value().dtype == getattr(torch, dtype)


def test_a_model_with_a_metric_saves_whole_and_its_state_dict_has_none_of_it():
    model, file = nn.Sequential(Echo(), pm.CalibrationError("binary")), io.BytesIO()
    model[0](2.0)
    torch.save(model, file)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert loaded[0].value() == copy.deepcopy(model)[0].value() == 2
    assert not model.state_dict() and not list(model.buffers())


@pytest.mark.parametrize("metric", [Echo(), pm.MeanMetric(), pm.MetricCollection([Echo()])])
def test_compute_without_arguments_is_value(metric):
    metric.update(3.0)
    assert metric.compute() == metric.value() and metric.compute() in (3, {"echo": 3})


def test_a_compute_of_torchmetrics_form_is_refused_when_it_is_defined():
    with pytest.raises(TypeError, match="staticmethod"):
        type("Habit", (Echo,), {"compute": lambda self: 0})


def test_a_subclass_of_a_built_in_metric_gets_its_stages_run():
    class Percent(pm.Accuracy):
        @staticmethod
        def compute(self, data, output):
            return 100 * super().compute(self, data, output)

    metric = Percent("binary")
    assert (metric([1, 0], [1, 1]), metric([1, 1], [1, 1])) == (50, 100)
    assert (metric.compute(), metric.aggregated) == (75, 75)


def test_a_shallow_copy_has_a_total_of_its_own():
    metric = pm.SumMetric()
    metric.update(1)
    twin = copy.copy(metric)
    twin.update(2)
    assert (metric.value(), twin.value()) == (1, 3)


def test_forward_hooks_run():
    metric = pm.SumMetric()
    metric.register_forward_pre_hook(lambda _, args: (args[0] * 2,))
    assert metric(3) == 6


def test_a_warning_that_is_an_error_refuses_the_call():
    metric = pm.AUROC("binary")
    metric([0.1, 0.9], [0, 1])
    with warnings.catch_warnings(), pytest.raises(pm.UndefinedMetricWarning):
        warnings.simplefilter("error")
        metric([0.0], [1])
    assert metric.value() == 1
