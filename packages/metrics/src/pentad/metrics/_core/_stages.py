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


class ComputeStage(staticmethod):  # type: ignore[type-arg]
    """The static stage `compute`, which on a metric and without arguments is `value()`."""

    def __get__(self, metric: Any, owner: type | None = None) -> Any:
        if metric is None:
            return self.__func__
        return functools.partial(_compute_or_read, self.__func__, metric)


def _compute_or_read(stage: Callable[..., Any], metric: Any, /, *args: Any, **kwargs: Any) -> Any:
    return stage(*args, **kwargs) if args or kwargs else metric.value()


def prepare_compute(cls: Any) -> None:
    found = inspect.getattr_static(cls, "compute")
    if type(found) is staticmethod:
        cls.compute = ComputeStage(found.__func__)
    elif inspect.isfunction(vars(cls).get("compute")):
        raise TypeError(
            f"{cls.__name__}.compute must be a @staticmethod of (self, data, output), where "
            "output holds the statistics that forward() returns. For a metric in TorchMetrics' "
            "form, subclass pentad.metrics.compat.Metric"
        )


def noting_entry(update: Callable[..., Any]) -> Callable[..., Any]:
    """A subclass's `update`, which notes that it runs, so that a call within it skips it."""

    @functools.wraps(update)
    def noted(self: Any, *args: Any, **kwargs: Any) -> Any:
        before, self._is_in_update = self._is_in_update, True
        try:
            return update(self, *args, **kwargs)
        finally:
            self._is_in_update = before

    return noted
