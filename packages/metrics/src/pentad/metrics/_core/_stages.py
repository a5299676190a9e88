"""What the stages of a call pass to one another, and the rules for overriding them."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, Self

STAGES = ("input_convert", "forward", "output_convert", "ddp_reduce", "ddp_sync", "aggregate")


class Arguments(tuple[Any, ...]):
    """The `data` of a stage: a call's positional arguments, with the others in `kwargs`."""

    kwargs: dict[str, Any]

    def __new__(cls, args: Iterable[Any], kwargs: dict[str, Any] | None = None) -> Self:
        arguments = super().__new__(cls, args)
        arguments.kwargs = kwargs or {}
        return arguments


def keep(before: Any, after: Any) -> Any:
    """Like a module's hook, a stage that returns None changes nothing."""
    return before if after is None else after


def depth(cls: type, name: str) -> int:
    """How far up the hierarchy `name` is defined."""
    return next(index for index, base in enumerate(cls.__mro__) if name in vars(base))


def guard_compute(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def compute(*args: Any, **kwargs: Any) -> Any:
        if not args and not kwargs:
            raise TypeError(
                "compute(self, data, output) is the stage that turns statistics into a value. "
                "To read the running total, call metric.value(), or take metric.aggregated"
            )
        return function(*args, **kwargs)

    return compute


def prepare_subclass(cls: Any) -> None:
    own = vars(cls).get("compute")
    if isinstance(own, staticmethod):
        cls.compute = staticmethod(guard_compute(own.__func__))
    elif inspect.isfunction(own):
        raise TypeError(
            f"{cls.__name__}.compute must be a @staticmethod of (self, data, output), where "
            "output holds the statistics that forward() returns; value() reads the total"
        )
