"""The calls of a training step, on NumPy arrays, for a front end without operators of its own."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .c_interface import Array, arrays_from, standalone
from .config import Config
from .diagnostics import Symptom, warn
from .features import Policy
from .native_table import NO_TIME, NativeTable


class Batch(NamedTuple):
    """Distinct ids. In training each has its occurrences, and may have its latest timestamp."""

    keys: Array
    counts: Array | None = None
    times: Array | None = None


class Layout(NamedTuple):
    """Bag b sums `weights[i] * rows[inverse[i]]`, for i from `splits[b]` to `splits[b + 1]`.

    Without `splits`, each item of `inverse` gives a row. Without either, each key does.
    """

    inverse: Array | None = None
    splits: Array | None = None
    weights: Array | None = None


class Found(NamedTuple):
    """A lookup's result, and the core's flags for each key."""

    rows: Array
    flags: Array


class Gradient(NamedTuple):
    """A row of `values` for each of the distinct `keys`."""

    keys: Array
    values: Array

    def where(self, kept: Array) -> Gradient:
        return self if kept.all() else Gradient(self.keys[kept], self.values[kept])


class HostTable(NativeTable):
    """A table without a device tier."""

    @classmethod
    def create(cls, config: Config[Any], pool: Array, seed: int, threads: int) -> HostTable:
        config.make_folders()
        return cls(standalone().make("create", *config.spec(seed, threads), pool), config)

    def distinct(self, ids: Batch, counted: bool = False) -> tuple[Batch, Array]:
        """For ids that may repeat: the distinct ones, and where each id is among those."""
        size, found = len(ids.keys), ctypes.c_size_t()
        inverse, keys = np.empty(size, np.int32), np.empty(size, np.int64)
        counts = np.empty(size, np.int32) if counted else None
        times = None if ids.times is None else np.empty(size, np.int64)
        self.call("distinct", *ids, inverse, keys, counts, times, found)
        totals = (None if column is None else column[: found.value] for column in (counts, times))
        return Batch(keys[: found.value], *totals), inverse

    def screen(self, times: Array | None) -> int:
        """The latest timestamp that the clock can trust. It warns of the others."""
        latest, set_aside = ctypes.c_int64(NO_TIME), ctypes.c_bool()
        if times is not None and len(times):
            self.call("screen", times, latest, set_aside)
        if set_aside:
            warn(self.config.name, Symptom.WILD_TIMESTAMP)
        return latest.value

    def fetch(self, mode: int, batch: Batch, latest: int, layout: Layout) -> Found:
        if layout.splits is not None:
            count = len(layout.splits) - 1
        else:
            count = len(batch.keys if layout.inverse is None else layout.inverse)
        found = Found(self._rows(count), np.empty(len(batch.keys), np.uint8))
        settings = np.array([latest, *Policy().numbers()], np.int64)
        self.call("fetch", mode, *batch, settings, *layout, *found)
        return found

    def reduce(self, layout: Layout, gradient: Array, count: int) -> Array:
        """From the gradient of a lookup's result to that of its `count` distinct rows."""
        self.call("reduce", *layout, gradient, sums := self._rows(count))
        return sums

    def summed(self, keys: Array, values: Array) -> Gradient:
        batch, inverse = self.distinct(Batch(keys))
        return Gradient(batch.keys, self.reduce(Layout(inverse), values, len(batch.keys)))

    def total(self, gradients: Sequence[Gradient]) -> Gradient:
        if not gradients:
            return Gradient(np.empty(0, np.int64), self._rows(0))
        if len(gradients) == 1:
            return gradients[0]
        keys, values = zip(*gradients, strict=True)
        joined = self._rows(sum(map(len, keys)))
        return self.summed(np.concatenate(keys), np.concatenate(values, out=joined))

    def norm(self, values: Array) -> float:
        self.call("norm", values, norm := ctypes.c_double())
        return norm.value

    def update(self, gradient: Gradient, learning_rate: float, scale: float) -> None:
        self.call("update", *gradient, float(learning_rate), float(scale))

    def evict(self) -> Array:
        """Returns the ids that lost a row."""
        return arrays_from(lambda out: self.call("evict", out), np.int64)[0]

    def _rows(self, count: int) -> Array:
        return self.handle.library.floats(count, self.config.dim)


def owners_of(keys: Array, workers: int) -> Array:
    standalone().call("owners", keys, workers, owners := np.empty(len(keys), np.uint16))
    return owners
