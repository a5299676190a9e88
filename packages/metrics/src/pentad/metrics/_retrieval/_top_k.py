"""nDCG, MAP, MRR, hit rate, recall and precision at k. Ties never depend on the rows' order."""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import Any, Literal, Unpack

import numpy as np
import torch
from torch import Tensor

from pentad.metrics._core import _inputs
from pentad.metrics._core._catalogue import Options
from pentad.metrics._core._functional import tensor_of
from pentad.metrics._core._inputs import Data
from pentad.metrics._core._undefined import undefined
from pentad.metrics._retrieval._queries import QueryMetric, Ranking

EmptyAction = Literal["neg", "pos", "skip", "error"]
Aggregation = Literal["mean", "median", "min", "max"] | Callable[..., Any]


class RetrievalMetric(QueryMetric):
    """A value for each query, aggregated."""

    _sought = "relevant"

    def __init__(
        self,
        empty_target_action: EmptyAction = "neg",
        ignore_index: int | None = None,
        top_k: int | None = None,
        *,
        aggregation: Aggregation = "mean",
        **options: Unpack[Options],
    ) -> None:
        super().__init__(ignore_index, **options)
        actions = "neg", "pos", "skip", "error"
        self._action = _inputs.one_of("empty_target_action", empty_target_action, *actions)
        self._top_k = np.inf if top_k is None else _inputs.integer("top_k", top_k, 1)
        if not callable(aggregation):
            _inputs.one_of("aggregation", aggregation, "mean", "median", "min", "max")
        self._aggregation = aggregation

    def _check_weights(self, indexes: Any, weight: Any) -> None:
        if not len(weight) or weight.min() == weight.max():
            return
        _, first, query = np.unique(indexes, return_index=True, return_inverse=True)
        differs = weight != weight[first][query]
        if differs.any():
            raise ValueError(
                f"weight differs within query {indexes[differs][0]}: a query counts as a whole, "
                "so its rows share one weight, but for masked ones"
            )

    @abc.abstractmethod
    def _fraction(self, ranking: Ranking, target: Any) -> tuple[Any, Any]:
        """Each query's numerator and denominator."""

    def _from_ranking(self, ranking: Ranking, target: Any, weight: Any) -> Any:
        above, below = self._fraction(ranking, target)
        values, weight = above / np.where(below > 0, below, 1), weight[ranking.rows]
        empty = ranking.by_query(target) == 0
        if self._action == "error" and empty.any():
            raise ValueError(
                f"{empty.sum()} queries have no {self._sought} target, and "
                "empty_target_action='error'"
            )
        if self._action == "skip" and empty.all():
            return undefined(self.name, f"no query has any {self._sought} target")
        values[empty] = self._action == "pos"
        if self._action == "skip":
            values, weight = values[~empty], weight[~empty]
        return self._aggregated(values, weight)

    def _aggregated(self, values: Any, weight: Any) -> Any:
        if callable(self._aggregation):
            if (weight != 1).any():
                raise ValueError("a function as aggregation takes no weight but a mask")
            return self._aggregation(torch.from_numpy(values), dim=None)
        if self._aggregation == "mean":
            return np.average(values, weights=weight)
        share = {"min": 0, "median": 0.5, "max": 1}[self._aggregation]
        return np.quantile(values, share, weights=weight, method="inverted_cdf")

    def _shown(self, ranking: Ranking) -> Any:
        """How many rows of each tie are within the top k."""
        return np.clip(self._top_k - ranking.position[ranking.ties], 0, ranking.sizes)

    def _hits(self, ranking: Ranking, target: Any) -> Any:
        """The relevant rows that each tie is expected to have within the top k."""
        return ranking.by_tie(target) * self._shown(ranking) / ranking.sizes

    def _first_hit(self, ranking: Ranking, target: Any) -> Any:
        """Each row's chance to be its query's first relevant one, and within the top k."""
        relevant = ranking.by_tie(target)
        is_first = (relevant > 0) & (ranking.running(relevant) == relevant)
        tie = np.repeat(np.arange(len(relevant)), ranking.sizes)
        size, hits = ranking.sizes[tie], relevant[tie].astype(np.int64)
        after = size - 1 - (np.arange(len(tie)) - ranking.ties[tie])
        possible = is_first[tie] & (after >= hits - 1) & (ranking.position < self._top_k)
        size, hits, after = size[possible], hits[possible], after[possible]
        # The other hits must all lie after it: C(after, hits - 1) of C(size, hits) arrangements.
        logs = np.append(0.0, np.cumsum(np.log(np.arange(1, ranking.sizes.max() + 1))))
        ways = logs[after] - logs[after - hits + 1] - logs[size] + logs[size - hits]
        chance = np.zeros(len(tie))
        chance[possible] = hits * np.exp(ways)
        return chance


