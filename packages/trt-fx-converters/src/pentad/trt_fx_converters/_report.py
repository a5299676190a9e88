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
            each output against the eager model, as "output 0" and so on; then the measures of
            quality, such as "output 0, centred error" and "metric".
        summary: the same in words.
        quantized: after a quantized conversion, the layers with weights that were quantized.
        kept: those that were left in float.
    """

    findings: tuple[Finding, ...]
    errors: Mapping[str, float]
    summary: str
    quantized: tuple[str, ...] = ()
    kept: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        """Whether there is no finding."""
        return not self.findings

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return self.summary
