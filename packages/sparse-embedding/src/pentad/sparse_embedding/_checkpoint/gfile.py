"""Folders at URLs, through `tf.io.gfile`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import tensorflow as tf

from .._storage.directory import Directory, Read, Stamp, Write

_gfile = tf.io.gfile


class GFileDirectory(Directory):
    def make(self) -> None:
        _gfile.makedirs(self.path)

    def names(self) -> set[str]:
        with contextlib.suppress(tf.errors.NotFoundError):
            return {name.strip("/") for name in _gfile.listdir(self.path)}
        return set()

    def stamp(self, name: str) -> Stamp | None:
        with contextlib.suppress(tf.errors.NotFoundError):
            status = _gfile.stat(self.path_of(name))
            return Stamp(status.length, status.mtime_nsec)
        return None

    @contextlib.contextmanager
    def reading(self, name: str) -> Iterator[Read]:
        def read(offset: int, size: int) -> bytes:
            try:
                if file.tell() != offset:
                    file.seek(offset)
                return bytes(file.read(size))
            except tf.errors.NotFoundError:
                raise FileNotFoundError(self.path_of(name)) from None

        with _gfile.GFile(self.path_of(name), "rb") as file:
            yield read

    @contextlib.contextmanager
    def writing(self, name: str) -> Iterator[Write]:
        # Not every file system empties a file that it opens for writing.
        self.delete(name)
        with _gfile.GFile(self.path_of(name), "wb") as file:
            yield lambda piece: file.write(bytes(piece))

    def rename(self, name: str, target: str) -> None:
        _gfile.rename(self.path_of(name), self.path_of(target), overwrite=True)

    def delete(self, name: str) -> None:
        path = self.path_of(name)
        with contextlib.suppress(tf.errors.NotFoundError):
            (_gfile.rmtree if _gfile.isdir(path) else _gfile.remove)(path)
