"""Sends each torch function on a `ShardedValue` to its rule, or else all-gathers."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from .._dtensor import is_metadata
from .._functions import CONVERSIONS, ELEMENTWISE, map_tensors, tensors_in, torch_name, written_by
from .._ops import LocalShard
from .._sharding import axes_of, replicated
from .._torch_compat import (
    disable_torch_function,
    eager,
    inlined,
    outside_selective_checkpointing,
    storage_id,
    version_of,
)
from . import _attention, _linear, _pointwise, _reductions, _views
from ._call import Call
from ._scope import Scope
from ._value import Memory, ShardedValue, in_layout, route_through_wrapper, whole, wrap, written

_Rule = Callable[[Call], Any]
# These take the same arguments as ATen's operators, which autograd's engine calls.
_SIMPLE_RULES: dict[str, _Rule] = {
    **dict.fromkeys(ELEMENTWISE, _pointwise.elementwise),
    **dict.fromkeys(CONVERSIONS, _pointwise.convert),
    **dict.fromkeys(("detach", "alias", "data"), _pointwise.alias),
}
_RULES = _SIMPLE_RULES | _pointwise.RULES | _views.RULES | _reductions.RULES
_RULES |= _linear.RULES | _attention.RULES
_BACKWARD = inlined(torch.autograd.backward)
_HOOKS = {"register_hook", "retain_grad"}
_POINTERS = {"data_ptr", "untyped_storage", "storage"}


@outside_selective_checkpointing
def run(
    scope: Scope,
    func: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    rules: Mapping[str, _Rule] = _RULES,
) -> Any:
    """Call a function on sharded values and plain tensors."""
    with disable_torch_function():
        if _needs_no_values(func):
            return func(*args, **kwargs)
        call = Call(scope, func, args, kwargs)
        if any(isinstance(tensor, DTensor) for tensor in call.tensors):
            call = Call(
                scope, func, *map_tensors(scope.context.converter.full_tensor, (args, kwargs))
            )
        rule = rules.get(call.name, _attribute if rules is _RULES else None)
        if (
            rule is not None
            and "out" not in kwargs
            and all(_is_usable(scope, t) for t in call.tensors)
        ):
            result = rule(call)
            if result is not NotImplemented:
                return result
        return _gathered(call)


@lru_cache(maxsize=4096)
def _needs_no_values(func: Callable[..., Any]) -> bool:
    return is_metadata(func) and torch_name(func) not in {
        *_HOOKS,
        *_POINTERS,
        "__repr__",
        "detach_",
    }


def _is_usable(scope: Scope, tensor: torch.Tensor) -> bool:
    if type(tensor) is ShardedValue:
        return tensor.scope.grid is scope.grid
    return tensor.layout == torch.strided and not tensor.is_nested


def _attribute(call: Call) -> Any:
    """What concerns a value as an object."""
    name, value = call.name, call.args[0] if call.args else None
    if type(value) is not ShardedValue:
        return NotImplemented
    if name in _HOOKS:
        if value.grad_fn is not None:
            route_through_wrapper(value)
        return call.func(*call.args, **call.kwargs)
    if name in _POINTERS:  # for a kernel that reads or writes the memory itself
        (value.local, value.sharding), value.memory = in_layout(value, replicated(value.shape))
        value.local = value.local.contiguous()
        return call.func(value.local)
    if name == "detach_":
        value.local, value.node = value.local.detach(), None
        return value.detach_()
    if name == "data=":
        with torch.no_grad():
            value.local = call.aligned(call.args[1], value.sharding).detach()
        value.memory, value.node = Memory(), None
        return None
    if name == "__deepcopy__":  # of a KV cache
        return wrap(value.scope, LocalShard(value.local.detach().clone(), value.sharding), Memory())
    if name in ("__repr__", "__format__") and value.ndim:  # one rank alone may print
        return f"ShardedValue(shape={list(value.shape)}, local={value.local!r})"
    return NotImplemented


def _gathered(call: Call) -> Any:
    """Call the function on the whole tensors. Only views of them remain sharded values."""
    values = {id(t): t for t in call.tensors if type(t) is ShardedValue}
    if any(axes_of(value.sharding) for value in values.values()):
        call.scope.trace.gathered_by = call.name
    copies = {key: in_layout(value, replicated(value.shape)) for key, value in values.items()}
    wholes = {key: shard.local for key, (shard, _) in copies.items()}
    versions = {key: version_of(tensor) for key, tensor in wholes.items()}
    result = call.run(lambda tensor: wholes.get(id(tensor), tensor))

    targets = set(map(id, tensors_in(written_by(call.func, call.args, call.kwargs))))
    changed, memories = {}, {}
    for key, value in values.items():
        memories[storage_id(wholes[key])] = value.scope, copies[key][1]
        if key in targets or version_of(wholes[key]) != versions[key]:
            if wholes[key].shape != value.shape:
                raise RuntimeError(
                    f"{call.name} would change the shape of a sharded tensor in place; use the "
                    "form that returns a new tensor"
                )
            written(value, copies[key][1])
            changed[id(wholes[key])] = value

    def output(tensor: torch.Tensor) -> torch.Tensor:
        if id(tensor) in changed:
            return changed[id(tensor)]
        if (found := memories.get(storage_id(tensor))) is None:
            return tensor
        return wrap(found[0], LocalShard(tensor, replicated(tensor.shape)), found[1])

    return result if call.name == "tolist" else map_tensors(output, result)


def _handler(rules: Mapping[str, _Rule], below_autograd: bool) -> Any:
    @eager
    def handle(
        cls: type,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if func is torch.autograd.backward:  # as a reentrant checkpoint calls it, on its outputs
            return _BACKWARD(*args, **kwargs or {})
        values = (t for t in tensors_in((args, kwargs)) if type(t) is ShardedValue)
        if (value := next(values, None)) is None:
            raise TypeError(
                f"{torch_name(func)} was given a sharded tensor inside another object; leave the "
                "layers that make it out of tp_plan"
            )
        with torch.set_grad_enabled(torch.is_grad_enabled() and not below_autograd):
            return run(value.scope, func, args, kwargs or {}, rules)

    return classmethod(handle)


def install() -> None:
    """Give `ShardedValue` its rules."""
    kind: Any = ShardedValue
    kind.__torch_function__ = _handler(_RULES, below_autograd=False)
    kind.__torch_dispatch__ = _handler(_SIMPLE_RULES, below_autograd=True)
    kind.__reduce_ex__ = lambda value, protocol: whole(value).detach().__reduce_ex__(protocol)
