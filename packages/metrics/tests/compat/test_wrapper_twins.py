"""`compat`'s wrappers beside TorchMetrics', over calls, updates, reads and resets."""

import pickle

import pytest
import torch
from twins import assert_same, find, libraries
from twins.aggregation import gaps

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.xdist_group("integrations")]


def labels():
    return torch.rand(12, 3), torch.arange(12) % 3


def reals():
    return torch.rand(12), torch.rand(12)


def with_gaps():
    return torch.rand(12, 2), torch.rand(12, 2).where(torch.rand(12, 2) < 0.8, torch.nan)


def tasks():
    return tuple({"a": x, "b": y} for x, y in zip(labels(), reals(), strict=True))


def recall(get):
    return get("classification.MulticlassRecall")(3, average=None)


def errors(get):
    return get("MetricCollection")([get("MeanSquaredError")(), get("R2Score")()])


def own(get):
    class Total(get("Metric")):
        full_state_update = False

        def __init__(self):
            super().__init__()
            self.add_state("total", torch.tensor(0.0), "sum")
            self.add_state("most", torch.tensor(0.0), "max")

        def update(self, preds, target):
            self.total += preds.sum()
            self.most = torch.maximum(self.most, target.max())

        def compute(self):
            return self.total / self.most

    return Total()


PROGRAMS = {
    "by class": (lambda get: get("ClasswiseWrapper")(recall(get)), labels),
    "by name": (
        lambda get: get("MetricCollection")(
            [get("ClasswiseWrapper")(recall(get), list("xyz"), postfix="!")], prefix="val/"
        ),
        labels,
    ),
    "by output": (lambda get: get("MultioutputWrapper")(get("R2Score")(), 2), with_gaps),
    "by task": (
        lambda get: get("MultitaskWrapper")({"a": recall(get), "b": errors(get)}).clone("val/"),
        tasks,
    ),
    "a window": (lambda get: get("wrappers.Running")(recall(get), 2), labels),
    "a window of one's own": (lambda get: get("wrappers.Running")(own(get), 2), reals),
    "a running mean": (lambda get: get("RunningMean")(2), gaps),
    "a running sum": (lambda get: get("RunningSum")(2, 1.0), gaps),
    "all values": (lambda get: get("CatMetric")(), gaps),
    "all values, filled in": (lambda get: get("CatMetric")(2.0), gaps),
    "a transform": (
        lambda get: get("wrappers.LambdaInputTransformer")(errors(get), torch.sin, torch.cos),
        reals,
    ),
    "a threshold": (
        lambda get: get("wrappers.BinaryTargetTransformer")(get("MeanSquaredError")(), 0.5),
        reals,
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_wrapper_gives_torchmetrics_results(name):
    def program(library):
        build, draw = PROGRAMS[name]
        metric, found = build(lambda path: find(library, path)), []
        torch.manual_seed(0)
        for _ in range(2):
            metric.update(*draw())
            found.append(metric(*draw()))
            if "own" not in name:
                metric = pickle.loads(pickle.dumps(metric))
            metric.update(*draw())
            found += [metric.compute(), metric.compute()]
            metric.reset()
        return found

    assert_same(*map(program, libraries()))


def test_extremes_and_the_best_epoch_are_torchmetrics():
    def program(library):
        def get(path):
            return find(library, path)

        torch.manual_seed(0)
        mixed = {"r": get("ClasswiseWrapper")(recall(get)), "h": get("HingeLoss")("multiclass", 3)}
        extremes, found = get("MinMaxMetric")(get("MeanSquaredError")()), []
        trackers = {
            get("MetricTracker")(errors(get)): reals,
            get("MetricTracker")(get("R2Score")(), maximize=False): reals,
            get("MetricTracker")(get("MetricCollection")(mixed)): labels,
        }
        for _ in range(4):
            extremes.update(*reals())
            found.append(extremes.compute())
            extremes.reset()
            for tracker, draw in trackers.items():
                tracker.increment()
                found.append(tracker(*draw()))
        return found + [(x.n_steps, x.compute_all(), x.best_metric(True)) for x in trackers]

    assert_same(*map(program, libraries()))
