"""Checks and aligns a batch of sentences."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from pentad.metrics._core import _inputs
from pentad.metrics._core._inputs import Data


def sentences(
    preds: str | Iterable[str], target: Any, weight: Data | None, validate: bool
) -> Iterator[tuple[str, Any, float]]:
    """Each prediction that is not masked, with its target and its weight."""
    if isinstance(preds, str):
        target = list(target) if not isinstance(target, str) else target
        nested = len(target) == 1 and not isinstance(target[0], str)
        preds, target = [preds], target if nested else [target]
    elif isinstance(target, str):
        target = [target]
    preds, target = list(preds), list(target)
    if len(preds) != len(target):
        raise ValueError(f"preds has {len(preds)} sentences, but target has {len(target)}")
    weights = _inputs.weights(weight, (len(preds),), None, validate)
    shares = [1] * len(preds) if weights is None else weights.tolist()
    for sentence, truth, share in zip(preds, target, shares, strict=True):
        if share:
            yield string("preds", sentence), truth, share


def string(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must hold strings, not {type(value).__name__}")
    return value
