"""Streams the rows of a table or of a checkpoint, in bounded memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from .._core import checks
from .._core.config import Shard
from .._core.native_table import NativeTable, Records, scan_sources
from . import data_files, manifest
from .directory import Directory
from .folder import locked

BATCH_SIZE = 65536
# A pass remembers its share of the ids in the increments. One of those takes 8 bytes of file at
# the least, and some 48 of memory.
_INCREMENT_BYTES_A_PASS = 2**26


def scan(source: NativeTable | Directory, name: str | None, batch_size: int) -> Iterator[Records]:
    checks.integer("batch_size", batch_size, 1, checks.INT32_MAX)
    if isinstance(source, Directory):
        return _in_batches(_blocks(source, name), batch_size)
    if name is not None:
        raise ValueError(f"name={name!r} picks a table from a checkpoint, but source is a table")
    return source.scan(int(batch_size))


def _blocks(folder: Directory, name: str | None) -> Iterator[Records]:
    with locked(folder, writing=False):
        tables = manifest.read(folder).tables
        if name is None and len(tables) != 1:
            raise ValueError(f"{folder} has the tables {sorted(tables)}: pick one with name=")
        entry = manifest.entry_of(next(iter(tables)) if name is None else name, tables, folder)
        increments = sum(file["bytes"] for save in entry["saves"][1:] for file in save["files"])
        passes = increments // _INCREMENT_BYTES_A_PASS + 1
        with data_files.sources(folder, manifest.files(entry)) as sources:
            for number in range(passes):
                yield from scan_sources(sources, entry["dim"], Shard(number, passes))


def _in_batches(blocks: Iterable[Records], size: int) -> Iterator[Records]:
    held, count = [], 0
    for block in blocks:
        held.append(block)
        if (count := count + len(block.ids)) < size:
            continue
        whole = joined(held)
        for start in range(0, count - size + 1, size):
            yield Records(*(column[start : start + size] for column in whole))
        held = [Records(*(column[count - count % size :] for column in whole))]
        count %= size
    if count:
        yield joined(held)


def joined(batches: Iterable[Records]) -> Records:
    return Records(*map(np.concatenate, zip(*batches, strict=True)))
