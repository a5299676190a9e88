"""The outcome of checking a model."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

from ._errors import Finding


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """What `support` or `verify` found. Print it to read it; it is true if `ok`.

    Attributes:
        findings: the nodes that are unsupported, or that differ from PyTorch, in graph order.
        errors: from `verify`, the relative error that each node adds, by its name; then that of
            each output against the eager model, as "output 0" and so on.
        summary: the same in words.
    """

    findings: tuple[Finding, ...]
    errors: Mapping[str, float]
    summary: str

    @property
    def ok(self) -> bool:
        """Whether there is no finding."""
        return not self.findings

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return self.summary
