"""Scores that count pairs of samples: Rand, adjusted Rand and Fowlkes-Mallows."""

from __future__ import annotations

import math

from torch import Tensor

from pentad.metrics._clustering._contingency import Contingency, ContingencyMetric
from pentad.metrics._core._functional import tensor_of
from pentad.metrics._core._inputs import Data


class RandScore(ContingencyMetric):
    """The share of the pairs of samples that two clusterings both join, or both part.

    `preds` and `target` hold a cluster for each sample: any integers, or strings. A weight is a
    whole number of samples.

    Examples:
        >>> from pentad.metrics import RandScore
        >>> RandScore()([7, 7, 2, 2], ["a", "a", "a", "b"])
        tensor(0.5000)
    """

    def _needs_counts(self) -> bool:
        return True

    def _from_table(self, table: Contingency) -> float:
        both, true, given, total = table.pairs()
        return 1 - (true + given - 2 * both) / (total or 1)


class AdjustedRandScore(RandScore):
    """ARI: `RandScore`, scaled so that chance gives 0."""

    def _from_table(self, table: Contingency) -> float:
        both, true, given, total = table.pairs()
        if both == true == given:
            return 1.0
        return 2 * (both * total - true * given) / ((true + given) * total - 2 * true * given)


class FowlkesMallowsIndex(RandScore):
    """The geometric mean of the precision and the recall of joined pairs. See `RandScore`."""

    def _from_table(self, table: Contingency) -> float:
        both, true, given, _ = table.pairs()
        return both / math.sqrt(true * given or 1)


def rand_score(
    preds: Data, target: Data, *, weight: Data | None = None, validate: bool = True
) -> Tensor:
    """`RandScore` of one batch."""
    metric = RandScore(validate=validate)
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def adjusted_rand_score(
    preds: Data, target: Data, *, weight: Data | None = None, validate: bool = True
) -> Tensor:
    """`AdjustedRandScore` of one batch."""
    metric = AdjustedRandScore(validate=validate)
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def fowlkes_mallows_index(
    preds: Data, target: Data, *, weight: Data | None = None, validate: bool = True
) -> Tensor:
    """`FowlkesMallowsIndex` of one batch."""
    metric = FowlkesMallowsIndex(validate=validate)
    return tensor_of(metric, preds=preds, target=target, weight=weight)
