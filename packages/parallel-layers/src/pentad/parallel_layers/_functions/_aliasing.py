"""Writes in place, and the links between a view and its base that carry them."""

from collections.abc import Callable

import torch
from torch.distributed.tensor import DTensor

from .._dtensor import GridTensor, ViewOf, assign, layout_of, local_data
from .._ops import LocalShard, redistribute
from .._sharding import replicated, shape_of
from .._torch_compat import local_tensor, set_local_tensor, spec_of, without_subclass_functions
from ._call import Call, map_tensors, tensors_in


def link(view: torch.Tensor, call: Call, base: torch.Tensor, index: int) -> None:
    """Note that `view`, the call's result number `index`, is a view of its operand `base`."""
    if isinstance(view, GridTensor) and isinstance(base, GridTensor):
        view.view_of = ViewOf(base, _replay(call, base, index), call.tracked, base.writes.count)
        base.has_views = True


def become(tensor: GridTensor, other: GridTensor) -> None:
    """Give the object `tensor` the shape, dtype and memory of `other`, as setting `.data` does."""
    with without_subclass_functions():
        tensor.data = other.detach()
    set_local_tensor(tensor, local_tensor(other), spec_of(other))


def _replay(call: Call, base: torch.Tensor, index: int) -> Callable[[torch.Tensor], torch.Tensor]:
    # The closure holds no operand, since it must not keep their history alive.
    others = [t for t in call.tensors if t is not base]
    stand_ins = {id(t): _stand_in(t) for t in others} | {id(base): (slot := torch.empty(0))}
    func, (args, kwargs) = call.func, call.replaced(stand_ins)

    def replay(tensor: torch.Tensor) -> torch.Tensor:
        now, named = map_tensors(lambda t: tensor if t is slot else t, (args, kwargs))
        return list(tensors_in(func(*now, **named)))[index]

    return replay


def _stand_in(tensor: torch.Tensor) -> torch.Tensor:
    """A second operand of a view gives either an index or just a shape."""
    if tensor.ndim == 0:
        return local_data(tensor).clone()
    return local_data(tensor).new_empty(()).expand(tensor.shape)


def check_writable(call: Call) -> None:
    """Raise torch's error for a write that autograd cannot follow, before anything changes."""
    for target in call.targets if call.tracked else ():
        root = target.root if isinstance(target, GridTensor) else target
        if root.is_leaf and root.requires_grad:
            raise RuntimeError(
                f"{'a' if root is target else 'a view of a'} leaf Variable that requires grad is "
                "being used in an in-place operation; write under torch.no_grad()"
            )


def store(call: Call, target: torch.Tensor, value: LocalShard) -> None:
    """Give `target` new values, and their history if autograd records the call."""
    converter, transport = call.converter, call.transport
    if shape_of(value.layout) != target.shape:
        raise RuntimeError(
            f"{call.name} would change the shape of a DTensor from {list(target.shape)} to "
            f"{list(shape_of(value.layout))} in place; use the form that returns a new tensor"
        )
    assert isinstance(target, DTensor)
    if target.device_mesh != converter.mesh:
        if call.tracked:
            raise RuntimeError(f"{call.name} would write across meshes; do it out of place")
        assign(target, converter.all_gather(value))
    elif not target.is_meta:
        if (layout := layout_of(target)) is None:  # partial sums, which the result replaces
            layout = replicated(target.shape)
            whole = converter.as_dtensor(value.local.new_empty(target.shape), layout)
            assert isinstance(whole, DTensor)
            set_local_tensor(target, local_data(whole), spec_of(whole))
        local = redistribute(transport, value, layout).local
        local_data(target).copy_(local.detach())
        if call.tracked:
            converter.rebase(target, local)
        written(call, target)


def written(call: Call, target: torch.Tensor) -> None:
    """Follow a write to the shard of `target`: tell autograd, its views and its base."""
    assert isinstance(target, DTensor)
    torch.autograd.graph.increment_version([target, local_data(target)])
    if not isinstance(target, GridTensor):
        return
    if (view := target.view_of) is None:
        target.writes.count += 1
        return
    converter, base = call.converter, view.base
    with torch.set_grad_enabled(call.tracked):
        values = converter.full_tensor(target)
        whole = converter.full_tensor(base)
        whole = whole.new_empty_strided(base.shape, _distinct_strides(base)).copy_(whole)
        view.replay(whole).copy_(values)
        store(call, base, LocalShard(whole, replicated(base.shape)))


def _distinct_strides(tensor: torch.Tensor) -> tuple[int, ...]:
    pairs = zip(tensor.shape, tensor.stride(), strict=True)
    if any(stride == 0 and size > 1 for size, stride in pairs):
        raise RuntimeError(
            "more than one element of the written-to tensor refers to a single memory location; "
            "clone() the expanded tensor first"
        )
    return tensor.stride()
