"""Runs torch's OpInfo samples on a grid's DTensors, and on the same plain tensors."""

import itertools
import warnings

import torch
from torch.distributed.tensor import DTensor, Partial, Shard
from torch.utils._pytree import tree_leaves, tree_map_only

import pentad.parallel_layers as pl
from pentad.parallel_layers._grid import context_of

PLACEMENTS = ["last", "first", "partial", "beside plain", "without autograd"]
# Their results are uninitialized memory.
_NO_VALUES = ("empty", "new_empty", "resize")


def sweep(chosen, samples):
    """For each chosen operator that runs densely: "right", or the first thing that was not."""
    from torch.testing._internal.common_methods_invocations import op_db

    warnings.simplefilter("ignore")
    grid, verdicts = pl.Grid("1d", seed=0), {}
    for index, op in enumerate(op_db):
        if chosen(index, op.full_name):
            found = set(_verdicts(grid, op, samples))
            if found:
                verdicts[op.full_name] = max(
                    found, key=lambda v: (v.startswith("wrong"), v != "right")
                )
    return verdicts


def _verdicts(grid, op, count):
    dtypes = op.supported_dtypes("cpu")
    wanted = torch.float64, torch.float32, torch.int64, torch.complex128, torch.bool
    if (dtype := next((each for each in wanted if each in dtypes), None)) is None:
        return
    torch.manual_seed(0)
    backward = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    samples = list(itertools.islice(op.sample_inputs("cpu", dtype, requires_grad=backward), 200))
    for sample in samples[:: max(len(samples) // count, 1)][:count]:
        arguments = sample.input, sample.args, sample.kwargs
        tensors = _tensors(arguments)
        if not tensors or any(tensor.layout != torch.strided for tensor in tensors):
            continue
        for function in filter(None, (op.op, op.inplace_variant)):
            in_place = function is not op.op or sample.kwargs.get("inplace")
            try:
                expected = _run(function, arguments, in_place, lambda tensor, _: tensor)
            except Exception:
                continue
            for placement in PLACEMENTS:
                try:
                    with torch.set_grad_enabled(placement != "without autograd"):
                        actual = _run(function, arguments, in_place, _placer(grid, placement))
                except Exception as error:
                    yield f"raises {type(error).__name__} ({placement}): {str(error)[:150]}"
                    continue
                try:
                    if not op.name.startswith(_NO_VALUES):
                        parts = slice(2 if placement == "without autograd" else 3)
                        torch.testing.assert_close(actual[parts], expected[parts], equal_nan=True)
                    yield "right"
                except AssertionError as error:
                    yield f"wrong ({placement}): {str(error)[:300]}"


def _placer(grid, placement):
    def place(tensor, index):
        if index and placement == "beside plain":
            return tensor
        if placement == "partial" and tensor.is_floating_point():
            return _partial(grid, tensor)
        ours = grid.distribute(tensor)
        if not tensor.ndim:
            return ours
        dim = 0 if placement == "first" else tensor.ndim - 1
        return ours.redistribute(placements=[Shard(dim)])

    return place


def _partial(grid, tensor):
    """Shares that differ between the ranks, and add up without rounding."""
    mine = torch.arange(tensor.numel()).view(tensor.shape) % grid.world_size == grid.rank
    summands = DTensor.from_local(tensor.where(mine, -0.0), grid.mesh, [Partial()])
    return context_of(grid).converter.adopt(summands)


def _run(function, arguments, in_place, place):
    """The results, the operands afterwards, and the gradients, all as plain values."""
    leaves, operands = [], []

    def prepare(tensor):
        leaf = place(tensor.detach().clone(memory_format=torch.contiguous_format), len(leaves))
        leaves.append(leaf.requires_grad_(tensor.requires_grad))
        partial = any(each.is_partial() for each in getattr(leaf, "placements", ()))
        operands.append(
            leaf.clone() if tensor.requires_grad and (in_place or not partial) else leaf
        )
        return operands[-1]

    first, args, kwargs = tree_map_only(torch.Tensor, prepare, arguments)
    torch.manual_seed(0)
    results = tree_leaves(function(first, *args, **kwargs))
    total = 0
    for result in _tensors(results):
        if result.requires_grad and result.layout == torch.strided:
            weights = torch.arange(result.numel()).add(1).cos().view(result.shape)
            total = total + (pl.gather(result) * weights).sum().real
    if torch.is_tensor(total):
        total.backward()
    gradients = [
        torch.zeros(leaf.shape, dtype=leaf.dtype) if leaf.grad is None else leaf.grad
        for leaf in leaves
    ]
    values = [each for each in results if isinstance(each, torch.Tensor | int | float | complex)]
    return tree_map_only(
        torch.Tensor, lambda t: pl.gather(t).detach().to_dense(), (values, operands, gradients)
    )


def _tensors(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]
