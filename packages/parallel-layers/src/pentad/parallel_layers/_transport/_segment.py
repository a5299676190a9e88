"""One block of memory that the ranks of a host share, with POSIX semaphores inside it.

The block is a `memfd`. It has no name in any file system, so the kernel frees it when the last rank
goes, however that happens.
"""

import ctypes
import mmap
import os
import secrets
import time
from pathlib import Path

SEMAPHORE_BYTES = 64  # a cache line each, and more than any libc's sem_t


class _Timespec(ctypes.Structure):
    _fields_ = (("seconds", ctypes.c_long), ("nanoseconds", ctypes.c_long))


class Segment:
    """A mapping of the block. `address` lets other processes of this host map it too."""

    def __init__(self, descriptor: int, address: str) -> None:
        self.address = address
        self.memory = mmap.mmap(descriptor, 0)
        self._base = ctypes.addressof(ctypes.c_char.from_buffer(self.memory))
        self._file = os.fdopen(descriptor, "rb")
        libc = ctypes.CDLL(None, use_errno=True)
        self._init, self._timed_wait = libc.sem_init, libc.sem_timedwait
        # Semaphores, unlike plain flags, also order the memory accesses around them on every CPU.
        self.post, self.try_wait = libc.sem_post, libc.sem_trywait

    @classmethod
    def create(cls, size: int) -> "Segment":
        """Make a block. Its pages take memory only once they are written."""
        name = f"pentad-{secrets.token_hex(16)}"
        descriptor = os.memfd_create(name)
        os.ftruncate(descriptor, size)
        return cls(descriptor, f"/proc/{os.getpid()}/fd/{descriptor} {name}")

    @classmethod
    def attach(cls, address: str) -> "Segment":
        """Map a block that another process made."""
        path, name = address.split()
        # On another host or in another container, the same path may be some unrelated file.
        if name not in str(Path(path).readlink()):
            raise FileNotFoundError(path)
        return cls(os.open(path, os.O_RDWR), address)

    def seal(self) -> None:
        """Give up the address, once every rank has attached."""
        self._file.close()

    def semaphore(self, offset: int) -> ctypes.c_void_p:
        """The semaphore at `offset`."""
        return ctypes.c_void_p(self._base + offset)

    def initialize(self, offset: int, value: int) -> None:
        """Make a semaphore at `offset`, shared between processes."""
        if self._init(self.semaphore(offset), 1, value):
            raise OSError(ctypes.get_errno(), "sem_init failed")

    def wait(self, semaphore: ctypes.c_void_p, seconds: float) -> bool:
        """Take a semaphore, or return False after `seconds` or a signal."""
        until = _Timespec(*divmod(time.time_ns() + int(seconds * 1e9), 10**9))
        return not self._timed_wait(semaphore, ctypes.byref(until))


def is_running(pid: int) -> bool:
    """Whether a process of this host exists and is not a zombie."""
    try:
        status = Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False
    return status.rpartition(")")[2].split()[0] not in "ZX"
