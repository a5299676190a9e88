"""Metrics over queries: rows that share an index, in whatever batch and on whatever rank."""

from __future__ import annotations

import abc
from typing import Any, ClassVar, Unpack

import numpy as np
import torch

from pentad.metrics._core import _inputs, _layout, _pytree
from pentad.metrics._core._catalogue import Options, Statistics
from pentad.metrics._core._inputs import Data
from pentad.metrics._statistics import _samples
from pentad.metrics._statistics._samples import SampleMetric
from pentad.metrics._statistics._sorting import run_starts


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
    higher_is_better = True
    _graded: ClassVar[bool] = False

    def __init__(self, ignore_index: int | None, **options: Unpack[Options]) -> None:
        if ignore_index is not None:
            ignore_index = _inputs.integer("ignore_index", ignore_index)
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
        may_be_missing = self.validate and not isinstance(indexes, torch.Tensor)
        indexes = _inputs.squeezed(_inputs.identifiers("indexes", indexes, preds), target.shape)
        preds, target = (_inputs.squeezed(x, indexes.shape) for x in (preds, target))
        _inputs.same_shape("indexes", indexes, target)
        if not target.numel():
            return ()
        if indexes.is_floating_point():
            raise ValueError(f"indexes must hold integers or strings, not {indexes.dtype}")
        weight = _inputs.weights(weight, target.shape, preds, self.validate)
        weight = _inputs.ignoring(weight, target, self._ignore_index)
        preds, target = _inputs.zero_masked(preds, weight), _inputs.zero_masked(target, weight)
        if self.validate:
            _inputs.min_max("preds", preds)
            self._check_target(target)
        if may_be_missing and _inputs.zero_masked(indexes, weight).min() == _inputs.MISSING:
            _inputs.refuse_missing("indexes")
        columns = (preds, target, indexes, weight)
        statistics = _samples.keep(*(c if c is None else c.reshape(-1) for c in columns))
        if self.validate and weight is not None:
            self._check_weights(
                *_samples.columns(_pytree.map_leaves(_pytree.to_array, statistics))[2:]
            )
        return statistics

    def _check_layout(self, statistics: Statistics) -> None:
        target = _layout.Leaf() if self._graded else _layout.Leaf(high=1)
        _layout.check_samples(statistics, _layout.real(), target, _layout.real())

    def _check_target(self, target: torch.Tensor) -> None:
        if not self._graded:
            _inputs.check_labels("target", target, 2)
            return
        low, high = _inputs.min_max("target", target)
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
