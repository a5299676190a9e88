"""The little that a checkpoint needs of a file system, and that of local or mounted folders."""

from __future__ import annotations

import abc
import contextlib
import errno
import fcntl
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

from .._core.errors import FullError

Write = Callable[[bytes | memoryview], object]
# Takes an offset and a length.
Read = Callable[[int, int], bytes]


class Stamp(NamedTuple):
    """How a file looks from outside."""

    size: int
    modified: int
    changed: int = 0


class Directory(abc.ABC):
    """Files by name. A file is written once, and no folder is ever renamed."""

    def __init__(self, path: str) -> None:
        self.path = path

    def __str__(self) -> str:
        return self.path

    def path_of(self, name: str) -> str:
        return os.path.join(self.path, name)

    def child(self, name: str) -> Self:
        return type(self)(self.path_of(name))

    def read_bytes(self, name: str) -> bytes:
        with self.reading(name) as read:
            return read(0, stamp.size if (stamp := self.stamp(name)) else 0)

    def copy(self, name: str, target: Self) -> None:
        with target.writing(name) as write:
            self.pour(name, write)

    def pour(self, name: str, write: Write) -> None:
        """Streams a file to `write`."""
        offset = 0
        with self.reading(name) as read:
            while piece := read(offset, 2**20):
                write(piece)
                offset += len(piece)

    @contextlib.contextmanager
    def lock(self, writing: bool) -> Iterator[Callable[[], bool]]:
        """Gives a function that tries to take the lock. Without locks, it always succeeds."""
        yield lambda: True

    def sync(self) -> None:  # noqa: B027
        """Makes the list of files durable, where writing them has not."""

    @abc.abstractmethod
    def make(self) -> None: ...

    @abc.abstractmethod
    def names(self) -> set[str]:
        """Empty if there is no such folder."""

    @abc.abstractmethod
    def stamp(self, name: str) -> Stamp | None:
        """None if there is no such file. `ram://` answers for any whose name starts so."""

    @abc.abstractmethod
    def reading(self, name: str) -> contextlib.AbstractContextManager[Read]:
        """Raises `FileNotFoundError` if there is no such file."""

    @abc.abstractmethod
    def writing(self, name: str) -> contextlib.AbstractContextManager[Write]:
        """The file is durable once the block has ended."""

    @abc.abstractmethod
    def rename(self, name: str, target: str) -> None:
        """Readers see the whole old `target` or the whole new one, or for a moment none."""

    @abc.abstractmethod
    def delete(self, name: str) -> None:
        """Of a file or an empty folder, if it is there."""


class LocalDirectory(Directory):
    def make(self) -> None:
        os.makedirs(self.path, exist_ok=True)

    def names(self) -> set[str]:
        return set(os.listdir(self.path)) if os.path.isdir(self.path) else set()

    def stamp(self, name: str) -> Stamp | None:
        try:
            status = os.stat(self.path_of(name))
        except (FileNotFoundError, NotADirectoryError):
            return None
        return Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    @contextlib.contextmanager
    def reading(self, name: str) -> Iterator[Read]:
        with _opened(self.path_of(name)) as descriptor:
            yield lambda offset, size: os.pread(descriptor, size, offset)

    @contextlib.contextmanager
    def writing(self, name: str) -> Iterator[Write]:
        path = self.path_of(name)
        try:
            with open(path, "wb") as file:
                yield file.write
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise FullError(
                f"the disk is full: cannot write {path}. Free some space and try again"
            ) from error
        # Backdated, so that even a write in the same clock tick changes its stamp.
        status = os.stat(path)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns - 2 * 10**9))

    def rename(self, name: str, target: str) -> None:
        os.replace(self.path_of(name), self.path_of(target))

    def delete(self, name: str) -> None:
        path = self.path_of(name)
        with contextlib.suppress(FileNotFoundError):
            (os.rmdir if os.path.isdir(path) else os.unlink)(path)

    def copy(self, name: str, target: Self) -> None:
        try:
            os.link(self.path_of(name), target.path_of(name))
        except OSError:
            super().copy(name, target)

    def sync(self) -> None:
        with _opened(self.path) as descriptor:
            os.fsync(descriptor)

    @contextlib.contextmanager
    def lock(self, writing: bool) -> Iterator[Callable[[], bool]]:
        def take() -> bool:
            try:
                fcntl.flock(
                    descriptor, (fcntl.LOCK_EX if writing else fcntl.LOCK_SH) | fcntl.LOCK_NB
                )
            except OSError as error:
                # Some network file systems have no locks on folders.
                return not isinstance(error, BlockingIOError)
            return True

        if not os.path.isdir(self.path):
            raise FileNotFoundError(f"there is no checkpoint in {self}: it is not a folder")
        with _opened(self.path) as descriptor:
            yield take


def directory_at(path: Any, for_urls: Callable[[str], Directory] | None = None) -> Directory:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"directory={path!r} is not a path")
    text = os.fsdecode(path)
    if "://" not in text:
        return LocalDirectory(text or ".")
    if for_urls is None:
        raise ValueError(f"directory={path!r} is a URL, and must be a local or mounted folder")
    return for_urls(text)


@contextlib.contextmanager
def _opened(path: str) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
