"""The functions on lists of tensors that optimizers, clipping and `GradScaler` call."""

import math
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from .._dtensor import is_sharded, layout_of, local_data
from .._ops import all_reduce_copy, stack_ranks
from .._sharding import Axes, axes_of
from ._aliasing import written
from ._call import Call, tensors_in
from ._elementwise import ELEMENTWISE, elementwise

FOREACH = {
    *(f"_foreach_{name}" for name in ELEMENTWISE),
    *(f"_fused_{name}_" for name in ("adam", "adamw", "sgd", "adagrad")),
}


def foreach(call: Call) -> Any:
    """One call on all shards where the lists are laid out alike; else one for each entry."""
    lists = [arg for arg in call.args if isinstance(arg, list | tuple) and arg]
    columns = [arg for arg in lists if isinstance(arg[0], torch.Tensor)]
    shared = list(tensors_in([arg for arg in call.args if isinstance(arg, torch.Tensor)]))
    if len({len(arg) for arg in lists}) != 1 or not columns or any(t.ndim for t in shared):
        return NotImplemented
    if not call.tracked and all(_alike(call, row) for row in zip(*columns, strict=True)):
        operands = {id(t): call.shard(t).local for t in call.tensors if isinstance(t, DTensor)}
        result = call.run(operands)
        for target in call.targets:
            if isinstance(target, DTensor):
                written(call, target)
        if call.targets:
            return result and call.args[0]
        return tuple(
            call.converter.as_dtensor(local, layout_of(like) or ())
            for local, like in zip(result, columns[0], strict=True)
        )
    if len(columns[0]) == 1:
        return elementwise(call)
    results = [
        call.func(
            *(arg[i : i + 1] if isinstance(arg, list | tuple) else arg for arg in call.args),
            **call.kwargs,
        )
        for i in range(len(columns[0]))
    ]
    return results[0] and tuple(tensors_in(results))


def _alike(call: Call, row: tuple[torch.Tensor, ...]) -> bool:
    first, *others = row
    if not isinstance(first, DTensor) or (layout := layout_of(first)) is None:
        return False
    return first.device_mesh == call.converter.mesh and all(
        tensor.ndim == 0
        or (
            isinstance(tensor, DTensor)
            and layout_of(tensor) == layout
            and tensor.device_mesh == first.device_mesh
        )
        for tensor in others
    )


def foreach_norm(call: Call) -> Any:
    """The norm of each tensor, with one exchange for all that are sharded along the same axes."""
    options = call.bind("self", "ord")
    if options is None or not (order := options.get("ord", 2)) > 0:
        return NotImplemented
    tensors = options["self"]
    norms: dict[int, torch.Tensor] = {}
    groups: dict[tuple[Axes, torch.dtype], list[int]] = {}
    for index, tensor in enumerate(tensors):
        if call.tracked or (layout := call.layout(tensor)) is None:
            norms[index] = torch.linalg.vector_norm(tensor, order)
        else:
            groups.setdefault((axes_of(layout), tensor.dtype), []).append(index)
    for (axes, dtype), indices in groups.items():
        shards = [call.shard(tensors[index]).local for index in indices]
        shards = [shard if shard.numel() else shard.new_zeros(1) for shard in shards]
        precise = torch.promote_types(dtype, torch.float32)
        partial = torch.stack(call.func(shards, order, dtype=precise))
        totals = torch.linalg.vector_norm(stack_ranks(call.transport, partial, axes), order, 0)
        for index, total in zip(indices, totals.to(dtype.to_real()), strict=True):
            norms[index] = call.converter.as_dtensor(total, ())
    return tuple(norms[index] for index in range(len(tensors)))


def unscale(call: Call) -> Any:
    """`GradScaler`'s check: every rank learns of an infinity in any shard."""
    gradients, found, _ = call.args
    call.run({id(tensor): local_data(tensor) for tensor in call.tensors})
    for gradient in gradients:
        if isinstance(gradient, DTensor):
            written(call, gradient)
    if any(map(is_sharded, gradients)) and math.prod(call.transport.position.shape) > 1:
        flag, transport = local_data(found), call.transport
        flag.copy_(all_reduce_copy(transport, flag, transport.all_axes, torch.maximum))
