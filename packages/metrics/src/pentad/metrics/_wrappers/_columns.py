"""A call's arguments as columns with a row per sample, to slice or resample."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pentad.metrics._core import _inputs, _pytree
from pentad.metrics._core._metric import Metric
from pentad.metrics._core._running_total import Parts

#: A call's arguments, by name where the metric has one for them, and else by position.
Columns = dict[str | int, Any]


def check_takes_rows(metric: Metric) -> None:
    for member in metric.modules():
        if isinstance(member, Metric):
            member._check_takes_rows()


def from_arguments(names: Sequence[str], args: Any, kwargs: dict[str, Any]) -> tuple[Columns, int]:
    """A call's arguments as tensors and lists with a row per sample, and the number of rows."""
    given: Columns = {names[i] if len(args) <= len(names) else i: x for i, x in enumerate(args)}
    if twice := given.keys() & kwargs.keys():
        raise TypeError(f"the argument {twice.pop()} is given twice")
    found = {key: _column(x) for key, x in (given | kwargs).items() if x is not None}
    sizes = {key: len(x) for key, x in found.items() if isinstance(x, list) or x.dim()}
    if len(set(sizes.values())) != 1:
        raise ValueError(f"every argument needs one row per sample, but their lengths are {sizes}")
    size = next(iter(sizes.values()))
    return {key: x if key in sizes else x.expand(size) for key, x in found.items()}, size


def _column(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.detach()
    if isinstance(value, (str, Mapping)):
        return [_plain(value)]
    try:
        converted = _pytree.to_tensor(np.asarray(value))
    except ValueError:  # Ragged, as lists of references are.
        converted = None
    except (RuntimeError, TypeError):  # A list of tensors that NumPy cannot read as they are.
        converted = _inputs.tensor("an argument", value)
    return converted if isinstance(converted, Tensor) else [_plain(item) for item in value]


def _plain(item: Any) -> Any:
    if isinstance(item, Mapping):  # An image's objects.
        return _pytree.map_leaves(_on_host, item)
    return item.tolist() if isinstance(item, (np.ndarray, np.generic)) else item


def _on_host(value: Any) -> Any:
    value = _pytree.to_tensor(value) if isinstance(value, np.ndarray) else value
    return value.detach().cpu() if isinstance(value, Tensor) else value


def take(column: Any, rows: Tensor) -> Any:
    if isinstance(column, Tensor):
        return column[rows.to(column.device)]
    return [column[row] for row in rows.tolist()]


def by_shape(given: Columns) -> list[Columns]:
    """A batch for each shape of row, where an argument is a list of arrays that differ in it."""
    ragged = {key: found for key, x in given.items() if (found := _arrays(x))}
    places: dict[Any, list[int]] = {}
    for place, rows in enumerate(zip(*ragged.values(), strict=True)):
        places.setdefault(tuple(row.shape for row in rows), []).append(place)
    return [
        {
            key: torch.stack([ragged[key][i] for i in own])
            if key in ragged
            else take(x, torch.tensor(own))
            for key, x in given.items()
        }
        for own in places.values()
    ] or [given]


def _arrays(column: Any) -> list[Tensor]:
    """The rows of a list as tensors; none unless every row is an array of numbers."""
    found = []
    for row in column if isinstance(column, list) else ():
        array = _column(row) if isinstance(row, (Tensor, list, tuple)) else None
        if not isinstance(array, Tensor):
            return []
        found.append(array)
    return found


def parts_of(metric: Metric, given: Columns) -> Parts:
    args = [value for key, value in given.items() if isinstance(key, int)]
    return metric._parts_of_update(args, {k: v for k, v in given.items() if isinstance(k, str)})
