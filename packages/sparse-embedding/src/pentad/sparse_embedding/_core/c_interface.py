"""How Python calls the C++ core's plain C interface. `native/c_binding` is the other side."""

from __future__ import annotations

import ctypes
import functools
import math
import os
import threading
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from .errors import DamagedError, FullError

Array: TypeAlias = np.ndarray[Any, Any]

# For the core's `Fault`, in order.
_ERRORS = (ValueError, FullError, DamagedError, RuntimeError, OSError)
_RECYCLED_FROM = 2**20
_CALLBACK = ctypes.CFUNCTYPE(
    None, *(ctypes.c_void_p, ctypes.c_size_t) * 2, ctypes.POINTER(ctypes.c_bool)
)
# An exception cannot pass through the core, so a callback's waits here for its caller.
_raised = threading.local()


class _Bytes(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("size", ctypes.c_size_t))


class Library:
    """One of the compiled libraries. Calls release the GIL."""

    def __init__(self, path: str) -> None:
        self._functions = ctypes.CDLL(path)
        self._functions.pentad_error.restype = ctypes.c_char_p

    def call(self, name: str, *arguments: Any) -> None:
        """None stands for an empty array, and a ctypes number or pointer is passed by reference."""
        status = getattr(self._functions, f"pentad_{name}")(*map(_to_c, arguments))
        if status:
            message = os.fsdecode(self._functions.pentad_error())
            raise vars(_raised).pop("error", None) or _ERRORS[status - 1](message)

    def make(self, name: str, *arguments: Any) -> Handle:
        made = ctypes.c_void_p()
        self.call(name, *arguments, made)
        return Handle(self, made.value or 0)

    def floats(self, *shape: int) -> Array:
        """An uninitialized array. A large one is in memory that earlier steps have faulted in."""
        size = 4 * math.prod(shape)
        if size < _RECYCLED_FROM:
            return np.empty(shape, np.float32)
        self.call("borrow", size, data := ctypes.c_void_p())
        memory = (ctypes.c_char * size).from_address(data.value or 0)
        weakref.finalize(memory, self.call, "give_back", data.value, size).atexit = False
        return np.ndarray(shape, np.float32, memoryview(memory))


def path_of(library: str) -> str:
    return str(Path(__file__).parents[1] / library)


@functools.cache
def standalone() -> Library:
    """The library that holds the core alone."""
    return Library(path_of("_tables.so"))


class Handle:
    """An object of the core, which is released with this one, or at exit."""

    def __init__(self, library: Library, address: int) -> None:
        self.library, self.address = library, address
        weakref.finalize(self, library.call, "release", address)


def callback(function: Callable[[memoryview, memoryview], object]) -> Any:
    """The core calls `function(given, wanted)`, which must keep neither."""

    def guarded(given: int, given_size: int, wanted: int, wanted_size: int, done: Any) -> None:
        try:
            function(_view(given, given_size), _view(wanted, wanted_size))
            done[0] = True
        except BaseException as error:
            _raised.error = error

    return _CALLBACK(guarded)


def arrays_from(call: Callable[[Any], None], *dtypes: Any) -> list[Array]:
    """What `call(out)` has the core give to the callback `out`."""
    pieces: list[bytearray] = []
    call(callback(lambda given, _: pieces.append(bytearray(given))))
    return [np.frombuffer(piece, dtype) for piece, dtype in zip(pieces, dtypes, strict=True)]


def strings(items: Iterable[str | os.PathLike[str]]) -> Array:
    """Each string's bytes, and a zero."""
    return np.frombuffer(b"".join(os.fsencode(item) + b"\0" for item in items), np.uint8)


def _view(address: int | None, size: int) -> memoryview:
    return memoryview((ctypes.c_char * size).from_address(address or 0) if size else b"").cast("B")


def _to_c(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        assert value.flags.c_contiguous
        return _Bytes(value.ctypes.data, value.nbytes)
    if value is None:
        return _Bytes()
    if isinstance(value, Handle):
        return ctypes.c_void_p(value.address)
    if isinstance(value, float):
        return ctypes.c_double(value)
    if isinstance(value, int):
        return ctypes.c_int64(value)
    return value if isinstance(value, _CALLBACK) else ctypes.byref(value)
