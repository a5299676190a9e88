"""Which function converts which operator."""

from __future__ import annotations

import dataclasses
import enum
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch

from .._errors import Refusal
from .._torch_compat import OpOverload, OpOverloadPacket, schema

_F = TypeVar("_F", bound=Callable[..., Any])

# Arguments that say where and how torch would store a result, which an engine decides itself.
_STORAGE_HINTS = {"device", "layout", "memory_format", "non_blocking", "pin_memory"}


class Kind(enum.Enum):
    """How an operator treats floating-point types narrower than float32."""

    WIDE = "computes in float32"
    SIMPLE = "computes in the type of its operands"
    MOVES = "changes no value"
    PRODUCT = "casts or quantizes its own operands to the network's precision"
    IN_PLACE = "keeps the type of its first operand, whose memory it writes"
    DECLARED = "sees the dtypes that the graph declares"


@dataclasses.dataclass(frozen=True)
class Converter:
    """One registration.

    A built-in `function` takes a `Call`, then the operator's arguments with each tensor as a
    `Value`. It may raise `Refusal`, or return `NotImplemented` to have the node decomposed.
    """

    function: Callable[..., Any]
    kind: Kind
    limits: str = ""
    takes_complex: bool = False
    accepts: Callable[..., bool | str] | None = None
    is_users: bool = False


# For each operator, its converters from the oldest to the newest.
CONVERTERS: dict[Any, list[Converter]] = {}


def converts(
    *names: str, kind: Kind = Kind.WIDE, limits: str = "", takes_complex: bool = False
) -> Callable[[_F], _F]:
    """Registers a built-in converter for operators named as "add.Tensor" or "prims::iota"."""

    def register(function: _F) -> _F:
        for name in names:
            key = name if "::" in name else f"aten::{name}"
            entry = Converter(function, kind, limits, takes_complex)
            CONVERTERS.setdefault(key, []).append(entry)
        return function

    return register


def key_of(target: Any) -> str:
    """Operators are known by name, so that one may be registered before its library is loaded."""
    if isinstance(target, OpOverload):
        return str(target.name())
    return f"{getattr(target, 'namespace', 'python')}::{getattr(target, '__name__', target)}"


def converter(
    op: OpOverload | OpOverloadPacket, *, accepts: Callable[..., bool | str] | None = None
) -> Callable[[_F], _F]:
    """Registers a function as the converter of an operator, ahead of those that it has.

    The function takes the `Network`, then the operator's arguments in the order of its schema, with
    defaults filled in; those that are keyword-only come by name. A tensor arrives as an `ITensor`
    of the graph's dtype (int32 for int8 and uint8), and a dynamic size as an int64 scalar
    `ITensor`. It returns an `ITensor`, or a sequence of them. It may leave out trailing arguments:
    a node that gives one of those another value than its default is then not offered to it.

    Args:
        op: an overload such as `torch.ops.aten.relu.default`, or a packet for all its overloads.
        accepts: takes the operator's arguments in the same way, but with fake tensors, and returns
            True, False or the reason for a refusal. A node that it declines goes to the
            operator's earlier converter.

    Examples:
        ```python
        @tfc.converter(torch.ops.mine.double.default, accepts=lambda x: x.is_floating_point())
        def double(network, x):
            return network.trt.add_elementwise(x, x, trt.ElementWiseOperation.SUM).get_output(0)
        ```
    """
    if isinstance(op, OpOverloadPacket):
        overloads = [getattr(op, name) for name in op.overloads()]
    elif isinstance(op, OpOverload):
        overloads = [op]
    else:
        raise TypeError(f"op must be an operator such as torch.ops.aten.relu.default, not {op!r}")
    if accepts is not None and not callable(accepts):
        raise TypeError(f"accepts must be a function or None, not {accepts!r}")

    def register(function: _F) -> _F:
        entry = Converter(function, Kind.DECLARED, accepts=accepts, is_users=True)
        for overload in overloads:
            CONVERTERS.setdefault(key_of(overload), []).append(entry)
        return function

    return register


@functools.lru_cache(maxsize=4096)
def _parameters(function: Callable[..., Any]) -> tuple[int, frozenset[str] | None]:
    """How many positional arguments `function` takes, and which names; None for any."""
    parameters = inspect.signature(function).parameters.values()
    kinds = [each.kind for each in parameters]
    count = sum(kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD for kind in kinds)
    takes_any = inspect.Parameter.VAR_KEYWORD in kinds
    return (
        1 << 16 if inspect.Parameter.VAR_POSITIONAL in kinds else count,
        None if takes_any else frozenset(each.name for each in parameters),
    )


def bind(
    function: Callable[..., Any],
    op: Any,
    given: Mapping[str, Any],
    leading: int = 0,
    strict: bool = True,
) -> tuple[list[Any], dict[str, Any]]:
    """The arguments to pass after `leading` others. If `strict`, none may be dropped unseen."""
    count, names = _parameters(function)
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    for each in schema(op).arguments:
        value = given[each.name]
        if not each.kwarg_only and len(args) < count - leading:
            args.append(value)
        elif names is None or each.name in names:
            kwargs[each.name] = value
        elif strict and each.name not in _STORAGE_HINTS and not _is_default(value, each):
            raise Refusal(f"its converter does not take the argument {each.name!r}")
    return args, kwargs


def _is_default(value: Any, argument: torch.Argument) -> bool:
    return bool(argument.has_default_value() and value == argument.default_value)
