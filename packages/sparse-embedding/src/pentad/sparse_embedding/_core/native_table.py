"""One worker's table in the C++ core, as both front ends read it out, save it and load it."""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from .c_interface import Array, Handle, arrays_from, callback, standalone, strings
from .config import Config, Shard

# The core's `Stats`, in order.
STATS = (
    *("rows", "device_rows", "memory_rows", "disk_rows", "waiting_ids", "step", "clock"),
    *("access_threshold", "eviction_threshold", "faae_coefficient", "memory_bytes", "disk_bytes"),
    *("hits", "misses", "rows_to_device", "rows_from_device", "pending_gradients", "last_save"),
)
NO_TIME = -(2**63)
# The core's `Flag` and `Mode`.
HAS_ROW, FROZEN = 1, 4
READ, TRAIN, CHECK_ROOM = range(3)


class Records(NamedTuple):
    """Some of a table's rows, in NumPy arrays of one length.

    Attributes:
        ids: int64.
        rows: float32, of the shape `(len(ids), dim)`.
        counts: what training lookups have counted for each id, up to `2**25 - 1`.
        last_seen: the table's clock at each id's latest training lookup.
    """

    ids: Array
    rows: Array
    counts: Array
    last_seen: Array


class Changes(NamedTuple):
    """What a feed has to send, unless that is `everything`."""

    everything: bool
    keys: Array
    rows: Array
    removed: Array


class Source(NamedTuple):
    """A file or buffer of checkpoint streams. A `checksum` of -1 is unknown."""

    name: str
    size: int
    checksum: int
    read_into: Callable[[int, memoryview], object]


class Device(Protocol):
    """A tier that the core cannot read by itself."""

    def section(self) -> contextlib.AbstractContextManager[Any]: ...

    def records(self, slots: Any) -> Any: ...


class NativeTable:
    def __init__(self, handle: Handle, config: Config[Any], device: Device | None = None) -> None:
        self.handle, self.config, self._device = handle, config, device

    def call(self, name: str, *arguments: Any) -> None:
        self.handle.library.call(name, self.handle, *arguments)

    def section(self) -> contextlib.AbstractContextManager[Any]:
        """A block that no other thread's use of the device tier splits."""
        return self._device.section() if self._device else contextlib.nullcontext()

    def stats(self) -> dict[str, int]:
        self.call("stats", values := np.empty(len(STATS), np.int64))
        return dict(zip(STATS, values.tolist(), strict=True))

    def scan(self, batch_size: int) -> Iterator[Records]:
        """An id that keeps its row meanwhile comes exactly once."""
        call = functools.partial(self.call, "scan", ctypes.c_uint64(), batch_size, self._reader())
        while True:
            with self.section():
                records = _records(call, self.config.dim)
            if not len(records.ids):
                return
            yield records

    def follow(self) -> Handle:
        """What `changes` takes, to tell of those from now on."""
        return self.handle.library.make("follow", self.handle)

    def changes(self, follower: Handle) -> Changes:
        everything = ctypes.c_bool()
        call = functools.partial(self.call, "changes", follower, self._reader(), everything)
        with self.section():
            keys, rows, removed = arrays_from(call, np.int64, np.float32, np.int64)
        return Changes(everything.value, keys, rows.reshape(-1, self.config.dim), removed)

    def save(self, write: Callable[[memoryview], object], since: int = 0, name: int = 0) -> int:
        """Writes the changes since the save `since`, or all if that is 0. Returns the checksum.

        With a `name`, this is the save that later changes are relative to.
        """
        sink, checksum = callback(lambda given, _: write(given)), ctypes.c_int64()
        with self.section():
            self.call("save", sink, self._reader(), since, name, checksum)
        return checksum.value

    def begin_load(
        self, newest_first: Sequence[Source], shard: Shard, rows_only: bool = False, name: int = 0
    ) -> None:
        """Builds the new contents beside the old, for `finish_loads`."""
        self.call("begin_load", *_sources(newest_first), *shard, rows_only, name)

    def _reader(self) -> Any:
        def read(slots: memoryview, records: memoryview) -> None:
            assert self._device is not None
            found = self._device.records(np.array(slots.cast("i"), np.int32))
            np.frombuffer(records, np.float32)[:] = np.ravel(found)

        return callback(read)


def finish_loads(tables: Sequence[NativeTable], accept: bool) -> None:
    """Swaps in, or discards, what all have loaded, by one call that Ctrl-C cannot split."""
    with contextlib.ExitStack() as stack:
        for table in tables if accept else ():
            stack.enter_context(table.section())
        if tables:
            addresses = np.array([table.handle.address for table in tables], np.uintp)
            tables[0].handle.library.call("finish_loads", addresses, accept)


def verify(sources: Sequence[Source]) -> None:
    """Checks them against their checksums."""
    standalone().call("verify", *_sources(sources))


def scan_sources(newest_first: Sequence[Source], dim: int, shard: Shard) -> Iterator[Records]:
    """The shard's rows, a block of the files at a time."""
    library, arguments = standalone(), _sources(newest_first)
    scan = library.make("begin_scan", *arguments, *shard)
    while len((records := _records(lambda out: library.call("continue_scan", scan, out), dim)).ids):
        yield records


def _records(call: Callable[[Any], None], dim: int) -> Records:
    ids, rows, counts, seen = arrays_from(call, np.int64, np.float32, np.int64, np.int64)
    return Records(ids, rows.reshape(-1, dim), counts, seen)


def _sources(sources: Sequence[Source]) -> tuple[Array, Array, Any]:
    def read(where: memoryview, wanted: memoryview) -> None:
        number, offset = where.cast("q")
        sources[number].read_into(offset, wanted)

    facts = np.array([(source.size, source.checksum) for source in sources], np.int64)
    return strings(source.name for source in sources), facts, callback(read)
