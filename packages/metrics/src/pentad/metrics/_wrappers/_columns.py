"""A call's arguments as columns with a row per sample, to slice or resample."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from pentad.metrics._core import _pytree
from pentad.metrics._core._metric import Metric
from pentad.metrics._core._running_total import Parts

#: A call's arguments, by name where the metric has one for them, and else by position.
Columns = dict[str | int, Any]


def check_takes_rows(metric: Metric) -> None:
    if getattr(metric, "_layout", None) == "by_stream":
        raise ValueError(
            f"{metric.name} has layout='by_stream', but samples are drawn and sliced by row: use "
            "layout='by_sentence', and pass list(zip(*streams)) as target"
        )
    for member in getattr(metric, "_members", {}).values():
        check_takes_rows(member)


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
    if isinstance(value, str):
        return [value]
    try:
        converted = _pytree.to_tensor(np.asarray(value))
    except ValueError:  # Ragged, as lists of references are.
        converted = None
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


def parts_of(metric: Metric, given: Columns) -> Parts:
    args = [value for key, value in given.items() if isinstance(key, int)]
    return metric._parts_of_update(args, {k: v for k, v in given.items() if isinstance(k, str)})
