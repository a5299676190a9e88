"""Lists a package's public names with their signatures, one a line."""

from __future__ import annotations

import dataclasses
import enum
import functools
import importlib
import inspect
import pkgutil
import re
from collections.abc import Iterator
from types import ModuleType
from typing import Any


def modules(name: str, private: bool = False, without: str = "") -> list[ModuleType]:
    """The package and its submodules, the public ones or all, but for the one named `without`."""
    package = importlib.import_module(name)
    found = [package]
    for info in pkgutil.iter_modules(getattr(package, "__path__", [])):
        is_source = not str(getattr(_spec(info, name), "origin", "")).endswith(".so")
        is_wanted = private or not info.name.startswith("_")
        if is_source and is_wanted and info.name not in ("__main__", without):
            found += modules(f"{name}.{info.name}", private)
    return found


def _spec(info: pkgutil.ModuleInfo, parent: str) -> object:
    return info.module_finder.find_spec(f"{parent}.{info.name}", None)


def describe(name: str, without: str = "") -> list[str]:
    lines: list[str] = []
    for module in modules(name, without=without):
        for public in sorted(module.__all__):
            path = f"{module.__name__}.{public}".removeprefix(f"{name}.")
            lines += _describe(path, getattr(module, public), name)
    return lines


def _describe(path: str, value: Any, package: str) -> Iterator[str]:
    if isinstance(value, enum.EnumType):
        yield f"{path}: {', '.join(value.__members__)}"
    elif inspect.isclass(value):
        own = [base for base in value.__mro__ if base.__module__.startswith(package)]
        constructor = value.__new__ if issubclass(value, tuple) else value.__init__
        yield path + _signature(constructor)
        # Members of a public base class are listed there.
        listed = [base for base in own[1:] if _is_public(base, package)]
        inherited = {member for base in listed for member in dir(base)}
        members = {member for base in own for member in vars(base)} - inherited
        if dataclasses.is_dataclass(value):
            members |= {field.name for field in dataclasses.fields(value)}
        for member in sorted(m for m in members if not m.startswith("_")):
            found = getattr(value, member, None)
            is_method = inspect.isroutine(found) and not isinstance(
                found, functools.cached_property
            )
            yield f"{path}.{member}{_signature(found) if is_method else ''}"
    else:
        yield path + (_signature(value) if inspect.isroutine(value) else "")


def _is_public(base: type, package: str) -> bool:
    return getattr(importlib.import_module(package), base.__name__, None) is base


def _signature(function: Any) -> str:
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in ("self", "_cls")
    ]
    return re.sub(r" at 0x[0-9a-f]+", "", str(inspect.Signature(parameters)))
