"""A constructor's arguments as attributes, which can be read but not set."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, ClassVar

from torch import nn

from pentad.metrics import _pickle_aliases

# These are ordinary attributes, and take effect when they are set.
_LIVE = frozenset({"self", "metric", "reduce_group", "sync_on_compute"})


class FixedOptions(nn.Module):
    """Each argument of a built-in class's constructor is an attribute of the same name."""

    _option_defaults: ClassVar[dict[str, Any]] = {}

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        constructor = vars(cls).get("__init__")
        if constructor and cls.__module__.startswith("pentad.metrics."):
            found = inspect.signature(constructor).parameters.values()
            named = [p for p in found if p.kind != p.VAR_KEYWORD]
            cls._option_defaults = {p.name: p.default for p in named if p.name not in _LIVE}
            cls.__init__ = _recording(constructor, [p.name for p in named[1:]])  # type: ignore[method-assign]
        elif constructor:
            cls.__init__ = _noting(constructor)  # type: ignore[method-assign]

    def _is_option(self, name: str) -> bool:
        given = self.__dict__.get("_given_options")
        is_named = given is not None and (name in self._option_defaults or name in given)
        return is_named and name not in self.__dict__

    def _is_subclasses_own(self, name: str) -> bool:
        """A subclass's constructor may take an option's name for an attribute that it reads."""
        is_stock = getattr(self, "_has_stock_stages", True)
        may_read = not is_stock or getattr(self, "_overrides_update", False)
        return "_is_in_constructor" in self.__dict__ and (
            may_read or name in _pickle_aliases.NEW_OPTIONS
        )

    def __getattr__(self, name: str) -> Any:
        if self._is_option(name):
            return (self._option_defaults | self.__dict__["_given_options"])[name]
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._is_option(name) and not self._is_subclasses_own(name):
            check_unchanged(self, name, value)
        else:
            super().__setattr__(name, value)


def check_unchanged(metric: Any, name: str, value: Any) -> None:
    """A subclass may store the value that it handed to the constructor, and no other."""
    current = getattr(metric, name)
    if value is not current and (value == current) is not True:
        raise AttributeError(
            f"{name} is fixed at {current!r}, since the running total depends on a metric's "
            f"options: make a new {type(metric).__name__} with {name}={value!r}"
        )


def _recording(constructor: Callable[..., None], names: list[str]) -> Any:
    @functools.wraps(constructor)
    def construct(self: Any, *args: Any, **kwargs: Any) -> None:
        constructor(self, *args, **kwargs)
        # The outermost constructor ends last, so its arguments are those that stay.
        given = dict(zip(names, args, strict=False)) | kwargs
        self.__dict__["_given_options"] = {k: v for k, v in given.items() if k not in _LIVE}

    return construct


def _noting(constructor: Callable[..., None]) -> Any:
    @functools.wraps(constructor)
    def construct(self: Any, *args: Any, **kwargs: Any) -> None:
        is_outermost = "_is_in_constructor" not in self.__dict__
        self.__dict__["_is_in_constructor"] = True
        constructor(self, *args, **kwargs)
        if is_outermost:
            del self.__dict__["_is_in_constructor"]

    return construct
