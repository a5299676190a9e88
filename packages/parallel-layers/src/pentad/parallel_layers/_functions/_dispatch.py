"""Sends each torch function on a `GridTensor` to its rule.

A rule runs on the shards, or returns `NotImplemented` before it has changed anything. Whatever has
no rule is gathered, so a function that nobody thought of is slow and never wrong.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import torch

from .._dtensor import GridTensor, is_metadata, is_sharded
from .._torch_compat import (
    allow_foreach,
    eager,
    local_tensor,
    outside_selective_checkpointing,
    spec_of,
    without_subclass_functions,
)
from . import _elementwise, _foreach, _reductions, _shapes
from ._aliasing import check_writable
from ._attributes import ATTRIBUTES
from ._call import Call
from ._gathered import run_gathered

_RULES: dict[str, Callable[[Call], Any]] = {
    name: rule
    for names, rule in [
        (_elementwise.ELEMENTWISE, _elementwise.elementwise),
        (_elementwise.CONVERSIONS, _elementwise.convert),
        (_elementwise.FACTORIES, _elementwise.new_tensor),
        (_elementwise.DRAWS, _elementwise.draw),
        ({"dropout"}, _elementwise.dropout),
        ({"matmul", "__matmul__", "bmm"}, _elementwise.batched_matmul),
        (_foreach.FOREACH, _foreach.foreach),
        ({"_foreach_norm"}, _foreach.foreach_norm),
        ({"_amp_foreach_non_finite_check_and_unscale_"}, _foreach.unscale),
        (set(_reductions.REDUCTIONS), _reductions.reduce),
        (_reductions.SOFTMAXES | _reductions.SCANS, _reductions.along_dimension),
        (_shapes.SELECTIONS, _shapes.select),
        (_shapes.RESHAPES, _shapes.reshape),
        (_shapes.IN_PLACE, _shapes.reshape_in_place),
        (_shapes.JOINS, _shapes.join),
    ]
    for name in names
}
# These ignore the values of their second operand.
_BY_EXAMPLE = {"to", "type_as", "view_as", "reshape_as", "expand_as"}
_is_metadata = lru_cache(maxsize=4096)(is_metadata)


@outside_selective_checkpointing
def _run(func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if not torch.is_grad_enabled():
        result = _elementwise.on_like_shards(func, args, kwargs)
        if result is not NotImplemented:
            return result
    call = Call(func, args, kwargs)
    check_writable(call)
    converter = call.converter
    # Any other call needs no peer, and one rank may make it alone, to log a loss for one.
    if (call.tracked or any(map(is_sharded, call.tensors))) and call.name not in _BY_EXAMPLE:
        read = [t for t in call.tensors if not call.writes_to(t) and (t.ndim or call.tracked)]
        converter.inputs.sometimes(call.transport, call.name, read, converter.inputs.calls)
    rule = _RULES.get(call.name)
    with torch.set_grad_enabled(call.tracked):
        result = NotImplemented if rule is None else rule(call)
        return run_gathered(call) if result is NotImplemented else result


@eager
def _torch_function(
    cls: type,
    func: Callable[..., Any],
    types: Sequence[type],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
) -> Any:
    kwargs = kwargs or {}
    if (handler := ATTRIBUTES.get(func)) is not None:
        result = handler(func, *args, **kwargs)
        if result is not NotImplemented:
            return result
    # ATen's `detach` arrives here from a dispatch mode, as autograd stores a gradient.
    if _is_metadata(func) or func is torch.ops.aten.detach.default:
        with without_subclass_functions():
            return func(*args, **kwargs)
    return _run(func, args, kwargs)


@eager
def _torch_dispatch(
    cls: type,
    func: Callable[..., Any],
    types: Sequence[type],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
) -> Any:
    """The operators that torch's C++ code calls, as when autograd adds up gradients."""
    if func is torch.ops.aten.detach.default:
        (tensor,) = args
        return GridTensor.of(local_tensor(tensor).detach(), spec_of(tensor), tensor.converter)
    with torch.no_grad():
        return _run(func, args, kwargs or {})


def install() -> None:
    """Give `GridTensor` its rules."""
    kind: Any = GridTensor
    kind.__torch_function__ = classmethod(_torch_function)
    kind.__torch_dispatch__ = classmethod(_torch_dispatch)
    allow_foreach(GridTensor)
