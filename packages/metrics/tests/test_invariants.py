"""What holds for every metric in the registry."""

import copy
import inspect
import io
import pickle
import weakref

import data
import numpy as np
import pytest
import torch
from numpy.testing import assert_equal
from registry import CASES, FRACTIONS, assert_same, draw, tensors, total
from torch.utils._python_dispatch import TorchDispatchMode

import pentad.metrics as pm
from pentad.metrics import functional
from pentad.metrics._core._catalogue import snake_case

pytestmark = pytest.mark.filterwarnings("ignore")
every_case = pytest.mark.parametrize("case", CASES, ids=str)
numeric_cases = [c for c in CASES if c.is_numeric]


def test_every_metric_is_registered_and_has_a_function():
    others = {"Metric", "TensorMetric", "NumpyMetric", "MetricCollection", "Sliced", "Bootstrap"}
    others |= {"ClasswiseWrapper", "MultioutputWrapper", "MultitaskWrapper", "PairedBootstrap"}
    others |= {"MinMaxMetric", "Running"}
    classes = [getattr(pm, name) for name in pm.__all__ if name not in others]
    catalogue = {c for c in classes if inspect.isclass(c) and issubclass(c, pm.Metric)}
    assert catalogue == {case.cls for case in CASES}
    assert {snake_case(cls.__name__) for cls in catalogue} <= set(functional.__all__)


@every_case
@pytest.mark.parametrize("weights", [None, [0, *FRACTIONS]], ids=["unweighted", "weighted"])
def test_a_device_gives_the_cpus_value_for_calls_totals_and_functions(case, device, weights):
    """It needs neither an oracle nor Hypothesis, so it runs on a machine that has only torch."""
    _, batch = draw(case, 8, 24, weights)
    metric, function = case.build().to(device), getattr(functional, snake_case(case.cls.__name__))
    for part in (data.take(batch, range(9)), data.take(batch, range(9, 24))):
        assert_same(metric(**tensors(part, device)), total(case, part))
    assert_same(metric.value(), total(case, batch))
    metric.load_running_total(metric.running_total(), metric.running_total())
    assert_same(metric.value(), total(case, batch, batch))
    assert_same(function(**tensors(batch, device), **case.options), total(case, batch), 1e-6)


@pytest.mark.parametrize("case", numeric_cases, ids=str)
def test_dtypes_layouts_and_containers_change_nothing(case, device):
    _, batch = draw(case, 0, weights=FRACTIONS)
    expected = total(case, batch)

    def strided(x):
        return torch.stack([x, x], -1)[..., 0]

    def narrow(floating, integer):
        return lambda x: x.to(floating if x.is_floating_point() else integer)

    for convert in (
        narrow(torch.float16, torch.int16),
        narrow(torch.bfloat16, torch.int32),
        lambda x: strided(x.float() if x.is_floating_point() else x),
        lambda x: x.flip(0).cpu().numpy()[::-1],
        torch.Tensor.tolist,
    ):
        given = tensors(batch, device)
        given = {k: x if k == "indexes" else convert(x) for k, x in given.items()}
        metric = case.build().to(device).bfloat16()
        metric(**given)
        assert_same(metric.double().value(), expected)


@pytest.mark.parametrize(
    "case",
    [c for c in numeric_cases if "task" not in c.options and "ranged" not in c.traits],
    ids=str,
)
def test_integers_count_as_numbers(case):
    _, batch = draw(case, 0)
    whole = {name: np.abs(x).astype(np.uint8) % 2 for name, x in batch.items()}
    as_floats = {k: x if k == "indexes" else x.astype(float) for k, x in whole.items()}
    assert_same(total(case, whole), total(case, as_floats))


