"""Metrics over queries: rows that share an index, in whatever batch and on whatever rank."""

from __future__ import annotations

import abc
from typing import Any, ClassVar, Literal, Unpack

import numpy as np
import torch

from pentad.metrics import _inputs, _samples, _tree
from pentad.metrics._catalogue import Options, Statistics
from pentad.metrics._inputs import Data
from pentad.metrics._samples import SampleMetric
from pentad.metrics._thresholds import run_starts
from pentad.metrics._undefined import undefined


class Ranking:
    """Rows ordered by query and by falling score, in ties: runs of one query and one score.

    Attributes:
        order: the given rows, in that order.
        query, position: each ordered row's query, and its place there from 0.
        rows: the first row of each query.
        ties, sizes: the first row of each tie, and its length.
    """

    def __init__(self, scores: Any, indexes: Any) -> None:
        places = np.empty(len(scores), np.int64)
        places[np.argsort(scores)] = np.arange(len(scores))[::-1]
        self.order = np.argsort(np.unique(indexes, return_inverse=True)[1] * len(scores) + places)
        first = run_starts(indexes[self.order])
        self.rows, self.query = np.flatnonzero(first), np.cumsum(first) - 1
        self.position = np.arange(len(scores)) - self.rows[self.query]
        self.ties = np.flatnonzero(first | run_starts(scores[self.order]))
        self.sizes = np.diff(self.ties, append=len(scores))

    def by_query(self, values: Any) -> Any:
        return np.add.reduceat(values, self.rows)

    def by_tie(self, values: Any) -> Any:
        return np.add.reduceat(values, self.ties)

    def ties_by_query(self, values: Any) -> Any:
        return np.bincount(self.query[self.ties], values)

    def running(self, per_tie: Any) -> Any:
        """For each tie, the sum over its query up to and including it."""
        totals = np.cumsum(per_tie)
        before = (totals - per_tie)[self.position[self.ties] == 0]
        return totals - before[self.query[self.ties]]


class QueryMetric(SampleMetric):
    _graded: ClassVar[bool] = False

    def __init__(self, ignore_index: int | None, **options: Unpack[Options]) -> None:
        if ignore_index is not None:
            ignore_index = _inputs.whole("ignore_index", ignore_index)
        super().__init__((self._statistics(), ignore_index), **options)
        self._ignore_index = ignore_index

    def _statistics(self) -> str:
        return "graded queries" if self._graded else "queries"

    def forward(
        self, preds: Data, target: Data, indexes: Data | None = None, weight: Data | None = None
    ) -> Statistics:
        preds, target = _inputs.pair(preds, target)
        if indexes is None:
            raise ValueError(f"{self.name} needs indexes=, which gives each score's query or group")
        indexes = _inputs.tensor("indexes", indexes, preds)
        _inputs.same_shape("indexes", indexes, target)
        if not target.numel():
            return ()
        if indexes.is_floating_point():
            raise ValueError(f"indexes must hold integers, not {indexes.dtype}")
        weight = _inputs.weights(weight, target.shape, preds, self.validate)
        weight = _inputs.ignoring(weight, target, self._ignore_index)
        preds, target = _inputs.blank(preds, weight), _inputs.blank(target, weight)
        if self.validate:
            _inputs.extremes("preds", preds)
            self._check_target(target)
        columns = (preds, target, indexes, weight)
        statistics = _samples.keep(*(c if c is None else c.reshape(-1) for c in columns))
        if self.validate and weight is not None:
            self._check_weights(*_samples.columns(_tree.map_leaves(_tree.to_array, statistics))[2:])
        return statistics

    def _check_target(self, target: torch.Tensor) -> None:
        if not self._graded:
            _inputs.check_labels("target", target, 2)
            return
        low, high = _inputs.extremes("target", target)
        if low < 0 or high == np.inf:
            raise ValueError(f"target holds {low if low < 0 else high}: gains are finite and >= 0")

    def _check_weights(self, indexes: Any, weight: Any) -> None:
        return

    def _from_samples(self, *arrays: Any) -> Any:
        scores, target, indexes, weight = arrays
        if weight is not None:
            self._check_weights(indexes, weight)
        ranking = Ranking(scores, indexes)
        weight = np.ones(len(scores)) if weight is None else weight[ranking.order]
        return self._from_ranking(ranking, target[ranking.order].astype(np.float64), weight)

    @abc.abstractmethod
    def _from_ranking(self, ranking: Ranking, target: Any, weight: Any) -> Any: ...


class GroupAUC(QueryMetric):
    """The binary `AUROC` within each group, such as a user, averaged over the groups.

    Call it as `metric(preds, target, indexes=groups)`. Groups with one class are left out.

    Args:
        task: only `"binary"`.
        average: `"weighted"` by the groups' total weights, or `"macro"` for equal shares.
        ignore_index: targets with this value are left out.

    Examples:
        >>> from pentad.metrics import GroupAUC
        >>> GroupAUC()([0.1, 0.2, 0.8, 0.9], [0, 1, 0, 1], indexes=[7, 7, 3, 3])
        tensor(1.)
    """

    def __init__(
        self,
        task: Literal["binary"] = "binary",
        *,
        average: Literal["weighted", "macro"] = "weighted",
        ignore_index: int | None = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(ignore_index, **options)
        _inputs.one_of("task", task, "binary")
        self._weighted = _inputs.one_of("average", average, "weighted", "macro") == "weighted"

    def _statistics(self) -> str:
        return "groups"

    def _from_ranking(self, ranking: Ranking, target: Any, weight: Any) -> Any:
        positive, negative = ranking.by_tie(weight * target), ranking.by_tie(weight * (1 - target))
        pairs = ranking.ties_by_query((ranking.running(positive) - positive / 2) * negative)
        positive, negative = ranking.ties_by_query(positive), ranking.ties_by_query(negative)
        both = (positive > 0) & (negative > 0)
        if not both.any():
            return undefined(self.name, "every group holds only one class")
        positive, negative = positive[both], negative[both]
        shares = positive + negative if self._weighted else None
        return np.average(pairs[both] / (positive * negative), weights=shares)
