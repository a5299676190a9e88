"""Runs samples of torch's OpInfo database through conversion, the evaluator and the builder."""

import dataclasses
import importlib
import traceback
import warnings

import pytest
import torch
from torch.utils import _pytree as pytree

import pentad.trt_fx_converters as tfc
from pentad.trt_fx_converters import _convert
from pentad.trt_fx_converters._graph import program as programs
from pentad.trt_fx_converters._graph import tracing
from pentad.trt_fx_converters._partitioning.profile import ShapeConstraints

pytest.importorskip("expecttest")  # torch's database imports it
op_db = importlib.import_module("torch.testing._internal.common_methods_invocations").op_db
OPS = {f"{op.name}.{op.variant_test_name}".rstrip("."): op for op in op_db}

# Their values are random or unspecified, so only shapes and dtypes can be compared.
UNPREDICTABLE = ("empty", "new_empty", "rand", "normal", "bernoulli")

# Repeating an axis would leave their boundaries out of order.
TAKE_SORTED = ("bucketize", "searchsorted", "nn.functional.embedding_bag")

COMPUTED_IN_HALF = (
    "grid_sampler_2d",
    "grid_sampler_3d",
    "nn.functional.grid_sample",
    "nn.functional.soft_margin_loss",
)

TOLERANCES = {
    torch.float32: {"rtol": 1e-4, "atol": 1e-5},
    torch.float16: {"rtol": 1e-2, "atol": 1e-3},
    torch.bfloat16: {"rtol": 5e-2, "atol": 1e-2},
}


@dataclasses.dataclass
class Outcome:
    verdict: str  # "right", "refused", or "untraceable" where torch.export itself fails
    used: frozenset = frozenset()


class Sample(torch.nn.Module):
    """One call, with its tensors as inputs. With `weights`, all but the first are buffers."""

    def __init__(self, op, sample, weights):
        super().__init__()
        self.function = op.op
        self.leaves, self.spec = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
        places = [i for i, leaf in enumerate(self.leaves) if isinstance(leaf, torch.Tensor)]
        self.live, self.held = (places[:1], places[1:]) if weights else (places, [])
        self.inputs = tuple(tracing.fresh_copy(self.leaves[i]) for i in self.live)
        for place in self.held:
            self.register_buffer(f"held{place}", tracing.fresh_copy(self.leaves[place]))
        for place in places:
            self.leaves[place] = None

    def forward(self, *inputs):
        leaves = list(self.leaves)
        for place, tensor in zip(self.live, inputs, strict=True):
            leaves[place] = tensor
        for place in self.held:
            leaves[place] = getattr(self, f"held{place}")
        first, args, kwargs = pytree.tree_unflatten(leaves, self.spec)
        results = pytree.tree_leaves(self.function(first, *args, **kwargs))
        return [
            torch.view_as_real(each.resolve_conj())
            if isinstance(each, torch.Tensor) and each.is_complex()
            else each
            for each in results
            if each is not None
        ]