@every_case
def test_a_total_survives_copying_and_saving_in_mid_epoch(case):
    first, second = draw(case, 1, weights=[2])[1], draw(case, 2, weights=[2])[1]
    metric, file = case.build(), io.BytesIO()
    metric.update(**tensors(first))
    torch.save(metric.running_total(), file)
    resumed = case.build()
    resumed.load_running_total(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    for twin in (resumed, copy.deepcopy(metric), pickle.loads(pickle.dumps(metric)), metric):
        twin.update(**tensors(second))
        assert_same(twin.value(), total(case, first, second))
    assert not metric.state_dict()


@every_case
def test_a_refused_batch_leaves_the_total_as_it_was(case):
    _, batch = draw(case, 3, weights=[1])
    metric, first = case.build(), next(iter(batch))
    metric.update(**tensors(batch))
    faults = [
        batch | {"weight": -batch["weight"]},
        batch | {"weight": batch["weight"] * np.nan},
        batch | {"weight": np.ones((12, 1, 1, 1, 1, 1))},
        batch | {first: batch[first][:1]},
    ]
    if case in numeric_cases:
        faults.append(batch | {first: batch[first] * np.nan})
    if "task" in case.options:
        faults.append(batch | {"target": batch["target"] + 9})
    for fault in faults:
        for add in (metric, metric.update):
            with pytest.raises(ValueError):
                add(**tensors(fault))
    assert_same(metric.value(), total(case, batch))


@pytest.mark.parametrize("case", numeric_cases, ids=str)
def test_neither_the_graph_nor_the_callers_buffers_are_kept(case):
    _, batch = draw(case, 4, weights=FRACTIONS)
    metric, leaf = case.build(), torch.ones((), dtype=torch.float64, requires_grad=True)
    given = {k: x * leaf if x.is_floating_point() else x for k, x in tensors(batch).items()}
    results = [metric(**given), metric.value()]
    assert_same(tensors(batch), {name: x.detach() for name, x in given.items()})
    alive = weakref.ref(leaf)
    for tensor in (*given.values(), *(r for r in results if isinstance(r, torch.Tensor))):
        tensor.detach().zero_()
    del given, leaf, tensor
    assert alive() is None
    assert_same(metric.value(), total(case, batch))


@every_case
def test_no_samples_give_nan_and_a_warning_unless_the_value_is_a_sum(case):
    _, batch = draw(case, 5, weights=[0])
    is_sum = (
        case.cls in (pm.ConfusionMatrix, pm.StatScores, pm.SumMetric)
        or "sum" in case.options.values()
    )
    for batches in ([], [data.take(batch, [])], [batch]):
        if is_sum:
            assert not total(case, *batches).any()
            continue
        with pytest.warns(pm.UndefinedMetricWarning, match="no samples"):
            value = total(case, *batches)
        value = next(iter(value.values())) if isinstance(value, dict) else value
        if isinstance(value, tuple):
            value = value[1][0] if len(value) == 3 else value[0]
        assert value.isnan().all()


@every_case
def test_a_damaged_total_is_refused(case):
    metric = case.build()
    metric.update(**tensors(draw(case, 9, weights=[2.0])[1]))
    saved, before = metric.running_total(), metric.value()
    leaves, form = torch.utils._pytree.tree_flatten(saved["statistics"])
    numeric = [i for i, x in enumerate(leaves) if isinstance(x, (torch.Tensor, int, float))]
    for damage, places in (
        (lambda x: x * np.nan, numeric),
        (lambda x: torch.stack([x] * 5), numeric[-1:]),
        (lambda x: -1 - x.abs(), [8] if "moments" in saved["metric"] else numeric[-1:]),
    ):
        for place in places:
            changed = [
                damage(torch.as_tensor(x)) if i == place else x for i, x in enumerate(leaves)
            ]
            with pytest.raises(ValueError, match="damaged"):
                metric.load_running_total(saved | {"statistics": form.unflatten(changed)})
    assert_same(metric.value(), before)


@every_case
def test_options_are_attributes_that_refuse_another_value(case):
    metric = copy.deepcopy(case.build())
    for name, value in case.options.items():
        assert_equal(getattr(metric, name), value)
        setattr(metric, name, getattr(metric, name))
        with pytest.raises(AttributeError, match=f"{name} is fixed"):
            setattr(metric, name, "other")


@pytest.mark.parametrize(
    "case",
    [c for c in CASES if "scores" in inspect.signature(c.cls).parameters and "task" in c.options],
    ids=str,
)
@pytest.mark.parametrize("validate", [True, False])
def test_auto_scores_are_logits_if_any_batch_of_any_rank_has_one(case, validate):
    first, second = draw(case, 10)[1], draw(case, 11)[1]
    if first["preds"].dtype.kind == "f":
        first["preds"] = first["preds"].clip(0, 1)
    ranks = [
        case.cls(**case.options | {"scores": "auto"}, validate=validate).double() for _ in "12"
    ]
    ranks[0].update(**tensors(first)), ranks[1].update(**tensors(second))
    as_probs = case.cls(**case.options | {"scores": "probs"}).double()
    assert_same(ranks[0].value(), as_probs(**tensors(first)))
    ranks[0].load_running_total(*(rank.running_total() for rank in ranks))
    assert_same(ranks[0].value(), total(case, first, second))


class NoHostSync(TorchDispatchMode):
    """Fails on the operators that make the host wait for a device."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        assert function.__name__.split(".")[0] not in ("_local_scalar_dense", "nonzero", "index")
        return function(*args, **(kwargs or {}))


def test_the_check_for_a_host_sync_sees_that_of_validation():
    with pytest.raises(AssertionError), NoHostSync():
        pm.MeanMetric().update(torch.ones(2))


@pytest.mark.parametrize("case", [c for c in numeric_cases if "host" not in c.traits], ids=str)
def test_without_validation_an_update_makes_no_host_sync(case, device):
    _, batch = draw(case, 6, weights=[0, 1])
    metric, given = case.build(validate=False).to(device), tensors(batch, device)
    with NoHostSync():
        metric.update(**given)
        metric.update(**given)
    assert_same(metric.value(), total(case, batch, batch))


@every_case
def test_statistics_are_wide_and_grow_only_if_every_score_is_needed(case):
    _, batch = draw(case, 7)
    metric, sizes = case.build().half(), []
    for _ in range(2):
        metric.update(**tensors(batch))
        leaves = torch.utils._pytree.tree_leaves(metric.running_total())
        leaves = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        assert {leaf.dtype for leaf in leaves} <= {torch.float64, torch.int64}
        sizes.append(sum(leaf.numel() for leaf in leaves))
    names = ("ROC", "Curve", "AveragePrecision", "Spearman", "Retrieval", "GroupAUC", "Sklearn")
    names += ("EER", "AtFixed", "yAtS")
    keeps = any(name in str(case) for name in names) and case.options.get("exact", True)
    keeps = keeps and "thresholds" not in case.options and "Multilabel" not in str(case)
    if "grows" in case.traits:
        assert sizes[0] < sizes[1] <= 2 * sizes[0]
    else:
        assert sizes[1] == sizes[0] * (2 if keeps else 1)
