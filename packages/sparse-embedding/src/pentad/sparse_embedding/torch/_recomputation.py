"""Lets activation checkpointing repeat a lookup as it was, though ids have been admitted since."""

from __future__ import annotations

from .._core.c_interface import Array
from .._core.native_table import HAS_ROW

# A table that is only ever run forward has to let go at some point.
_MOST_LOOKUPS = 1024


class Admissions:
    """The flags of this forward pass's lookups in which some id had no row, by their ids."""

    def __init__(self) -> None:
        self._flags: dict[int, Array | None] = {}

    def note(self, keys: Array, flags: Array) -> None:
        if len(self._flags) >= _MOST_LOOKUPS:
            self.clear()
        complete = (flags & HAS_ROW).all()
        if complete and not self._flags:
            return
        mark = hash(keys.tobytes())
        if mark in self._flags:
            known = self._flags[mark]
            self._flags[mark] = known if known is not None and (known == flags).all() else None
        elif not complete:
            self._flags[mark] = flags

    def restore(self, keys: Array, flags: Array) -> None:
        known = self._flags.get(hash(keys.tobytes()), flags) if self._flags else flags
        if known is None:
            raise RuntimeError(
                "activation checkpointing cannot tell apart two lookups of the same ids, between "
                "which some were admitted. Look the ids up once, or outside the checkpoint"
            )
        flags[:] = known

    def clear(self) -> None:
        self._flags.clear()
