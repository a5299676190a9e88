"""The form that a metric's statistics must have, for checking a saved running total."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from pentad.metrics._core import _pytree

#: The length of each axis, with None for any. None in place of all is any shape.
Shape = tuple[int | None, ...] | None


class Leaf(NamedTuple):
    """A tensor or a number. By default it is a count: finite, and at least 0."""

    shape: Shape = ()
    low: float = 0
    high: float = sys.float_info.max


def real(shape: Shape = ()) -> Leaf:
    return Leaf(shape, -math.inf, math.inf)


def damaged(cause: str) -> NoReturn:
    raise ValueError(f"this running total is damaged: {cause}")


def check(statistics: Any, *leaves: Leaf) -> None:
    """Refuses statistics that are not a tuple of these leaves."""
    _check_length(statistics, len(leaves))
    for value, leaf in zip(statistics, leaves, strict=True):
        _check_values(_array(value, leaf.shape), leaf)


def check_samples(chunks: Sequence[Any], *leaves: Leaf) -> None:
    """The same for kept samples, whose last column is a weight or None. Shapes are a row's."""
    for chunk in chunks:
        _check_length(chunk, len(leaves) + 1)
        columns = [
            _array(column, None if leaf.shape is None else (None, *leaf.shape))
            for column, leaf in zip(chunk, leaves, strict=False)
        ]
        weight = [] if chunk[-1] is None else [_array(chunk[-1], None)]
        if len({x.shape[:1] for x in columns + weight}) > 1 or not columns[0].ndim:
            damaged("its columns differ in their number of samples")
        for each in weight:
            _check_values(each, Leaf())
            columns = [x[each.any(tuple(range(1, each.ndim)))] for x in columns]
        for column, leaf in zip(columns, leaves, strict=True):
            _check_values(column, leaf)


def _check_length(statistics: Any, length: int) -> None:
    if not isinstance(statistics, (tuple, list)) or len(statistics) != length:
        damaged(f"its statistics are not a tuple of {length}")


def _array(value: Any, shape: Shape) -> Any:
    array = _pytree.to_array(value)
    if not isinstance(array, np.ndarray):
        damaged(f"it holds a {type(value).__name__} in place of numbers")
    if shape is not None and (
        array.ndim != len(shape)
        or any(n not in (None, m) for n, m in zip(shape, array.shape, strict=True))
    ):
        damaged(f"a statistic has shape {array.shape} in place of {shape}")
    return array


def _check_values(array: Any, leaf: Leaf) -> None:
    wrong = array[~((array >= leaf.low) & (array <= leaf.high))]
    if wrong.size:
        negative = "the negative count " if wrong[0] < 0 == leaf.low else ""
        damaged(f"it holds {'NaN' if np.isnan(wrong[0]) else f'{negative}{wrong[0]}'}")
