"""Gives the twins TorchMetrics' module paths."""

from __future__ import annotations

import sys
import types
from collections.abc import Iterable
from typing import Any

from pentad.metrics.compat._twin import Row, class_of, function_name, function_of

ROOT = "pentad.metrics.compat"


def module(path: str) -> Any:
    """The module at `path`, which is made if no file is."""
    if path not in sys.modules:
        parent, _, name = path.rpartition(".")
        made = sys.modules[path] = types.ModuleType(path)
        vars(made).update(__path__=[], __all__=[])
        vars(module(parent)).setdefault(name, made)
    return sys.modules[path]


def export(domain: str, leaf: str, name: str, value: Any) -> None:
    """Puts `value` in `compat.<domain>.<leaf>` and in `compat.<domain>`."""
    path = f"{ROOT}.{domain}"
    value.__module__, value.__name__, value.__qualname__ = path, name, name
    for home in (*([module(f"{path}.{leaf}")] if leaf else []), module(path)):
        vars(home)[name] = value
        vars(home).setdefault("__all__", []).append(name)


def export_function(domain: str, leaf: str, name: str, function: Any) -> None:
    export(f"functional.{domain}", leaf, name, function)
    functional = vars(sys.modules[f"{ROOT}.functional"])
    functional[name] = function
    functional["__all__"].append(name)


def install(path: str, rows: Iterable[Row]) -> None:
    """Fills the module of a domain with a class for each row, and `functional` with a function."""
    domain = path.removeprefix(f"{ROOT}.")
    for row in rows:
        export(domain, row.module, row.name, class_of(row, path))
        if function_name(row):
            export_function(domain, row.module, function_name(row), function_of(row))


def absent(path: str, name: str) -> Any:
    """The `__getattr__` of these modules, by which type checkers too accept their names."""
    raise AttributeError(f"{path} has no {name}: the manual lists the metrics that it has")
