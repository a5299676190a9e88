"""The processes that share a table, and their collectives, which run on the host by Gloo."""

from __future__ import annotations

import contextlib
import datetime
import itertools
import weakref
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist

from .._core.c_interface import Array
from .._core.errors import DamagedError, FullError
from .._core.step_calls import owners_of

TIMEOUT_SECONDS = 300.0
# Every call starts with a message of one size, so that ranks in different calls can tell.
_NUMBERS = 4
# Those that other ranks raise as they are, so that one `except` serves all.
_ERRORS = (FullError, DamagedError, FileNotFoundError, TimeoutError, OSError, ValueError, Exception)
_ADVICE = (
    "Every rank must make a sharded table's calls in one order: lookups, backward passes, steps, "
    "size(), state_dict() and the rest. To save on rank 0, call state_dict() on all and write it "
    "on one. Nothing of the table has changed"
)


class Plan(NamedTuple):
    """The keys at `order` go out, `sent[r]` of them to rank r. `latest` is the largest given."""

    order: Array
    sent: list[int]
    received: list[int]
    latest: int


class Ranks:
    """One process's view of its peers. All of them must call each method.

    Attributes:
        leader: the global rank of the first.
        numbers: tells their tables apart, in the order of first use.
    """

    def __init__(self, members: Sequence[int] = ()) -> None:
        self.count, self.rank = max(len(members), 1), 0
        self.numbers = itertools.count(1)
        self.leader = min(members, default=dist.get_rank() if is_distributed() else 0)
        if self.count > 1:
            # A group of its own cannot interleave with DDP's all-reduce, and serves beside NCCL.
            self._group = dist.new_group(
                list(members),
                datetime.timedelta(seconds=TIMEOUT_SECONDS),
                "gloo",
                use_local_synchronization=self.count < dist.get_world_size(),
            )
            self.rank = dist.get_rank(self._group)

    def all_gather(
        self, call: str, numbers: Sequence[int], patience: float = TIMEOUT_SECONDS
    ) -> list[list[int]]:
        """Each rank's numbers. Ranks that give different `call`s all fail."""
        own = [int(number) for number in numbers]
        return [own] if self.count == 1 else self._greet(call, [own] * self.count, patience)

    def gather_floats(self, call: str, value: float) -> Array:
        bits = self.all_gather(call, [np.float64(value).view(np.int64).item()])
        return np.array(bits, np.int64).view(np.float64).ravel()

    def gather(self, call: str, *columns: Array, patience: float = TIMEOUT_SECONDS) -> list[Array]:
        """Every rank's rows, joined in the order of rank."""
        if self.count == 1:
            return list(columns)
        sizes = [size for [size] in self.all_gather(call, [len(columns[0])], patience)]
        joined = []
        for column in columns:
            whole = np.empty((sum(sizes), *column.shape[1:]), column.dtype)
            parts = np.split(whole, np.cumsum(sizes[:-1]))
            parts[self.rank][:] = column
            for rank, part in enumerate(parts):
                source = dist.get_global_rank(self._group, rank)
                dist.broadcast(torch.from_numpy(part), source, self._group)
            joined.append(whole)
        return joined

    def plan(self, call: str, keys: Array, everyone: bool, latest: int = 0) -> Plan:
        """Addresses the keys to their owners, or to everyone, and exchanges the counts."""
        if everyone:
            order, sent = np.tile(np.arange(len(keys)), self.count), [len(keys)] * self.count
        else:
            owners = owners_of(keys, self.count)
            order = np.argsort(owners, kind="stable")
            sent = np.bincount(owners, minlength=self.count).tolist()
        received, times = zip(*self._greet(call, [[size, latest] for size in sent]), strict=True)
        return Plan(order, sent, list(received), max(times))

    def send(self, plan: Plan, column: Array) -> Array:
        """The rows that were addressed to this rank, in the order of their senders."""
        return self._all_to_all(column.take(plan.order, axis=0), plan.sent, plan.received)

    def reply(self, plan: Plan, column: Array) -> Array:
        """Takes a row for each key received, and gives one for each key sent to its owner."""
        arrived = self._all_to_all(column, plan.received, plan.sent)
        answers = np.empty_like(arrived)
        answers[plan.order] = arrived
        return answers

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """A block without collectives that ends on all ranks, or raises on all."""
        try:
            yield
        except Exception as error:
            self._first_failure(error)
            raise
        if failure := self._first_failure(None):
            raise failure

    def _first_failure(self, own: Exception | None) -> Exception | None:
        kind = next((k for k, known in enumerate(_ERRORS, 1) if isinstance(own, known)), 0)
        kinds = [kind for [kind] in self.all_gather("confirm", [kind])]
        if not any(kinds):
            return None
        rank = next(rank for rank, kind in enumerate(kinds) if kind)
        text = str(own).encode(errors="replace") if rank == self.rank else b""
        [message] = self.gather("failure", np.frombuffer(text, np.uint8))
        error = _ERRORS[kinds[rank] - 1]
        return (RuntimeError if error is Exception else error)(
            f"rank {rank}: {message.tobytes().decode()}"
        )

    def _greet(
        self, call: str, messages: list[list[int]], patience: float = TIMEOUT_SECONDS
    ) -> list[list[int]]:
        """Sends each rank its few numbers, and checks that all are in this call."""
        if not is_distributed():
            raise RuntimeError(
                f"{call} needs the other ranks' shards, but the process group has been destroyed. "
                "Save the table before destroy_process_group()"
            )
        tag, length = zlib.crc32(call.encode()), len(messages[0])
        padded = [[tag, *message, *[0] * (_NUMBERS - length)] for message in messages]
        sent = torch.from_numpy(np.array(padded, np.int64))
        arrived = torch.empty_like(sent)
        work: Any = dist.all_to_all_single(arrived, sent, group=self._group, async_op=True)
        try:
            work.wait(datetime.timedelta(seconds=patience))
        except RuntimeError as error:
            raise RuntimeError(
                f"rank {self.rank} called {call}, and another rank has died or did not follow "
                f"within {patience:g} s. {_ADVICE}"
            ) from error
        if (arrived[:, 0] != tag).any():
            raise RuntimeError(
                f"rank {self.rank} called {call}, and another rank something else. {_ADVICE}"
            )
        return arrived[:, 1 : 1 + length].tolist()

    def _all_to_all(self, rows: Array, sent: list[int], received: list[int]) -> Array:
        arrived = np.empty((sum(received), *rows.shape[1:]), rows.dtype)
        dist.all_to_all_single(
            torch.from_numpy(arrived), torch.from_numpy(rows), received, sent, self._group
        )
        return arrived


# All tables of one process group share their connections, which go with that group.
_OF_GROUP: weakref.WeakKeyDictionary[Any, Ranks] = weakref.WeakKeyDictionary()


def is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


def ranks_of(group: Any) -> Ranks:
    """Those of a process group; of the default one for None; this process alone for False."""
    if group is False:
        return Ranks()
    group = dist.group.WORLD if group is None else group
    if group not in _OF_GROUP:
        _OF_GROUP[group] = Ranks(dist.get_process_group_ranks(group))
    return _OF_GROUP[group]
