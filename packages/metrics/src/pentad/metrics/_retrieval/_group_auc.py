"""Group AUC (GAUC): the AUROC within each user or query."""

from __future__ import annotations

from typing import Any, Literal, Unpack

import numpy as np
from torch import Tensor

from pentad.metrics._core import _inputs
from pentad.metrics._core._catalogue import Options
from pentad.metrics._core._functional import tensor_of
from pentad.metrics._core._inputs import Data
from pentad.metrics._core._undefined import undefined
from pentad.metrics._retrieval._queries import QueryMetric, Ranking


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


def group_auc(
    preds: Data,
    target: Data,
    task: Literal["binary"] = "binary",
    *,
    average: Literal["weighted", "macro"] = "weighted",
    ignore_index: int | None = None,
    indexes: Data | None = None,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`GroupAUC` of one batch."""
    metric = GroupAUC(task, average=average, ignore_index=ignore_index, validate=validate)
    return tensor_of(metric, preds=preds, target=target, indexes=indexes, weight=weight)
