"""One rank's accumulated statistics (a metric's state), and their saved form."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch

from pentad.metrics._core import _pytree

FORMAT_VERSION = 1

#: Statistics that have yet to be aggregated: none before the first batch, and then one, or one a
#: batch for a metric that keeps its batches. Neither the list nor a tensor in it is ever written
#: to. So parts can be shared, by metrics or through shared memory by processes, and a failed call
#: is undone by putting the earlier list back.
Parts = list[Any]
#: Joins two lists of parts in the way of one metric.
Fold = Callable[[Parts, Parts], Parts]


class RunningTotal:
    """The statistics of all batches that this rank has seen since the last reset."""

    def __init__(self, parts: Parts | None = None) -> None:
        self._parts = parts or []

    @property
    def parts(self) -> Parts:
        return self._parts

    def replace(self, parts: Parts) -> None:
        self._parts = parts

    def add(self, batch: Parts, fold: Fold) -> None:
        self.replace(fold(self.parts, batch))

    def move(self, device: torch.device) -> None:
        self.replace(_pytree.move(self.parts, device))

    def save(self, signature: str) -> dict[str, Any]:
        """Plain containers, which `torch.load` reads with `weights_only=True`."""
        statistics = _pytree.snapshot(_pytree.move(self.parts, "cpu"))
        return {"format": FORMAT_VERSION, "metric": signature, "statistics": statistics}

    def load(self, saved: Iterable[Parts], device: torch.device, fold: Fold) -> None:
        """Becomes the merge of some saved parts, or stays as it is if they do not merge."""
        found = [_pytree.move(_pytree.snapshot(parts), device) for parts in saved]
        self.replace(functools.reduce(fold, found, []))


def saved_parts(total: Any, signature: str) -> Parts:
    """The parts in a result of `RunningTotal.save`."""
    if not isinstance(total, dict) or "format" not in total:
        raise ValueError(f"expected what running_total() returns, but got {type(total).__name__}")
    if total["format"] != FORMAT_VERSION:
        raise ValueError(
            f"this running total has format {total['format']!r}, and this release reads format "
            f"{FORMAT_VERSION}: upgrade pentad-metrics"
        )
    if total.get("metric") != signature:
        raise ValueError(f"this running total is that of {total.get('metric')}, not {signature}")
    parts = total.get("statistics")
    if not isinstance(parts, list):
        raise ValueError("this running total is damaged: its statistics are missing")
    return parts
