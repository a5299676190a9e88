"""Callbacks for `fit`."""

from __future__ import annotations

from typing import Any

import keras

from .._core import checks
from .._table.table import tables_in


class EvictionCallback(keras.callbacks.Callback):
    """Runs `evict()` on the model's trainable tables during `fit`.

    Args:
        every: the number of batches between evictions. Left out, it evicts after each epoch.

    Attributes:
        evicted: the rows dropped so far.
    """

    def __init__(self, every: int | None = None) -> None:
        super().__init__()
        self._every = checks.optional_integer("every", every, 1)
        self._waited = self._done = self.evicted = 0

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._done = 0

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        # With steps_per_execution, one call stands for several batches.
        self._waited += batch + 1 - self._done
        self._done = batch + 1
        if self._every is not None and self._waited >= self._every:
            self._evict()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self._every is None:
            self._evict()

    def _evict(self) -> None:
        self._waited = 0
        self.evicted += sum(int(t.evict()) for t in tables_in(self.model) if t.trainable)
