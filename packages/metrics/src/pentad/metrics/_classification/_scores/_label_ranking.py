"""How well each sample's scores rank its labels. Ties count against it, as in scikit-learn."""

from __future__ import annotations

import abc
from typing import Any, ClassVar, NamedTuple, Unpack

import torch
from torch import Tensor

from pentad.metrics._classification._task import Task
from pentad.metrics._core import _inputs
from pentad.metrics._core._catalogue import CatalogueMetric, Options, Statistics
from pentad.metrics._core._functional import tensor_of
from pentad.metrics._core._inputs import Data
from pentad.metrics._statistics import _weighted_sums
from pentad.metrics._statistics._weighted_sums import sample_weights


class _Ranks(NamedTuple):
    """`[n, L]` each, from the best score down."""

    relevant: Tensor
    #: The labels with at least this one's score, and the relevant ones among them.
    rank: Tensor
    hits: Tensor


def _ranks(preds: Tensor, target: Tensor, weight: Tensor | None) -> _Ranks:
    falling, order = preds.double().neg().contiguous().sort(1)
    ends = torch.searchsorted(falling, falling, right=True) - 1
    relevant = target.gather(1, order).double()
    counted = (
        torch.ones_like(relevant) if weight is None else (weight != 0).gather(1, order).double()
    )
    return _Ranks(relevant, *(x.cumsum(1).gather(1, ends) for x in (counted, relevant)))


class _LabelRanking(CatalogueMetric):
    higher_is_better = False
    _statistics: ClassVar[str]

    def __init__(
        self, num_labels: int, *, ignore_index: int | None = None, **options: Unpack[Options]
    ) -> None:
        form = Task.of("multilabel", None, num_labels, ignore_index, "probs")
        super().__init__((self._statistics, *form.key), **options)
        self._task = form

    @abc.abstractmethod
    def _of_rows(self, preds: Tensor, target: Tensor, weight: Tensor | None) -> Tensor: ...

    def forward(self, preds: Data, target: Data, weight: Data | None = None) -> Statistics:
        rows = self._task.rows(preds, target, weight, self.validate)
        if rows is None:
            return ()
        preds, target, weight = rows.batch
        if self.validate:
            _inputs.min_max("preds", preds)
        values = self._of_rows(preds, target, weight)
        return _weighted_sums.total(
            values, None if weight is None else sample_weights(weight, self.validate)
        )

    def _value(self, *statistics: Any) -> Any:
        return self._ratio(*statistics)


class MultilabelCoverageError(_LabelRanking):
    """The mean rank of each sample's worst-ranked relevant label, for `[N, L]` scores.

    Examples:
        >>> from pentad.metrics import MultilabelCoverageError
        >>> MultilabelCoverageError(3)([[0.9, 0.5, 0.1]], [[0, 1, 0]])
        tensor(2.)
    """

    _statistics = "coverage"

    def _of_rows(self, preds: Tensor, target: Tensor, weight: Tensor | None) -> Tensor:
        scores, is_relevant = preds.double(), target != 0
        covered = scores >= scores.where(is_relevant, torch.inf).amin(1, keepdim=True)
        covered = covered if weight is None else covered & (weight != 0)
        return covered.sum(1, dtype=torch.float64) * is_relevant.any(1)


class MultilabelRankingAveragePrecision(_LabelRanking):
    """LRAP: the mean over samples of the precision at each relevant label; 1 if there is none.

    Examples:
        >>> from pentad.metrics import MultilabelRankingAveragePrecision
        >>> MultilabelRankingAveragePrecision(3)([[0.9, 0.5, 0.1]], [[0, 1, 0]])
        tensor(0.5000)
    """

    higher_is_better = True
    _statistics = "label ranking precision"

    def _of_rows(self, preds: Tensor, target: Tensor, weight: Tensor | None) -> Tensor:
        ranks = _ranks(preds, target, weight)
        precision = (ranks.relevant * ranks.hits / ranks.rank.clamp_min(1)).sum(1)
        return (precision / ranks.hits[:, -1]).nan_to_num(1)


class MultilabelRankingLoss(_LabelRanking):
    """The mean share of the pairs of a relevant and another label that are in the wrong order.

    Examples:
        >>> from pentad.metrics import MultilabelRankingLoss
        >>> MultilabelRankingLoss(3)([[0.9, 0.5, 0.1]], [[0, 1, 0]])
        tensor(0.5000)
    """

    _statistics = "label ranking loss"

    def _of_rows(self, preds: Tensor, target: Tensor, weight: Tensor | None) -> Tensor:
        ranks = _ranks(preds, target, weight)
        false = ranks.rank - ranks.hits
        return (false * ranks.relevant).sum(1) / (false[:, -1] * ranks.hits[:, -1]).clamp_min(1)


def multilabel_coverage_error(
    preds: Data,
    target: Data,
    num_labels: int,
    *,
    ignore_index: int | None = None,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`MultilabelCoverageError` of one batch."""
    metric = MultilabelCoverageError(num_labels, ignore_index=ignore_index, validate=validate)
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def multilabel_ranking_average_precision(
    preds: Data,
    target: Data,
    num_labels: int,
    *,
    ignore_index: int | None = None,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`MultilabelRankingAveragePrecision` of one batch."""
    metric = MultilabelRankingAveragePrecision(
        num_labels, ignore_index=ignore_index, validate=validate
    )
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def multilabel_ranking_loss(
    preds: Data,
    target: Data,
    num_labels: int,
    *,
    ignore_index: int | None = None,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`MultilabelRankingLoss` of one batch."""
    metric = MultilabelRankingLoss(num_labels, ignore_index=ignore_index, validate=validate)
    return tensor_of(metric, preds=preds, target=target, weight=weight)
