"""Callbacks for `fit`."""

from __future__ import annotations

import abc
from typing import Any

import keras

from .._checkpoint.manager import CheckpointManager
from .._core import checks
from .._table.table import tables_in


class _Periodic(keras.callbacks.Callback):
    """Acts once `every` so many batches, or without that after each epoch."""

    def __init__(self, every: int | None) -> None:
        super().__init__()
        self._every = checks.optional_integer("every", every, 1)
        self._waited = self._done = 0

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._done = 0

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        # With steps_per_execution, one call stands for several batches.
        self._waited += batch + 1 - self._done
        self._done = batch + 1
        if self._every is not None and self._waited >= self._every:
            self._waited = 0
            self._act(epochs=None)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self._every is None:
            self._act(epochs=epoch + 1)

    @abc.abstractmethod
    def _act(self, epochs: int | None) -> None:
        """`epochs` is how many are done, at the end of one."""


class EvictionCallback(_Periodic):
    """Runs `evict()` on the model's trainable tables during `fit`.

    Args:
        every: the number of batches between evictions. Left out, it evicts after each epoch.

    Attributes:
        evicted: the rows dropped so far.
    """

    def __init__(self, every: int | None = None) -> None:
        super().__init__(every)
        self.evicted = 0

    def _act(self, epochs: int | None) -> None:
        self.evicted += sum(int(t.evict()) for t in tables_in(self.model) if t.trainable)


class CheckpointCallback(_Periodic):
    """Runs a `CheckpointManager`'s `save()` during `fit`.

    Args:
        manager: the model's manager.
        every: the number of batches between saves, which are numbered by the optimizer's
            `iterations`. Left out, it saves after each epoch, numbered by the epochs done: pass
            `initial_epoch=manager.restore() or 0` to `fit`.
    """

    def __init__(self, manager: CheckpointManager, every: int | None = None) -> None:
        if not isinstance(manager, CheckpointManager):
            raise TypeError(f"manager={manager!r} is not a CheckpointManager")
        super().__init__(every)
        self._manager = manager

    def _act(self, epochs: int | None) -> None:
        self._manager.save(epochs or int(self.model.optimizer.iterations.numpy()))
