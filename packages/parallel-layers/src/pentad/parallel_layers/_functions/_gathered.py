"""The general case: all-gather the operands, and call the function on the whole tensors."""

import copy
import itertools
from functools import lru_cache
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from .._dtensor import is_sharded, local_data
from .._ops import LocalShard, share_generators
from .._sharding import replicated, shape_of
from .._torch_compat import is_seeded_operator, storage_id, version_of
from ._aliasing import link, store
from ._call import Call, map_tensors, tensors_in

# Written in Python, so that no ATen operator of their name says that they draw.
_RANDOM = ("dropout", "gumbel_softmax", "fractional_max_pool", "multi_head_attention", "lowrank")


@lru_cache(maxsize=4096)
def _draws(name: str, module: str | None) -> bool:
    if module == "torch.nn.init":
        return name != "constant_"
    return is_seeded_operator(name) or any(part in name for part in (*_RANDOM, "lobpcg"))


def run_gathered(call: Call) -> Any:
    """Give the dense result, as replicated DTensors, and carry writes back to the shards."""
    originals = {id(tensor): tensor for tensor in call.tensors}
    if call.name.startswith(("c10d.", "torch.distributed.")):
        if any(map(is_sharded, call.tensors)):
            raise RuntimeError(
                f"{call.name} was given a sharded DTensor; pass tensor.to_local() for this rank's "
                "shard, or gather(tensor) for the whole"
            )
        return call.run({key: local_data(tensor) for key, tensor in originals.items()})
    wholes = {key: _whole(call, tensor) for key, tensor in originals.items()}
    versions = {key: version_of(whole) for key, whole in wholes.items()}
    before = {key: wholes[key].clone() for key, t in originals.items() if _updates(call, t)}
    if _draws(call.name, getattr(call.func, "__module__", None)):
        share_generators(call.transport, call.kwargs.get("generator"))
    result = call.run(wholes)

    for key, tensor in originals.items():
        whole = wholes[key]
        if not isinstance(tensor, DTensor):
            continue
        value = LocalShard(whole, replicated(whole.shape))
        if call.writes_to(tensor):
            store(call, tensor, value)
        elif version_of(whole) != versions[key] or (key in before and whole.ne(before[key]).any()):
            unannounced = copy.copy(call)  # such as a renormalized row, which has no gradient
            unannounced.tracked &= not tensor.is_leaf
            store(unannounced, tensor, value)
    if call.name in ("numpy", "__array__") and is_sharded(call.tensors[0]):
        result.flags.writeable = False  # a copy, so a write would be lost
    if call.name == "tolist" or next(tensors_in(result), None) is None:
        return result

    same = {id(whole): originals[key] for key, whole in wholes.items()}
    memory = {storage_id(whole): originals[key] for key, whole in reversed(wholes.items())}
    indices = itertools.count()

    def wrap(output: torch.Tensor) -> torch.Tensor:
        index = next(indices)
        if id(output) in same:
            return same[id(output)]
        if (storage := storage_id(output)) is None:  # sparse or nested, which no DTensor can be
            return output
        base = memory.get(storage)
        if base is not None and not isinstance(base, DTensor):
            return output
        local = output.resolve_conj().resolve_neg()
        tensor = call.converter.from_local(
            LocalShard(local, replicated(local.shape)), local.stride()
        )
        if base is not None:
            link(tensor, call, base, index)
        return tensor

    return map_tensors(wrap, result)


def _updates(call: Call, tensor: torch.Tensor) -> bool:
    """Whether the call may change a sharded operand, and leave no trace on its version."""
    if "batch_norm" in call.name or "instance_norm" in call.name:
        return tensor.ndim == 1 and is_sharded(tensor)
    return call.kwargs.get("max_norm") is not None and is_sharded(tensor)


def _whole(call: Call, tensor: torch.Tensor) -> torch.Tensor:
    """The plain tensor that an operand stands for, with its strides, device and history."""
    if not isinstance(tensor, DTensor):
        return call.plain(tensor)
    if tensor.is_meta:
        return local_data(tensor).new_empty(tensor.shape)
    local, layout = call.shard(tensor)
    if not is_sharded(tensor):
        return local.clone() if call.tracked and call.writes_to(tensor) else local
    whole = call.converter.all_gather(LocalShard(local.to(call.transport.device), layout))
    whole = whole.to(local.device)
    if whole is local or whole.stride() != tensor.stride():
        if call.name.startswith("as_strided") and getattr(tensor, "view_of", None):
            raise RuntimeError(f"{call.name} cannot reach past a sharded view; clone() it first")
        whole = whole.new_empty_strided(shape_of(layout), tensor.stride()).copy_(whole)
    return whole
