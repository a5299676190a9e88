"""Gives the twins TorchMetrics' module paths."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Iterable
from typing import Any

from pentad.metrics.compat._core._twin import Row, class_of, function_name, function_of

ROOT = "pentad.metrics.compat"


def module(path: str) -> Any:
    """The module at `path`, which is made if no file is."""
    if path not in sys.modules:
        parent, _, name = path.rpartition(".")
        made = sys.modules[path] = types.ModuleType(path)
        vars(made).update(__all__=[], __getattr__=functools.partial(absent, path))
        vars(module(parent)).setdefault(name, made)
    vars(sys.modules[path]).setdefault("__path__", [])
    return sys.modules[path]


def export(domain: str, leaf: str, name: str, value: Any) -> None:
    """Puts `value` in `compat.<domain>.<leaf>` and in `compat.<domain>`."""
    path = f"{ROOT}.{domain}"
    value.__module__, value.__name__, value.__qualname__ = path, name, name
    for home in (*([module(f"{path}.{leaf}")] if leaf else []), module(path)):
        vars(home)[name] = value
        if name not in vars(home).setdefault("__all__", []):
            home.__all__.append(name)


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


def _lacking(path: str, name: str) -> str:
    return (
        f"{path} has no {name}. It is a subset of TorchMetrics, and the manual's page on moving "
        f"over lists what is left out. Import {name} from torchmetrics itself: "
        "compat.MetricCollection takes its metrics too"
    )


def absent(path: str, name: str) -> Any:
    """The `__getattr__` of these modules, by which type checkers too accept their names."""
    raise AttributeError(_lacking(path, name))


class _Absent:
    """The last finder of modules. An import statement drops the message of an AttributeError."""

    @staticmethod
    def find_spec(fullname: str, path: Any = None, target: Any = None) -> None:
        if fullname.startswith(f"{ROOT}."):
            parent, _, name = fullname.rpartition(".")
            raise ModuleNotFoundError(_lacking(parent, name))


sys.meta_path.append(_Absent)