class RetrievalNormalizedDCG(RetrievalMetric):
    """The gains discounted by `1 / log2(rank + 1)`, over those of the best order; mean of queries.

    Call it as `metric(preds, target, indexes=queries)`, all of one shape. Tied scores share their
    gains equally, as in scikit-learn. A row's `weight` is that of its query, or 0 to mask it.

    Args:
        empty_target_action: a query with nothing relevant counts 0 (`"neg"`) or 1 (`"pos"`), is
            left out (`"skip"`), or is an `"error"`.
        ignore_index: targets with this value are left out.
        top_k: only so many best rows of each query count.
        aggregation: of the queries' values: their `"mean"`, lower `"median"`, `"min"` or `"max"`,
            or a function of `(values, dim)`.

    Examples:
        >>> from pentad.metrics import RetrievalNormalizedDCG
        >>> RetrievalNormalizedDCG()([0.9, 0.1], [0, 3], indexes=[5, 5])
        tensor(0.6309)
    """

    _graded = True

    def _fraction(self, ranking: Ranking, target: Any) -> tuple[Any, Any]:
        discounts = 1 / np.log2(np.arange(ranking.position.max() + 1) + 2)
        discount = discounts[ranking.position] * (ranking.position < self._top_k)
        gained = ranking.by_tie(target) / ranking.sizes * ranking.by_tie(discount)
        best = target[np.lexsort((-target, ranking.query))]
        return ranking.ties_by_query(gained), ranking.by_query(best * discount)


class RetrievalMAP(RetrievalMetric):
    """The mean over queries of `AveragePrecision`, among the relevant rows within `top_k`.

    Targets are 0 or 1. See `RetrievalNormalizedDCG` for the call and the arguments.

    Examples:
        >>> from pentad.metrics import RetrievalMAP
        >>> RetrievalMAP()([0.9, 0.5, 0.1], [1, 0, 1], indexes=[0, 0, 0])
        tensor(0.8333)
    """

    def _fraction(self, ranking: Ranking, target: Any) -> tuple[Any, Any]:
        hits = self._hits(ranking, target)
        precision = ranking.running(hits) / (ranking.position[ranking.ties] + self._shown(ranking))
        return ranking.ties_by_query(hits * precision), ranking.ties_by_query(hits)


class RetrievalMRR(RetrievalMetric):
    """The mean over queries of one over the rank of the first relevant row.

    Ties count as the mean over their orders. See `RetrievalNormalizedDCG` for the arguments.

    Examples:
        >>> from pentad.metrics import RetrievalMRR
        >>> RetrievalMRR()([0.5, 0.5], [0, 1], indexes=[0, 0])
        tensor(0.7500)
    """

    def _fraction(self, ranking: Ranking, target: Any) -> tuple[Any, Any]:
        return ranking.by_query(self._first_hit(ranking, target) / (ranking.position + 1)), 1


class RetrievalHitRate(RetrievalMetric):
    """The share of queries with a relevant row within `top_k`.

    Ties count as the mean over their orders. See `RetrievalNormalizedDCG` for the arguments.

    Examples:
        >>> from pentad.metrics import RetrievalHitRate
        >>> RetrievalHitRate(top_k=1)([0.9, 0.1, 0.9, 0.1], [1, 0, 0, 1], indexes=[0, 0, 1, 1])
        tensor(0.5000)
    """

    def _fraction(self, ranking: Ranking, target: Any) -> tuple[Any, Any]:
        return np.minimum(ranking.by_query(self._first_hit(ranking, target)), 1), 1


