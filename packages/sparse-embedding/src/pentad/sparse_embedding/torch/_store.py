"""A table as its ranks hold it between them: each call here covers all of their shards."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np
import torch

from .._core.c_interface import Array
from .._core.config import POOL_ROWS, Config, Shard
from .._core.features import Policy
from .._core.native_table import CHECK_ROOM, READ, TRAIN, Source, finish_loads
from .._core.step_calls import Batch, Found, Gradient, HostTable, Layout
from .._storage.chain import History
from ._ranks import Ranks, is_distributed, ranks_of

# Programs often call `state_dict` on rank 0 alone, and should hear of that soon.
_STATE_PATIENCE_SECONDS = 60.0
_JOINING = threading.Lock()


class Store:
    """It starts whole in its process, and is sharded by the first call that needs its ranks.

    Trainers build a model before they start `torch.distributed`, so that cannot be done sooner.

    Attributes:
        policy: the thresholds that the program has given.
        group: a process group, None for the default one, or False for none.
        joined: whether it has been spread over its ranks.
        label: what errors call it: its name, or its path in an `Optimizer`'s model.
    """

    def __init__(
        self, config: Config[Any], group: Any, pool: Array | None = None, seed: int = 0
    ) -> None:
        self.config, self.group, self.label = config, group, config.name
        self.policy, self.history, self.ranks = Policy(), History(), Ranks()
        self.native = self._create(config, pool, seed)
        self.joined, self._number = False, 0

    @property
    def sharded(self) -> bool:
        return self.ranks.count > 1 and not self.config.replicated

    @property
    def shard(self) -> Shard:
        return Shard(self.ranks.rank, self.ranks.count) if self.sharded else Shard()

    def join(self) -> Ranks:
        """Spreads rank 0's table over the ranks, as DDP does with dense weights."""
        if self.joined or not is_distributed():
            return self.ranks
        with _JOINING:
            if not self.joined:
                ranks = ranks_of(self.group)
                self._number = next(ranks.numbers)
                if ranks.count > 1:
                    self.native = self._share_of_first(ranks)
                self.ranks, self.joined = ranks, True
                self.declare(Policy())
        return self.ranks

    def declare(self, policy: Policy) -> None:
        self.policy = self.policy.updated(policy)
        self.native.call("set_policy", *self.policy.numbers())

    def fetch(self, batch: Batch, train: bool, latest: int) -> Found:
        """The rows of distinct ids."""
        ranks, native, mode = self.ranks, self.native, TRAIN if train else READ
        if ranks.count == 1 or not (train or self.sharded):
            return native.fetch(mode, batch, latest, Layout())
        kind = "a training lookup" if train else "an inference lookup"
        call = self.describe(f"{kind}{' with timestamps' * (batch.times is not None)}")
        plan = ranks.plan(call, batch.keys, not self.sharded, latest)
        keys, counts, times = (None if own is None else ranks.send(plan, own) for own in batch)
        assert keys is not None
        owned, answers = native.distinct(Batch(keys, counts, times), counted=train)
        if not self.sharded:
            start = sum(plan.received[: ranks.rank])
            answers = answers[start : start + len(batch.keys)]
        if train and self.config.capacity is not None:
            # No rank admits an id unless all have room, so that a full table undoes the whole call.
            with ranks.together():
                native.fetch(CHECK_ROOM, owned, plan.latest, Layout())
        with ranks.together():
            found = native.fetch(mode, owned, plan.latest, Layout())
        columns = [column.take(answers, axis=0) for column in found]
        return Found(*(ranks.reply(plan, each) if self.sharded else each for each in columns))

    def send_to_owners(self, gradient: Gradient) -> Gradient:
        """The sum or mean over all ranks, for the ids that this one holds."""
        ranks = self.ranks
        if ranks.count == 1:
            return gradient
        plan = ranks.plan(self.describe("a backward pass"), gradient.keys, not self.sharded)
        total = self.native.summed(*(ranks.send(plan, column) for column in gradient))
        if self.config.averaged:
            total.values[...] /= ranks.count
        return total

    def of_shards(self, call: str, value: float) -> Array:
        """Each shard's `value`."""
        ranks = self.ranks if self.sharded else Ranks()
        return ranks.gather_floats(self.describe(call), value)

    def gather(self, call: str, *columns: Array) -> list[Array]:
        """The rows that all shards give."""
        return self.ranks.gather(self.describe(call), *columns) if self.sharded else list(columns)

    def assign(self, keys: Array, rows: Array) -> None:
        ranks = self.join()
        if ranks.count > 1:
            plan = ranks.plan(self.describe("assign()"), keys, not self.sharded)
            keys, rows = ranks.send(plan, keys), ranks.send(plan, rows)
        with ranks.together():
            self.native.call("assign", keys, rows)

    def serialize(self) -> Array:
        """The whole table, as the bytes of a checkpoint."""
        stream = _stream_of(self.native)
        if not self.sharded:
            return stream
        call = self.describe("state_dict(), a copy or a pickle")
        return self.ranks.gather(call, stream, patience=_STATE_PATIENCE_SECONDS)[0]

    def deserialize(self, stream: Array) -> None:
        _load(self.native, stream, self.shard)

    def describe(self, call: str) -> str:
        return f"{call} of table {self._number} ({self.config.name!r}, dim={self.config.dim})"

    def _share_of_first(self, ranks: Ranks) -> HostTable:
        config = self.config
        own = _stream_of(self.native) if ranks.rank == 0 else np.empty(0, np.uint8)
        call = f"the first use (is_dp={config.replicated}, {config.optimizer._name})"
        [stream] = ranks.gather(self.describe(call), own)
        shard = Shard() if config.replicated else Shard(ranks.rank, ranks.count)
        with ranks.together():
            _load(native := self._create(config.per_worker(shard.owners)), stream, shard)
        return native

    @staticmethod
    def _create(config: Config[Any], pool: Array | None = None, seed: int = 0) -> HostTable:
        """Without a `pool` it is to be loaded, which brings one."""
        pool = np.zeros((POOL_ROWS, config.dim), np.float32) if pool is None else pool
        return HostTable.create(config, pool, seed, torch.get_num_threads())


def _stream_of(native: HostTable) -> Array:
    native.save((stream := bytearray()).extend)
    return np.frombuffer(stream, np.uint8)


def _load(native: HostTable, stream: Array, shard: Shard) -> None:
    def read_into(offset: int, wanted: memoryview) -> None:
        wanted[:] = stream[offset : offset + len(wanted)].data

    native.begin_load([Source("the saved table", len(stream), -1, read_into)], shard)
    finish_loads([native], accept=True)
