"""Kendall's tau, and its test."""

from __future__ import annotations

import math
from typing import Any, Literal, Unpack

import numpy as np

from pentad.metrics._core import _inputs
from pentad.metrics._core._catalogue import Options
from pentad.metrics._core._functional import value_of
from pentad.metrics._core._inputs import Data
from pentad.metrics._core._undefined import undefined
from pentad.metrics._regression._correlation import SpearmanCorrCoef
from pentad.metrics._statistics import _sparse
from pentad.metrics._statistics._sorting import run_starts

Alternative = Literal["two-sided", "less", "greater"]


def _inversions(ranks: Any, weight: Any) -> float:
    """The weight of the pairs in falling order, bit by bit: a pair's ranks first differ in one."""
    total = 0.0
    for bit in reversed(range(int(ranks.max()).bit_length())):
        is_set = (ranks >> bit & 1).astype(bool)
        own = weight * is_set
        before = np.cumsum(own) - own
        before -= np.maximum.accumulate(before * run_starts(ranks >> bit + 1))
        total += ((weight - own) * before).sum()
        order = np.argsort(is_set, kind="stable")
        ranks, weight = ranks[order], weight[order]
    return total


def _untied_pairs(ties: Any) -> Any:
    return (ties * (ties.sum() - ties)).sum() / 2


class KendallRankCorrCoef(SpearmanCorrCoef):
    """Kendall's tau, in O(n log n). See `PearsonCorrCoef` for the shapes.

    Args:
        variant: `"a"` ignores ties, `"b"` corrects for them, and `"c"` is Stuart's.
        t_test: gives `(tau, p-value)`, by the normal approximation.
        alternative: of that test.

    Examples:
        >>> from pentad.metrics import KendallRankCorrCoef
        >>> KendallRankCorrCoef()([1.0, 2.0, 3.0], [1.0, 3.0, 2.0])
        tensor(0.3333)
    """

    def __init__(
        self,
        variant: Literal["a", "b", "c"] = "b",
        t_test: bool = False,
        alternative: Alternative | None = "two-sided",
        num_outputs: int = 1,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(num_outputs, **options)
        self._variant = _inputs.one_of("variant", variant, "a", "b", "c")
        self._test = t_test and _inputs.one_of(
            "alternative", alternative, "two-sided", "less", "greater"
        )

    def _from_samples(self, *arrays: Any) -> Any:
        preds, target, weight = arrays
        weight = np.ones(preds.shape) if weight is None else weight.astype(np.float64)
        columns = zip(preds.T, target.T, weight.T, strict=True)
        tau, p_value = np.array(
            [self._column(x[w > 0], y[w > 0], w[w > 0]) for x, y, w in columns]
        ).T
        return (tau.squeeze(), p_value.squeeze()) if self._test else tau.squeeze()

    def _column(self, preds: Any, target: Any, weight: Any) -> tuple[float, float]:
        x, y = (np.unique(each, return_inverse=True)[1] for each in (preds, target))
        first, second, size = np.bincount(x, weight), np.bincount(y, weight), weight.sum()
        if min(len(first), len(second)) < 2:
            return (undefined(self.name, "preds or target is constant"),) * 2
        cells = _sparse.tabulate(np.stack([x, y]).T, weight)
        a, b, either = map(_untied_pairs, (first, second, cells.sums))
        lead = a + b - either - 2 * _inversions(cells.keys[:, 1], cells.sums)
        pairs = {
            "a": a + b - either if self._like_torchmetrics else size * (size - 1) / 2,
            "b": math.sqrt(a * b),
            "c": size**2 / 2 * (1 - 1 / min(len(first), len(second))),
        }[self._variant]
        return np.clip(lead / pairs, -1, 1), self._p_value(lead, first, second) if self._test else 0

    def _p_value(self, lead: float, *ties: Any) -> float:
        n = ties[0].sum()
        if self._variant == "a":
            ties = np.ones(1), np.ones(1)
        twos, threes = ([(t * (t - 1) * (t - 2) ** k).sum() for t in ties] for k in (0, 1))
        variance = (n * (n - 1) * (2 * n + 5) - 2 * sum(threes) - 9 * sum(twos)) / 18
        variance += twos[0] * twos[1] / (2 * n * (n - 1))
        if n > 2:
            variance += threes[0] * threes[1] / (9 * n * (n - 1) * (n - 2))
        z = lead / math.sqrt(2 * variance)
        return (
            math.erfc(abs(z))
            if self._test == "two-sided"
            else math.erfc(z if self._test == "greater" else -z) / 2
        )

    def _without_samples(self) -> Any:
        nan = super()._without_samples()
        return (nan, nan) if self._test else nan


def kendall_rank_corrcoef(
    preds: Data,
    target: Data,
    variant: Literal["a", "b", "c"] = "b",
    t_test: bool = False,
    alternative: Alternative | None = "two-sided",
    num_outputs: int = 1,
    *,
    weight: Data | None = None,
    validate: bool = True,
) -> Any:
    """`KendallRankCorrCoef` of one batch."""
    metric = KendallRankCorrCoef(variant, t_test, alternative, num_outputs, validate=validate)
    return value_of(metric, preds=preds, target=target, weight=weight)
