"""Mutual information, its normalized and adjusted forms, and the V-measure with its two parts."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal, Unpack

import numpy as np
from torch import Tensor

from pentad.metrics._clustering._contingency import Contingency, ContingencyMetric
from pentad.metrics._core import _inputs
from pentad.metrics._core._catalogue import Options
from pentad.metrics._core._functional import tensor_of
from pentad.metrics._core._inputs import Data

AverageMethod = Literal["min", "geometric", "arithmetic", "max"]
_MEANS: dict[str, Callable[[float, float], float]] = {
    "min": min,
    "geometric": lambda a, b: math.sqrt(a * b),
    "arithmetic": lambda a, b: (a + b) / 2,
    "max": max,
}


class MutualInfoScore(ContingencyMetric):
    """The mutual information of two clusterings, in nats. See `RandScore` for the inputs.

    Examples:
        >>> from pentad.metrics import MutualInfoScore
        >>> MutualInfoScore()([0, 0, 1, 1], [5, 5, 3, 3])
        tensor(0.6931)
    """

    def _from_table(self, table: Contingency) -> float:
        return table.mutual_information()


class NormalizedMutualInfoScore(ContingencyMetric):
    """NMI: `MutualInfoScore` over a mean of the two entropies, which `average_method` names."""

    def __init__(
        self, average_method: AverageMethod = "arithmetic", **options: Unpack[Options]
    ) -> None:
        super().__init__(**options)
        self._mean = _inputs.one_of("average_method", average_method, *_MEANS)

    def _from_table(self, table: Contingency) -> float:
        if min(len(table.rows), len(table.columns)) == 1:
            return float(len(table.cells) == 1)
        if len(table.cells) == len(table.rows) == len(table.columns):
            return 1.0
        chance = self._chance(table)
        room = _MEANS[self._mean](*table.entropies()) - chance
        return (table.mutual_information() - chance) / room if room > 1e-12 else 1.0

    def _chance(self, table: Contingency) -> float:
        return 0.0


class AdjustedMutualInfoScore(NormalizedMutualInfoScore):
    """AMI: `NormalizedMutualInfoScore`, scaled so that chance gives 0. Weights must be whole."""

    def _needs_counts(self) -> bool:
        return True

    def _chance(self, table: Contingency) -> float:
        """The expected mutual information: each cell's count is hypergeometric."""
        n, total = table.size, 0.0
        rows, columns = (np.unique(x, return_counts=True) for x in (table.rows, table.columns))
        b, repeats = (x[:, None] for x in columns)
        for a, times in zip(*rows, strict=True):
            # By Bernstein's inequality, counts further from the mean have a chance below e^-50.
            reach = math.ceil(10 * math.sqrt(a * b.max() / n) + 40)
            low = np.maximum(np.floor(a * b / n) - reach, np.maximum(a + b - n, 0))
            k = low + np.arange(min(2 * reach, a) + 1)
            # Each count's chance over that of the one before, which needs no factorials.
            odds = (
                np.maximum(a - k + 1, 0)
                * np.maximum(b - k + 1, 0)
                / np.maximum(k * (n - a - b + k), 1)
            )
            odds[:, 0] = 1
            with np.errstate(divide="ignore"):
                logs = np.log(odds).cumsum(1)
            chances = np.exp(logs - logs.max(1, keepdims=True))
            terms = k / n * np.log(np.maximum(k, 1) * n / (a * b))
            total += times * (repeats * chances * terms / chances.sum(1, keepdims=True)).sum()
        return total


def _parts(table: Contingency) -> list[float]:
    information = table.mutual_information()
    return [information / entropy if entropy else 1.0 for entropy in table.entropies()]


class HomogeneityScore(ContingencyMetric):
    """The share of the target's entropy that the clusters explain: 1 if each holds one class."""

    def _from_table(self, table: Contingency) -> float:
        return _parts(table)[0]


class CompletenessScore(ContingencyMetric):
    """The share of the clusters' entropy that the target explains: 1 if each class is in one."""

    def _from_table(self, table: Contingency) -> float:
        return _parts(table)[1]


class VMeasureScore(ContingencyMetric):
    """The harmonic mean of `HomogeneityScore` and, `beta` times as heavy, `CompletenessScore`."""

    def __init__(self, beta: float = 1.0, **options: Unpack[Options]) -> None:
        super().__init__(**options)
        self._beta = _inputs.positive("beta", beta)

    def _from_table(self, table: Contingency) -> float:
        homogeneity, completeness = _parts(table)
        return (
            (1 + self._beta)
            * homogeneity
            * completeness
            / (self._beta * homogeneity + completeness or 1)
        )


def mutual_info_score(
    preds: Data, target: Data, *, weight: Data | None = None, validate: bool = True
) -> Tensor:
    """`MutualInfoScore` of one batch."""
    metric = MutualInfoScore(validate=validate)
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def normalized_mutual_info_score(
    preds: Data,
    target: Data,
    average_method: AverageMethod = "arithmetic",
    *,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`NormalizedMutualInfoScore` of one batch."""
    metric = NormalizedMutualInfoScore(average_method, validate=validate)
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def adjusted_mutual_info_score(
    preds: Data,
    target: Data,
    average_method: AverageMethod = "arithmetic",
    *,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`AdjustedMutualInfoScore` of one batch."""
    metric = AdjustedMutualInfoScore(average_method, validate=validate)
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def homogeneity_score(
    preds: Data, target: Data, *, weight: Data | None = None, validate: bool = True
) -> Tensor:
    """`HomogeneityScore` of one batch."""
    metric = HomogeneityScore(validate=validate)
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def completeness_score(
    preds: Data, target: Data, *, weight: Data | None = None, validate: bool = True
) -> Tensor:
    """`CompletenessScore` of one batch."""
    metric = CompletenessScore(validate=validate)
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def v_measure_score(
    preds: Data,
    target: Data,
    beta: float = 1.0,
    *,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`VMeasureScore` of one batch."""
    metric = VMeasureScore(beta, validate=validate)
    return tensor_of(metric, preds=preds, target=target, weight=weight)
