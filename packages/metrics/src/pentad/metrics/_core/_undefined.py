"""Undefined values: NaN, with a warning that names the cause."""

from __future__ import annotations

import inspect
import math
import warnings

_INNER = ("pentad.metrics", "torch._dynamo", "torch._compile")


class UndefinedMetricWarning(UserWarning):
    """A metric is NaN, or leaves something out, for the cause that the message names."""


def warn(message: str, category: type[Warning] = UndefinedMetricWarning) -> None:
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith(_INNER):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)


def undefined(name: str, cause: str = "there are no samples") -> float:
    warn(f"{name} is undefined, and NaN: {cause}")
    return math.nan