class RetrievalRecall(RetrievalMetric):
    """The mean over queries of the share of their relevant rows that are within `top_k`.

    Ties count as the mean over their orders. See `RetrievalNormalizedDCG` for the arguments.

    Examples:
        >>> from pentad.metrics import RetrievalRecall
        >>> RetrievalRecall(top_k=2)([0.9, 0.5, 0.1], [1, 0, 1], indexes=[0, 0, 0])
        tensor(0.5000)
    """

    def _fraction(self, ranking: Ranking, target: Any) -> tuple[Any, Any]:
        return ranking.ties_by_query(self._hits(ranking, target)), ranking.by_query(target)


class RetrievalPrecision(RetrievalMetric):
    """The mean over queries of the relevant rows within `top_k`, over `top_k`.

    Ties count as the mean over their orders. See `RetrievalNormalizedDCG` for the other arguments.

    Args:
        adaptive_k: a query with fewer than `top_k` rows divides by its own number of rows.

    Examples:
        >>> from pentad.metrics import RetrievalPrecision
        >>> RetrievalPrecision(top_k=2)([0.9, 0.5, 0.1], [1, 0, 1], indexes=[0, 0, 0])
        tensor(0.5000)
    """

    def __init__(
        self,
        empty_target_action: EmptyAction = "neg",
        ignore_index: int | None = None,
        top_k: int | None = None,
        adaptive_k: bool = False,
        *,
        aggregation: Aggregation = "mean",
        **options: Unpack[Options],
    ) -> None:
        super().__init__(
            empty_target_action, ignore_index, top_k, aggregation=aggregation, **options
        )
        self._adaptive = adaptive_k or top_k is None

    def _fraction(self, ranking: Ranking, target: Any) -> tuple[Any, Any]:
        shown = ranking.ties_by_query(self._shown(ranking)) if self._adaptive else self._top_k
        return ranking.ties_by_query(self._hits(ranking, target)), shown


class RetrievalRPrecision(RetrievalMetric):
    """The mean over queries of the precision at R, the query's number of relevant rows.

    Ties count as the mean over their orders. See `RetrievalNormalizedDCG` for the arguments.

    Examples:
        >>> from pentad.metrics import RetrievalRPrecision
        >>> RetrievalRPrecision()([0.9, 0.5, 0.1], [1, 0, 1], indexes=[0, 0, 0])
        tensor(0.5000)
    """

    def __init__(
        self,
        empty_target_action: EmptyAction = "neg",
        ignore_index: int | None = None,
        *,
        aggregation: Aggregation = "mean",
        **options: Unpack[Options],
    ) -> None:
        super().__init__(empty_target_action, ignore_index, aggregation=aggregation, **options)

    def _fraction(self, ranking: Ranking, target: Any) -> tuple[Any, Any]:
        relevant, ties = ranking.by_query(target), ranking.ties
        shown = np.clip(relevant[ranking.query[ties]] - ranking.position[ties], 0, ranking.sizes)
        return ranking.ties_by_query(ranking.by_tie(target) * shown / ranking.sizes), relevant


def one_query_a_row(preds: Data) -> Tensor:
    shape = _inputs.tensor("preds", preds).shape
    rows = shape[:-1]
    return torch.arange(rows.numel()).reshape(*rows, *[1] * min(1, len(shape))).expand(shape)


