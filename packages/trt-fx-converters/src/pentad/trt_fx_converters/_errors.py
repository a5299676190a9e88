"""What goes wrong in a conversion, and the node that is at fault."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

TRAINING_MODE = "in training mode: call model.eval() before converting"


@dataclasses.dataclass(frozen=True)
class Finding:
    """One node of a model's graph, and what is the matter with it.

    Attributes:
        node: its name in the exported graph.
        operator: what it calls, such as `aten.nonzero.default`.
        reason: why it is unsupported, or how it differs from PyTorch.
        source: the file, line and text of the code that made it; empty if torch kept none.
    """

    node: str
    operator: str
    reason: str
    source: str

    def __str__(self) -> str:
        line = f"{self.node} ({self.operator}): {self.reason}"
        return f"{line}\n    at {self.source}" if self.source else line


class UnsupportedError(RuntimeError):
    """A model holds nodes that cannot be converted.

    Attributes:
        findings: every one of them.
    """

    def __init__(self, findings: Sequence[Finding]) -> None:
        super().__init__(tuple(findings))
        self.findings = tuple(findings)

    def __str__(self) -> str:
        count = "1 node" if len(self.findings) == 1 else f"{len(self.findings)} nodes"
        lines = [f"{count} cannot be converted:", *(f"  {each}" for each in self.findings)]
        if not all(TRAINING_MODE in each.reason for each in self.findings):
            lines.append(
                "Register a converter with @converter, or leave them to torch with compile()."
            )
        return "\n".join(lines)


class Refusal(Exception):
    """Raised by a converter for a form of its operator that it cannot convert rightly."""
