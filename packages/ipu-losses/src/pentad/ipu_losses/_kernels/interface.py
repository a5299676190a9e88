"""What a back end computes.

A target gives class `c` of a row the weight

    t[c] = kept * weight[c] * (dense[c] + the shares of its labels that are c)
           + share * spread * class_spread[c]

where `share` is the part of the row's shares that is not on `ignore_index`. A padded class has the
logit minus infinity, and no gradient. A row whose `share` is 0 is ignored: its loss, statistics and
gradient are 0, whatever it holds.
"""

from __future__ import annotations

from typing import NamedTuple, Protocol

from torch import Tensor

# The columns of the statistics: `-sum(t * log_softmax(logits))`; what the row adds to a mean's
# denominator; its share; the sum of t; its largest logit; and logsumexp less that.
LOSS, COUNT, SHARE, MASS, TOP, LOG_SUM = range(6)
STATISTICS = 6


class RowTargets(NamedTuple):
    """The parts of `t`. Floating-point tensors but `dense` have the dtype of the computation."""

    labels: Tensor | None = None  # [N, K], int64
    shares: Tensor | None = None  # [N, K]; None for plain indices
    dense: Tensor | None = None  # [N, C]
    weight: Tensor | None = None  # [C]
    class_spread: Tensor | None = None  # [C]
    padding: Tensor | None = None  # [C], bool
    kept: float = 1.0
    spread: float = 0.0
    ignore_index: int = -100

    @property
    def tensors(self) -> tuple[Tensor | None, ...]:
        return self[:6]

    def of_rows(self, rows: slice | Tensor) -> RowTargets:
        labels, shares, dense = [None if each is None else each[rows] for each in self[:3]]
        return RowTargets(labels, shares, dense, *self[3:])

    def of_classes(self, classes: slice) -> RowTargets:
        """Labels keep their numbers, so `gradient` must be told where the slice starts."""
        dense, weight, class_spread, padding = [
            None if each is None else each[..., classes] for each in self[2:6]
        ]
        return self._replace(dense=dense, weight=weight, class_spread=class_spread, padding=padding)


class Backward(NamedTuple):
    """What a gradient needs besides the logits and the targets."""

    out: Tensor  # like the logits, which it may be
    statistics: Tensor
    upstream: Tensor  # [N] or []
    factor: float = 1.0
    first_class: int = 0  # The logits may be a slice of the classes that the statistics cover.


class Backend(Protocol):
    """Logits are `[N, C]`, with any stride between rows and none between classes."""

    name: str

    def sums(self, logits: Tensor, targets: RowTargets) -> Tensor:
        """The statistics, `[N, STATISTICS]`."""

    def gradient(self, logits: Tensor, targets: RowTargets, given: Backward) -> None:
        """Writes `factor * upstream * (mass * softmax(logits) - t)` to `given.out`."""
