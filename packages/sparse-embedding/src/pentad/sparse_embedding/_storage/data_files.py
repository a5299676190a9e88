"""Reads the files that a manifest lists, and checks them against it."""

from __future__ import annotations

import contextlib
import functools
import zlib
from collections.abc import Iterator, Sequence

from .._core import native_table
from .directory import Directory, Read
from .manifest import File, damaged


def check_sizes(folder: Directory, files: Sequence[File]) -> None:
    for file in files:
        if (stamp := folder.stamp(file["name"])) is None:
            raise damaged(folder, f"{file['name']} is missing")
        if stamp.size != file["bytes"]:
            path = folder.path_of(file["name"])
            raise damaged(path, f"it has {stamp.size} bytes of {file['bytes']}")


@contextlib.contextmanager
def _still_there(folder: Directory, name: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise damaged(folder, f"{name} is missing") from None


@contextlib.contextmanager
def sources(folder: Directory, files: Sequence[File]) -> Iterator[list[native_table.Source]]:
    """One is open at a time, since a long chain of saves has more files than may be."""
    check_sizes(folder, files)
    opened: dict[str, Read] = {}

    def read_into(name: str, offset: int, wanted: memoryview) -> None:
        with _still_there(folder, name):
            if name not in opened:
                opened.clear()
                stack.close()
                opened[name] = stack.enter_context(folder.reading(name))
            piece = opened[name](offset, len(wanted))
        if len(piece) != len(wanted):
            raise damaged(folder.path_of(name), "it ends too soon")
        wanted[:] = piece

    with contextlib.ExitStack() as stack:
        yield [
            native_table.Source(
                folder.path_of(file["name"]),
                file["bytes"],
                file["checksum"],
                functools.partial(read_into, file["name"]),
            )
            for file in files
        ]


def read_dense(folder: Directory, file: File) -> bytearray:
    content = bytearray()
    with _still_there(folder, file["name"]):
        folder.pour(file["name"], content.extend)
    if zlib.crc32(content) != file["checksum"]:
        raise damaged(folder.path_of(file["name"]), "its checksum does not match")
    return content


def verify(folder: Directory, files: Sequence[File]) -> None:
    """Reads every byte against its checksum."""
    with sources(folder, [file for file in files if file["name"].endswith(".rows")]) as listed:
        native_table.verify(listed)
    for file in files:
        if file["name"].endswith(".dense"):
            read_dense(folder, file)
