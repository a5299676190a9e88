"""Leaf-by-leaf work on pytrees: nested tuples, lists and dicts."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

NUMERIC = (bool, int, float, complex, np.ndarray, np.number, np.bool_)


def map_leaves(
    function: Callable[[Any], Any], tree: Any, is_leaf: Callable[[Any], bool] | None = None
) -> Any:
    if isinstance(tree, (int, float, Tensor)) or (is_leaf and is_leaf(tree)):
        return function(tree)
    if isinstance(tree, (tuple, list)):
        return _like(tree, [map_leaves(function, item, is_leaf) for item in tree])
    if isinstance(tree, Mapping):
        return {key: map_leaves(function, item, is_leaf) for key, item in tree.items()}
    return function(tree)


def _like(sequence: Any, items: list[Any]) -> Any:
    if hasattr(sequence, "_fields"):
        return type(sequence)(*items)
    return items if isinstance(sequence, list) else tuple(items)


def add(a: Any, b: Any) -> Any:
    """The sum, leaf by leaf. A key that one dict lacks, and None, count as zero."""
    if a is None or b is None:
        return b if a is None else a
    if isinstance(a, (tuple, list)) and isinstance(b, (tuple, list)) and len(a) == len(b):
        return _like(a, [add(x, y) for x, y in zip(a, b, strict=True)])
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        return {key: add(a.get(key), b.get(key)) for key in {**a, **b}}
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        if a.shape == b.shape or a.numel() == b.numel() == 1:
            return (a.long() if a.dtype == torch.bool else a) + b
    elif isinstance(a, (Tensor, int, float)) and isinstance(b, (Tensor, int, float)):
        return a + b
    raise ValueError(
        f"cannot add the statistics {_describe(a)} and {_describe(b)}: every batch must give the "
        "same form, unless the metric overrides merge() or aggregate()"
    )


def _describe(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"of shape {tuple(value.shape)}"
    return f"of length {len(value)}" if isinstance(value, (tuple, list)) else repr(value)


def to_tensor(value: Any) -> Any:
    """Numbers and numeric arrays as tensors, with no loss of precision; anything else as it is."""
    if not isinstance(value, NUMERIC):
        return value
    array = np.asarray(value)
    if array.dtype.kind not in "biufc":
        return value
    if not (array.flags.writeable and array.dtype.isnative and min(array.strides, default=0) >= 0):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    return torch.from_numpy(array)


def to_array(value: Any) -> Any:
    """Tensors and numbers as arrays; anything else as it is."""
    if not isinstance(value, Tensor):
        return np.asarray(value) if isinstance(value, NUMERIC) else value
    if value.element_size() < 4 and value.is_floating_point() and value.dtype != torch.float16:
        value = value.float()  # NumPy has no bfloat16 or float8.
    return value.numpy(force=True)


def widen(value: Any, copy: bool = False) -> Any:
    """A tensor in float64 or int64. Masks stay boolean."""
    if not isinstance(value, Tensor):
        return value
    if value.dtype == torch.bool or value.is_complex():
        return value.to(value.dtype, copy=copy)
    return value.to(torch.float64 if value.is_floating_point() else torch.int64, copy=copy)


def snapshot(tree: Any) -> Any:
    """Detached, widened copies, which the caller's later writes cannot reach."""
    return map_leaves(lambda x: widen(x.detach(), True) if isinstance(x, Tensor) else x, tree)


def move(tree: Any, device: torch.device | str) -> Any:
    return map_leaves(lambda x: x.to(device) if isinstance(x, Tensor) else x, tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found


def equal(a: Any, b: Any) -> bool:
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        return a.keys() == b.keys() and all(equal(a[key], b[key]) for key in a)
    if isinstance(a, (tuple, list)) and isinstance(b, (tuple, list)):
        return len(a) == len(b) and all(map(equal, a, b))
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return a.dtype == b.dtype and torch.equal(a, b)
    return type(a) is type(b) and bool(np.array_equal(a, b))
