"""Distances between distributions: Kullback-Leibler, Jensen-Shannon, and an ensemble's CRPS."""

from __future__ import annotations

import math
from typing import Any, ClassVar, Unpack

import torch
from torch import Tensor

from pentad.metrics._core import _inputs
from pentad.metrics._core._catalogue import CatalogueMetric, Options, Statistics
from pentad.metrics._core._functional import tensor_of
from pentad.metrics._core._inputs import Data
from pentad.metrics._statistics import _weighted_sums
from pentad.metrics._statistics._blockwise import difference, log_
from pentad.metrics._statistics._reduction import ReducedMetric, Reduction


class KLDivergence(ReducedMetric):
    """The mean of `sum(p ln(p / q))` over the rows of `[N, D]` inputs.

    Args:
        log_prob: the inputs are log-probabilities. Otherwise each row is divided by its sum.
        reduction: the `"mean"` over the rows, their `"sum"`, or each one's (`"none"`).

    Examples:
        >>> from pentad.metrics import KLDivergence
        >>> KLDivergence()([[1.0, 0.0]], [[0.5, 0.5]])
        tensor(0.6931)
    """

    higher_is_better = False
    _statistics: ClassVar[str] = "kl"

    def __init__(
        self, log_prob: bool = False, reduction: Reduction = "mean", **options: Unpack[Options]
    ) -> None:
        super().__init__((self._statistics, log_prob), reduction, **options)
        self._is_log = log_prob

    def forward(self, p: Data, q: Data, weight: Data | None = None) -> Statistics:
        p, q = _inputs.pair(p, q)
        if not p.numel():
            return ()
        if p.dim() != 2:
            raise ValueError(f"p has shape {tuple(p.shape)}, but must have (N, D)")
        weight = _inputs.weights(weight, p.shape[:1], p, self.validate)
        sides = [x.to(torch.float64, copy=True) for x in (p, q)]
        if weight is not None:
            sides = [x.masked_fill_(weight[:, None] == 0, 1) for x in sides]
        if not self._is_log:
            sides = [self._normalized(name, x) for name, x in zip("pq", sides, strict=True)]
        elif self.validate:
            for name, x in zip("pq", sides, strict=True):
                _inputs.min_max(name, x)
        return self._reduced(self._of_rows(*sides), weight)

    def _normalized(self, name: str, rows: Tensor) -> Tensor:
        sums = rows.sum(1, keepdim=True)
        if self.validate:
            low, high = _inputs.min_max(name, sums)
            if rows.amin() < 0 or low <= 0 or high == math.inf:
                raise ValueError(
                    f"{name} has a row that is no distribution: it is negative, infinite or all 0. "
                    "For log-probabilities, pass log_prob=True"
                )
        return rows.mul_(sums.reciprocal_())

    def _of_rows(self, p: Tensor, q: Tensor) -> Tensor:
        terms = (p - q).mul_(p.exp()) if self._is_log else log_(p / q).mul_(p)
        return terms.nansum(1)  # NaN is what a probability of 0 gives, whose term is 0.


class JensenShannonDivergence(KLDivergence):
    """The mean `KLDivergence` of `p` and of `q` from their mixture: SciPy's distance, squared.

    Examples:
        >>> from pentad.metrics import JensenShannonDivergence
        >>> JensenShannonDivergence()([[1.0, 0.0]], [[0.0, 1.0]])
        tensor(0.6931)
    """

    _statistics = "jensen-shannon"

    def _of_rows(self, p: Tensor, q: Tensor) -> Tensor:
        mixture = torch.logaddexp(p, q).sub_(math.log(2)) if self._is_log else (p + q).mul_(0.5)
        return (super()._of_rows(p, mixture) + super()._of_rows(q, mixture)) / 2


class ContinuousRankedProbabilityScore(CatalogueMetric):
    """The mean CRPS of ensembles `[N, members]`, as empirical distributions, at targets `[N]`.

    Examples:
        >>> from pentad.metrics import ContinuousRankedProbabilityScore
        >>> ContinuousRankedProbabilityScore()([[0.0, 2.0]], [1.0])
        tensor(0.5000)
    """

    higher_is_better = False

    def __init__(self, **options: Unpack[Options]) -> None:
        super().__init__(("crps",), **options)

    def forward(self, preds: Data, target: Data, weight: Data | None = None) -> Statistics:
        preds = _inputs.tensor("preds", preds)
        target = _inputs.squeezed(_inputs.tensor("target", target, preds), preds.shape[:1])
        if not preds.numel() and not target.numel():
            return ()
        if preds.dim() != 2 or target.shape != preds.shape[:1]:
            raise ValueError(
                f"preds has shape {tuple(preds.shape)} and target {tuple(target.shape)}, but they "
                "must have (N, members) and (N,)"
            )
        weight = _inputs.weights(weight, target.shape, preds, self.validate)
        excess = difference(preds.sort(1).values, target[:, None])
        # It is twice the mean pinball loss of the sorted members, each as a quantile.
        levels = (
            torch.arange(excess.shape[1], dtype=excess.dtype, device=excess.device) + 0.5
        ) / excess.shape[1]
        statistics = _weighted_sums.total((excess.relu() - excess * levels).mean(1) * 2, weight)
        if self.validate and not math.isfinite(statistics[0]):
            _inputs.check_finite(
                preds=_inputs.zero_masked(preds, weight), target=_inputs.zero_masked(target, weight)
            )
        return statistics

    def _value(self, *statistics: Any) -> Any:
        return self._ratio(*statistics)


def kl_divergence(
    p: Data,
    q: Data,
    log_prob: bool = False,
    reduction: Reduction = "mean",
    *,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`KLDivergence` of one batch."""
    metric = KLDivergence(log_prob, reduction, validate=validate)
    return tensor_of(metric, p=p, q=q, weight=weight)


def jensen_shannon_divergence(
    p: Data,
    q: Data,
    log_prob: bool = False,
    reduction: Reduction = "mean",
    *,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`JensenShannonDivergence` of one batch."""
    metric = JensenShannonDivergence(log_prob, reduction, validate=validate)
    return tensor_of(metric, p=p, q=q, weight=weight)


def continuous_ranked_probability_score(
    preds: Data, target: Data, *, weight: Data | None = None, validate: bool = True
) -> Tensor:
    """`ContinuousRankedProbabilityScore` of one batch."""
    metric = ContinuousRankedProbabilityScore(validate=validate)
    return tensor_of(metric, preds=preds, target=target, weight=weight)
