"""Checks of arguments. Each error names the argument, what it was and what it should be."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

INT32_MAX = 2**31 - 1
INT64_MAX = 2**63 - 1


def integer(name: str, value: Any, low: int, high: int = INT64_MAX) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name}={value!r} is not an integer")
    if not low <= int(value) <= high:
        raise ValueError(f"{name}={value} is not in [{low}, {high}]")
    return int(value)


def optional_integer(name: str, value: Any, low: int, high: int = INT64_MAX) -> int | None:
    return None if value is None else integer(name, value, low, high)


def real(name: str, value: Any, low: float = 0.0, high: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name}={value!r} is not a number")
    if not (math.isfinite(value) and low <= float(value) <= high):
        raise ValueError(f"{name}={value} is not a finite number in [{low:g}, {high:g}]")
    return float(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name}={value!r} is not True or False")
    return bool(value)


def text(name: str, value: Any, longest: int) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name}={value!r} is not a string")
    if not 1 <= len(value) <= longest:
        raise ValueError(f"{name} has {len(value)} characters, and must have 1 to {longest}")
    return value


def choice(name: str, value: Any, choices: Sequence[str | None]) -> Any:
    if not isinstance(value, str | None) or value not in choices:
        raise ValueError(f"{name}={value!r} is not one of {', '.join(map(repr, choices))}")
    return value
