"""Class numbers from other encodings of a class: a name, or a one-hot vector."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pentad.metrics._core import _inputs, _pytree

#: In place of a class number. Neither is an error yet, since a masked sample may hold anything.
UNREADABLE, IGNORED = -1, -2


def is_scores(preds: Any) -> bool:
    return _inputs.strings(preds) is None and _inputs.tensor("preds", preds).is_floating_point()


def _objects(values: Any) -> Any:
    found = _inputs.strings(values)
    return _pytree.to_array(_inputs.tensor("labels", values)) if found is None else found


def from_names(values: Any, names: tuple[Any, ...], size: int, ignore_index: int | None) -> Tensor:
    """Each value's place in `names`. Where a class is left unnamed, it takes all other values."""
    found = _objects(values)
    codes = np.full(found.shape, UNREADABLE)
    if len(names) < size:
        is_text = found.dtype == object
        missing = np.vectorize(_inputs.is_missing, [bool])(found) if is_text else np.isnan(found)
        codes[~missing] = len(names)
    for code, name in enumerate(names):
        codes[found == name] = code
    if ignore_index is not None:
        codes[found == ignore_index] = IGNORED
    return torch.from_numpy(codes)


def from_one_hot(
    preds: Tensor, target: Tensor, size: int, ignore_index: int | None
) -> tuple[Tensor, Tensor]:
    """Of two with different numbers of axes, the one with fewer holds class numbers already."""
    axes = max(preds.dim(), target.dim())
    if not preds.is_floating_point() and preds.dim() == axes:
        preds = _places("preds", preds, size)
    codes = _places("target", target, size) if target.dim() == axes else target
    if ignore_index is not None:
        ignored = codes == ignore_index
        if codes is not target and ignore_index not in (0, 1):
            ignored |= (target == ignore_index).any(1)
        codes = codes.masked_fill(ignored, IGNORED)
    return preds, codes


def _places(name: str, masks: Tensor, size: int) -> Tensor:
    if masks.shape[1:2] != (size,):
        raise ValueError(
            f"{name} has shape {tuple(masks.shape)}, but input_format='one-hot' needs "
            f"(N, {size}, ...)"
        )
    most, places = masks.max(1)
    return places.masked_fill((most != 1) | (masks.count_nonzero(1) != 1), UNREADABLE)


def check_codes(name: str, codes: Tensor, given: Any, names: tuple[Any, ...] | None) -> None:
    if not bool((codes == UNREADABLE).any()):
        return
    if names is None:
        raise ValueError(
            f"{name} is not one-hot along dim 1: for masks that overlap or leave gaps, use "
            "task='multilabel'"
        )
    unknown = sorted(set(_objects(given).ravel().tolist()) - set(names), key=str)
    if any(map(_inputs.is_missing, unknown)):
        _inputs.refuse_missing(name)
    raise ValueError(f"{name} holds {unknown[:5]}, but labels={list(names)}")
