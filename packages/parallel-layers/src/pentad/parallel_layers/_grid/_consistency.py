"""Checks that all ranks have built the same model."""

from .._torch_compat import hidden_from_dispatch_modes
from .._transport import Transport


class ConsistencyCheck:
    """Collects a line for each thing that is built, and compares the lines before it first runs.

    Without a transport there are no other ranks, and it does nothing.
    """

    def __init__(self, transport: Transport | None) -> None:
        self._transport = transport
        self._unchecked: list[str] = []

    def note(self, *lines: str) -> None:
        """Add descriptions that every rank must add too."""
        if self._transport is not None:
            self._unchecked += lines

    def verify(self) -> None:
        """Raise on every rank if the lines since the last check differ. Sends nothing if none."""
        if self._transport is not None and self._unchecked:
            with hidden_from_dispatch_modes():  # a recomputation does not repeat this
                self._transport.check_same(self._unchecked, "models")
            self._unchecked = []
