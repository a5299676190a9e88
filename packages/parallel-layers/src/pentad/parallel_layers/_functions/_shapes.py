"""Views, reshapes and concatenations that leave every shard on its rank."""

import math
from typing import Any

import torch

from .._dtensor import GridTensor
from .._ops import LocalShard, redistribute
from .._sharding import DimSharding, Layout, replicated
from .._torch_compat import storage_id
from ._aliasing import become, link
from ._call import Call, map_tensors, tensors_in
from ._elementwise import meta_like

SELECTIONS = {
    *("T", "mT", "t", "transpose", "swapaxes", "swapdims", "permute", "movedim", "moveaxis"),
    *("__getitem__", "select", "narrow", "chunk", "split", "unbind", "unsqueeze"),
}
RESHAPES = {"view", "reshape", "flatten", "unflatten", "squeeze", "view_as", "reshape_as", "ravel"}
IN_PLACE = {"t_", "transpose_", "swapaxes_", "swapdims_", "squeeze_", "unsqueeze_"}
JOINS = {"cat", "concat", "stack"}


def select(call: Call) -> Any:
    """Permute, slice or split, if that takes all of each sharded dimension.

    To find out, and to see where those dimensions go, the function is first tried on a tensor
    without memory in which each of them has a size that no other dimension has.
    """
    x = call.tensors[0]
    layout = call.layout(x)
    if layout is None or len(call.tensors) > 1 or not _basic_index(call):
        return NotImplemented
    twins = list(tensors_in(call.run({id(x): meta_like(x)})))
    marks = {max(x.shape) + 2 + dim: own for dim, own in enumerate(layout) if own.axes}
    shape = [max(x.shape) + 2 + dim if own.axes else own.size for dim, own in enumerate(layout)]
    try:
        probes = list(tensors_in(call.run({id(x): torch.empty(shape, device="meta")})))
    except RuntimeError:  # sections that add up to the size of a sharded dimension
        return NotImplemented
    if not probes or not all(marks.keys() <= set(probe.shape) for probe in probes):
        return NotImplemented
    results = enumerate(zip(twins, probes, strict=True))

    def wrap(local: torch.Tensor) -> torch.Tensor:
        index, (twin, probe) = next(results)
        after = tuple(marks.get(size) or DimSharding(size) for size in probe.shape)
        view = call.converter.from_local(LocalShard(local, after), twin.stride())
        link(view, call, x, index)
        return view

    return map_tensors(wrap, call.run({id(x): call.shard(x).local}))


def _basic_index(call: Call) -> bool:
    if call.name != "__getitem__":
        return True
    index = call.args[1] if type(call.args[1]) is tuple else (call.args[1],)
    return all(item is None or item is ... or type(item) in (int, slice) for item in index)


def reshape(call: Call) -> Any:
    """Reshape, if each sharded dimension stays as it is, or splits or merges into even shards."""
    x = call.tensors[0]
    layout = call.layout(x)
    if layout is None or not x.numel():
        return NotImplemented
    twins = {id(tensor): meta_like(tensor) for tensor in call.tensors}
    twin = call.run(twins)
    if twin is twins[id(x)]:
        return x
    after = _reshaped(layout, twin.shape, call.transport.position.shape)
    if after is None or twin.dtype != x.dtype:
        return NotImplemented
    is_view = storage_id(twin) == storage_id(twins[id(x)])
    local = call.shard(x).local
    local = local if is_view else local.clone(memory_format=torch.contiguous_format)
    local = local.reshape(call.transport.position.local_shape(after))
    result = call.converter.from_local(LocalShard(local, after), twin.stride())
    if is_view:
        link(result, call, x, 0)
    return result


def _reshaped(layout: Layout, shape: torch.Size, mesh: tuple[int, ...]) -> Layout | None:
    after = list(replicated(shape))
    # A dimension's heir is the one with as many elements in front of it.
    starts = {math.prod(shape[:dim]): dim for dim, size in enumerate(shape) if size > 1}
    for dim, own in enumerate(layout):
        if own.axes:
            heir = starts.get(math.prod(before.size for before in layout[:dim]))
            count = math.prod(mesh[axis] for axis in own.axes)
            if heir is None or own.size == 1 or (own.runs and shape[heir] != own.size):
                return None
            if shape[heir] != own.size and (shape[heir] % count or own.size % count):
                return None
            after[heir] = DimSharding(shape[heir], own.axes, runs=own.runs)
    return tuple(after)


def reshape_in_place(call: Call) -> Any:
    """Turn the operand into a view of what it was. Its own views would lose their base."""
    tensor, *rest = call.args
    if not isinstance(tensor, GridTensor) or tensor.has_views:
        return NotImplemented
    before: Any = call.converter.from_local(call.shard(tensor), tensor.stride())
    before.view_of = tensor.view_of
    before.share_writes(tensor)
    after = getattr(before, call.name[:-1])(*rest, **call.kwargs)
    become(tensor, after)
    tensor.view_of = after.view_of
    call.converter.rebase(tensor, call.shard(after).local)
    return tensor


def join(call: Call) -> Any:
    """Stack, or concatenate along a dimension that is whole."""
    options = call.bind("tensors", "dim")
    layout = next(filter(None, map(call.layout, call.tensors)), None)
    if options is None or layout is None or type(dim := options.get("dim", 0)) is not int:
        return NotImplemented
    stacks = call.name == "stack"
    if not -len(layout) - stacks <= dim < len(layout) + stacks:
        return NotImplemented
    dim %= len(layout) + stacks
    before, behind = layout[:dim], layout[dim + (not stacks) :]
    if not stacks and layout[dim].axes:
        return NotImplemented
    targets = [
        layout if stacks else (*before, *replicated(tensor.shape[dim : dim + 1]), *behind)
        for tensor in call.tensors
    ]
    pairs = list(zip(call.tensors, targets, strict=True))
    if any(tensor.shape != tuple(own.size for own in target) for tensor, target in pairs):
        return NotImplemented
    local = call.func(
        [redistribute(call.transport, call.shard(t), target).local for t, target in pairs], dim
    )
    after = (*before, DimSharding(local.shape[dim]), *behind)
    return call.converter.from_local(LocalShard(local, after))
