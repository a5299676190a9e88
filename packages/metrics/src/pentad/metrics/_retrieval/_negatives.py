"""The retrieval metrics that count a query's irrelevant rows: fall-out and AUROC."""

from __future__ import annotations

from typing import Any, Unpack

import numpy as np
from torch import Tensor

from pentad.metrics._core import _inputs
from pentad.metrics._core._catalogue import Options
from pentad.metrics._core._functional import tensor_of
from pentad.metrics._core._inputs import Data
from pentad.metrics._retrieval._queries import Ranking
from pentad.metrics._retrieval._top_k import (
    Aggregation,
    EmptyAction,
    RetrievalMetric,
    one_query_a_row,
)


class RetrievalFallOut(RetrievalMetric):
    """The mean over queries of the share of their irrelevant rows that are within `top_k`.

    `empty_target_action` concerns the queries without an irrelevant row. Ties count as the mean
    over their orders. See `RetrievalNormalizedDCG` for the arguments.

    Examples:
        >>> from pentad.metrics import RetrievalFallOut
        >>> RetrievalFallOut(top_k=2)([0.9, 0.5, 0.1], [1, 0, 0], indexes=[0, 0, 0])
        tensor(0.5000)
    """

    higher_is_better = False
    _sought = "irrelevant"

    def __init__(
        self,
        empty_target_action: EmptyAction = "pos",
        ignore_index: int | None = None,
        top_k: int | None = None,
        *,
        aggregation: Aggregation = "mean",
        **options: Unpack[Options],
    ) -> None:
        super().__init__(
            empty_target_action, ignore_index, top_k, aggregation=aggregation, **options
        )

    def _from_ranking(self, ranking: Ranking, target: Any, weight: Any) -> Any:
        return super()._from_ranking(ranking, 1 - target, weight)

    def _fraction(self, ranking: Ranking, target: Any) -> tuple[Any, Any]:
        return ranking.ties_by_query(self._hits(ranking, target)), ranking.by_query(target)


class RetrievalAUROC(RetrievalMetric):
    """The mean over queries of the `AUROC` of their `top_k` rows; 0 where those have one class.

    A tie that `top_k` cuts counts with the share of it that is shown. `GroupAUC` leaves out the
    groups with one class instead. See `RetrievalNormalizedDCG` for the other arguments.

    Args:
        max_fpr: gives the standardized area up to this false positive rate.

    Examples:
        >>> from pentad.metrics import RetrievalAUROC
        >>> RetrievalAUROC()([0.9, 0.5, 0.1], [1, 0, 1], indexes=[0, 0, 0])
        tensor(0.5000)
    """

    def __init__(
        self,
        empty_target_action: EmptyAction = "neg",
        ignore_index: int | None = None,
        top_k: int | None = None,
        max_fpr: float | None = None,
        *,
        aggregation: Aggregation = "mean",
        **options: Unpack[Options],
    ) -> None:
        super().__init__(
            empty_target_action, ignore_index, top_k, aggregation=aggregation, **options
        )
        self._end = 1.0 if max_fpr is None else _inputs.positive("max_fpr", max_fpr)
        if self._end > 1:
            raise ValueError(f"max_fpr={max_fpr} must be at most 1")

    def _fraction(self, ranking: Ranking, target: Any) -> tuple[Any, Any]:
        hits, misses = self._hits(ranking, target), self._hits(ranking, 1 - target)
        positive, negative = ranking.ties_by_query(hits), ranking.ties_by_query(misses)
        # Each tie is a straight piece of the curve, of which this width lies before `max_fpr`.
        room = self._end * negative[ranking.query[ranking.ties]] - ranking.running(misses) + misses
        width = np.clip(room, 0, misses)
        height = ranking.running(hits) - hits * (1 - width / np.where(misses, 2 * misses, 1))
        area, pairs = ranking.ties_by_query(width * height), positive * negative
        least = self._end**2 / 2  # McClish's correction maps chance to 0.5, and the most to 1.
        above = (pairs + (area - least * pairs) / (self._end - least)) / 2
        return np.where(pairs > 0, above, 0), pairs


def retrieval_fall_out(
    preds: Data,
    target: Data,
    empty_target_action: EmptyAction = "pos",
    ignore_index: int | None = None,
    top_k: int | None = None,
    *,
    aggregation: Aggregation = "mean",
    indexes: Data | None = None,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`RetrievalFallOut` of one batch. Without `indexes`, each row is a query."""
    metric = RetrievalFallOut(
        empty_target_action, ignore_index, top_k, aggregation=aggregation, validate=validate
    )
    indexes = one_query_a_row(preds) if indexes is None else indexes
    return tensor_of(metric, preds=preds, target=target, indexes=indexes, weight=weight)


def retrieval_auroc(
    preds: Data,
    target: Data,
    empty_target_action: EmptyAction = "neg",
    ignore_index: int | None = None,
    top_k: int | None = None,
    max_fpr: float | None = None,
    *,
    aggregation: Aggregation = "mean",
    indexes: Data | None = None,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`RetrievalAUROC` of one batch. Without `indexes`, each row is a query."""
    metric = RetrievalAUROC(
        empty_target_action,
        ignore_index,
        top_k,
        max_fpr,
        aggregation=aggregation,
        validate=validate,
    )
    indexes = one_query_a_row(preds) if indexes is None else indexes
    return tensor_of(metric, preds=preds, target=target, indexes=indexes, weight=weight)