def samples(name, dtype, limit=None):
    """At most `limit` samples, spread evenly over all that the operator has."""
    op = OPS[name]
    if dtype not in op.supported_dtypes("cpu"):
        return []
    torch.manual_seed(0)
    found = list(op.sample_inputs("cpu", dtype))
    if limit is None or len(found) <= limit:
        return found
    return [found[(2 * i + 1) * len(found) // (2 * limit)] for i in range(limit)]


def run(name, sample, weights=False, dynamic=False, core=False, on_gpu=False):
    """Raises if the sample is converted wrongly, or converted but cannot be built.

    With `core`, torch first decomposes the graph to Core ATen.
    """
    with warnings.catch_warnings(action="ignore"):
        tensors = pytree.tree_leaves((sample.input, sample.args, sample.kwargs))
        if any(getattr(each, "layout", torch.strided) != torch.strided for each in tensors):
            return Outcome("refused")  # test_convert.py checks the message
        model = Sample(OPS[name], sample, weights)
        try:
            expected = model(*(each.clone() for each in model.inputs))
        except Exception:  # none of our code has run yet
            return Outcome("untraceable")
        try:
            exported = tracing.export(model, model.inputs, _axes(model) if dynamic else None)
            exported = exported.run_decompositions() if core else exported
            program = programs.read(exported, model.inputs)
        except Exception as error:
            if not _raised_by_export(error):
                raise
            return Outcome("untraceable")
        try:
            lowering = _convert.lower(program)
        except tfc.UnsupportedError as error:
            assert all(each.node and each.operator and each.reason for each in error.findings)
            return Outcome("refused")
    actual = tfc.evaluate(lowering.network, *model.inputs)
    if name in COMPUTED_IN_HALF:  # torch's own result is far from right, so ask it in float32
        wide = [x.float() if x.is_floating_point() else x for x in model.inputs]
        expected = [x.to(like.dtype) for x, like in zip(model(*wide), expected, strict=True)]
    compare(name, model.inputs, actual, expected)
    if dynamic and name not in TAKE_SORTED:
        _at_other_sizes(name, model, program, lowering.network)
    engine = tfc.build(lowering.network)
    if on_gpu:
        results = pytree.tree_leaves(engine(*(each.cuda() for each in model.inputs)))
        compare(name, model.inputs, [each.cpu() for each in results], expected)
    return Outcome("right", frozenset(lowering.used))


def _axes(model):
    auto = torch.export.Dim.AUTO
    axes = [
        {axis: auto(max=4 * size) for axis, size in enumerate(x.shape) if size > 1}
        for x in model.inputs
    ]
    return (tuple(axes),) if axes else None


def _raised_by_export(error):
    """Whether it came out of a call of `torch.export`, and not from our code around that."""
    frames = traceback.walk_tb(error.__traceback__)
    modules = [frame.f_globals.get("__name__", "") for frame, _ in frames]
    callers = [name for name in modules if name.startswith(("pentad.", "torch.export"))]
    return bool(callers) and callers[-1].startswith("torch.export")


def _at_other_sizes(name, model, program, network):
    """Grows each dynamic axis by repeating it, wherever torch and the traced graph allow that."""
    for grow in (lambda size: 2 * size, lambda size: size + 1):
        inputs = list(model.inputs)
        for index, port in enumerate(program.inputs.values()):
            for axis, size in enumerate(inputs[index].shape):
                if not isinstance(port.shape[axis], int):
                    inputs[index] = inputs[index].index_select(
                        axis, torch.arange(grow(size)) % size
                    )
        try:
            program.signature.bind(inputs)
            if ShapeConstraints.of(program).broken_by([each.shape for each in inputs]) is not None:
                continue
            with warnings.catch_warnings(action="ignore"):
                expected = model(*(each.clone() for each in inputs))
        except (RuntimeError, ValueError, IndexError, AssertionError):
            continue
        compare(name, inputs, tfc.evaluate(network, *inputs), expected)


def compare(name, inputs, actual, expected):
    expected = [torch.as_tensor(each) for each in expected]
    assert [(x.shape, x.dtype) for x in actual] == [(x.shape, x.dtype) for x in expected]
    if name.startswith(UNPREDICTABLE):
        return
    if name in ("topk", "sort", "kthvalue") and not torch.equal(actual[1], expected[1]):
        # The order of equal values is free, so long as each index points at its own value.
        source, (values, indices) = inputs[0], actual
        assert any(
            torch.equal(source.gather(axis, _kept(indices, source, axis)).view_as(values), values)
            for axis in range(source.dim())
            if _fits(_kept(indices, source, axis), source, axis)
        )
        actual, expected = actual[:1], expected[:1]
    for ours, theirs in zip(actual, expected, strict=True):
        tolerance = dict(TOLERANCES.get(theirs.dtype, {}))
        if tolerance and theirs.numel():
            scale = theirs.abs().nan_to_num(0.0, 0.0, 0.0).max().item()
            tolerance["atol"] *= max(scale, 1.0)
            if "scaled_dot_product" in name and theirs.dtype == torch.bfloat16:
                tolerance["atol"] *= 5  # the scaled query is rounded, and scores here pass 100
        torch.testing.assert_close(ours, theirs, equal_nan=True, **tolerance)


def _kept(indices, source, axis):
    return indices if indices.dim() == source.dim() else indices.unsqueeze(axis)


def _fits(indices, source, axis):
    others = [each for each in range(source.dim()) if each != axis]
    same = all(indices.shape[each] == source.shape[each] for each in others)
    return same and indices.max() < source.shape[axis]
