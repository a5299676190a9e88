"""A sparse table: sums by distinct rows of integer keys, for ids that are not known in advance."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np
import torch

from pentad.metrics._core import _layout, _pytree
from pentad.metrics._core._catalogue import Statistics
from pentad.metrics._statistics._sorting import run_starts


class Table(NamedTuple):
    """Arrays with a row for each distinct key, in sorted order."""

    #: `[n, K]`.
    keys: Any
    #: `[n]` or `[n, V]`.
    sums: Any


def codes(keys: Any) -> Any:
    """An integer for each row of `[n, K]` keys, in the rows' lexicographic order."""
    found, size = np.zeros(len(keys), np.int64), 1
    for column in keys.T if len(keys) else ():
        low = int(column.min())
        span = int(column.max()) - low + 1
        if size * span >= 1 << 62:
            found, column = (np.unique(x, return_inverse=True)[1] for x in (found, column))
            size, low, span = int(found.max()) + 1, 0, int(column.max()) + 1
        found, size = found * span + (column - low), size * span
    return found


def tabulate(keys: Any, values: Any = None) -> Table:
    """The sum of `values`, or else the number of rows, for each key."""
    coded = codes(keys)
    order = np.argsort(coded)
    starts = np.flatnonzero(run_starts(coded[order]))
    if values is None:
        return Table(keys[order[starts]], np.diff(starts, append=len(order)))
    return Table(keys[order[starts]], np.add.reduceat(values[order], starts))


@functools.lru_cache(maxsize=4)
def grid(rows: range, columns: range) -> Any:
    """The keys of a table that is full. They are shared, and like all statistics never written."""
    return np.stack(np.meshgrid(rows, columns, indexing="ij"), -1).reshape(-1, 2).astype(np.int64)


def keep(table: Table) -> Statistics:
    return tuple(map(torch.from_numpy, table))


def merge(a: Statistics, b: Statistics) -> Statistics:
    if torch.equal(a[0], b[0]):
        return a[0], a[1] + b[1]
    both = (np.concatenate([_pytree.to_array(x) for x in pair]) for pair in zip(a, b, strict=True))
    return tuple(x.to(a[0].device) for x in keep(tabulate(*both)))


def check(statistics: Statistics, width: int, sums: _layout.Leaf) -> None:
    _layout.check_samples([(*statistics, None)], _layout.real((width,)), sums)