def retrieval_normalized_dcg(
    preds: Data,
    target: Data,
    empty_target_action: EmptyAction = "neg",
    ignore_index: int | None = None,
    top_k: int | None = None,
    *,
    aggregation: Aggregation = "mean",
    indexes: Data | None = None,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`RetrievalNormalizedDCG` of one batch. Without `indexes`, each row is a query."""
    metric = RetrievalNormalizedDCG(
        empty_target_action, ignore_index, top_k, aggregation=aggregation, validate=validate
    )
    indexes = one_query_a_row(preds) if indexes is None else indexes
    return tensor_of(metric, preds=preds, target=target, indexes=indexes, weight=weight)


def retrieval_map(
    preds: Data,
    target: Data,
    empty_target_action: EmptyAction = "neg",
    ignore_index: int | None = None,
    top_k: int | None = None,
    *,
    aggregation: Aggregation = "mean",
    indexes: Data | None = None,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`RetrievalMAP` of one batch. Without `indexes`, each row is a query."""
    metric = RetrievalMAP(
        empty_target_action, ignore_index, top_k, aggregation=aggregation, validate=validate
    )
    indexes = one_query_a_row(preds) if indexes is None else indexes
    return tensor_of(metric, preds=preds, target=target, indexes=indexes, weight=weight)


def retrieval_mrr(
    preds: Data,
    target: Data,
    empty_target_action: EmptyAction = "neg",
    ignore_index: int | None = None,
    top_k: int | None = None,
    *,
    aggregation: Aggregation = "mean",
    indexes: Data | None = None,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`RetrievalMRR` of one batch. Without `indexes`, each row is a query."""
    metric = RetrievalMRR(
        empty_target_action, ignore_index, top_k, aggregation=aggregation, validate=validate
    )
    indexes = one_query_a_row(preds) if indexes is None else indexes
    return tensor_of(metric, preds=preds, target=target, indexes=indexes, weight=weight)


def retrieval_hit_rate(
    preds: Data,
    target: Data,
    empty_target_action: EmptyAction = "neg",
    ignore_index: int | None = None,
    top_k: int | None = None,
    *,
    aggregation: Aggregation = "mean",
    indexes: Data | None = None,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`RetrievalHitRate` of one batch. Without `indexes`, each row is a query."""
    metric = RetrievalHitRate(
        empty_target_action, ignore_index, top_k, aggregation=aggregation, validate=validate
    )
    indexes = one_query_a_row(preds) if indexes is None else indexes
    return tensor_of(metric, preds=preds, target=target, indexes=indexes, weight=weight)


def retrieval_recall(
    preds: Data,
    target: Data,
    empty_target_action: EmptyAction = "neg",
    ignore_index: int | None = None,
    top_k: int | None = None,
    *,
    aggregation: Aggregation = "mean",
    indexes: Data | None = None,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`RetrievalRecall` of one batch. Without `indexes`, each row is a query."""
    metric = RetrievalRecall(
        empty_target_action, ignore_index, top_k, aggregation=aggregation, validate=validate
    )
    indexes = one_query_a_row(preds) if indexes is None else indexes
    return tensor_of(metric, preds=preds, target=target, indexes=indexes, weight=weight)


def retrieval_precision(
    preds: Data,
    target: Data,
    empty_target_action: EmptyAction = "neg",
    ignore_index: int | None = None,
    top_k: int | None = None,
    adaptive_k: bool = False,
    *,
    aggregation: Aggregation = "mean",
    indexes: Data | None = None,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`RetrievalPrecision` of one batch. Without `indexes`, each row is a query."""
    metric = RetrievalPrecision(
        empty_target_action,
        ignore_index,
        top_k,
        adaptive_k,
        aggregation=aggregation,
        validate=validate,
    )
    indexes = one_query_a_row(preds) if indexes is None else indexes
    return tensor_of(metric, preds=preds, target=target, indexes=indexes, weight=weight)


def retrieval_r_precision(
    preds: Data,
    target: Data,
    empty_target_action: EmptyAction = "neg",
    ignore_index: int | None = None,
    *,
    aggregation: Aggregation = "mean",
    indexes: Data | None = None,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`RetrievalRPrecision` of one batch. Without `indexes`, each row is a query."""
    metric = RetrievalRPrecision(
        empty_target_action, ignore_index, aggregation=aggregation, validate=validate
    )
    indexes = one_query_a_row(preds) if indexes is None else indexes
    return tensor_of(metric, preds=preds, target=target, indexes=indexes, weight=weight)
