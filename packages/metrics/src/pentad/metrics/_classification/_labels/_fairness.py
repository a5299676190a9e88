"""Group fairness of a binary classifier: its rates in each group, and their ratios."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any, Literal, Unpack

import numpy as np
import torch
from torch import Tensor

from pentad.metrics._classification._labels._decision import DecisionRule
from pentad.metrics._classification._task import Task
from pentad.metrics._classification._task_metric import TaskMetric
from pentad.metrics._core import _inputs, _layout
from pentad.metrics._core._catalogue import Options, Statistics
from pentad.metrics._core._functional import value_of
from pentad.metrics._core._inputs import Batch, Data, Scores
from pentad.metrics._core._undefined import undefined
from pentad.metrics._statistics._weighted_sums import bincount

FairnessTask = Literal["demographic_parity", "equal_opportunity", "all"]


class BinaryGroupStatRates(TaskMetric):
    """`{"group_0": [tp, fp, tn, fn], ...}`, as shares of each group's samples.

    Call it as `metric(preds, target, groups)`, with a group from 0 to `num_groups - 1` for each
    row. See `Precision` for the other arguments.

    Examples:
        >>> from pentad.metrics import BinaryGroupStatRates
        >>> BinaryGroupStatRates(2)([1, 1, 0], [1, 0, 0], [0, 0, 1])["group_0"]
        tensor([0.5000, 0.5000, 0.0000, 0.0000])
    """

    def __init__(
        self,
        num_groups: int,
        threshold: float = 0.5,
        ignore_index: int | None = None,
        *,
        scores: Scores = "probs",
        **options: Unpack[Options],
    ) -> None:
        decision = DecisionRule(Task.of("binary", None, None, ignore_index, scores), threshold)
        size = _inputs.integer("num_groups", num_groups, 1)
        super().__init__(("counts by group", *decision.key, size), decision.task, **options)
        self._decision, self._groups = decision, size

    def _needs_scale(self) -> bool:
        return True

    def forward(
        self, preds: Data, target: Data, groups: Data, weight: Data | None = None
    ) -> Statistics:
        rows = self._task.rows(preds, target, weight, self.validate, labels=True)
        if rows is None:
            return ()
        group = _inputs.tensor("groups", groups, rows.batch.target).reshape(-1)
        if len(group) != len(rows.batch.target):
            if group.shape != rows.shape[:1]:
                raise ValueError(
                    f"groups has {len(group)} entries for a target of shape {tuple(rows.shape)}"
                )
            group = group.repeat_interleave(math.prod(rows.shape[1:]))
        group = _inputs.zero_masked(group, rows.batch.weight)
        if self.validate:
            _inputs.check_labels("groups", group, self._groups)

        def count(batch: Batch, logits: bool) -> Statistics:
            given, true, shares = self._decision.labels(batch, logits, self.validate)
            return (bincount(4 * group.long() + 2 * true + given, shares, 4 * self._groups),)

        return self._by_scale(rows.batch, count)

    def _check_layout(self, statistics: Statistics) -> None:
        _layout.check(statistics, _layout.Leaf((4 * self._groups,)))

    def _value(self, *statistics: Any) -> Any:
        return self._from_table(statistics[0].reshape(-1, 4)[:, [3, 1, 0, 2]])

    def _from_table(self, table: Any) -> Any:
        rates = self._ratio(table, table.sum(1, keepdims=True))
        return {f"group_{group}": row for group, row in enumerate(rates)}

    def _without_samples(self) -> Any:
        return self._value(np.zeros(4 * self._groups))


class BinaryFairness(BinaryGroupStatRates):
    """The least rate of any group over the greatest, as a dict: 1 is parity.

    A group without samples for a rate is left out. See `BinaryGroupStatRates` for the call.

    Args:
        task: `"demographic_parity"` compares the rates of positive predictions, and takes None as
            the target. `"equal_opportunity"` compares the true positive rates. Or `"all"`.

    Examples:
        >>> from pentad.metrics import BinaryFairness
        >>> BinaryFairness(2)([1, 0, 1, 1], [1, 0, 1, 0], [0, 0, 1, 1])
        {'demographic_parity': tensor(0.5000), 'equal_opportunity': tensor(1.)}
    """

    higher_is_better = True

    def __init__(
        self,
        num_groups: int,
        task: FairnessTask = "all",
        threshold: float = 0.5,
        ignore_index: int | None = None,
        *,
        scores: Scores = "probs",
        **options: Unpack[Options],
    ) -> None:
        super().__init__(num_groups, threshold, ignore_index, scores=scores, **options)
        self._criterion = _inputs.one_of(
            "task", task, "demographic_parity", "equal_opportunity", "all"
        )

    def forward(
        self, preds: Data, target: Data | None, groups: Data, weight: Data | None = None
    ) -> Statistics:
        if self._criterion == "demographic_parity" and (target is None or self._like_torchmetrics):
            target = torch.zeros_like(_inputs.tensor("preds", preds))
        if target is None:
            raise ValueError(f"task={self._criterion!r} needs a target")
        return super().forward(preds, target, groups, weight)

    @property
    def statistics_key(self) -> Hashable | None:
        key = super().statistics_key
        return key and (key, self._criterion == "demographic_parity")

    def _from_table(self, table: Any) -> Any:
        tp, fp, _, fn = table.T
        criteria = {
            "demographic_parity": ("DP", tp + fp, table.sum(1)),
            "equal_opportunity": ("EO", tp, tp + fn),
        }
        found = {}
        for name, (short, above, below) in criteria.items():
            if self._criterion not in (name, "all"):
                continue
            rates = above / np.where(below > 0, below, 1)
            if self._like_torchmetrics:
                found[f"{short}_{rates.argmin()}_{rates.argmax()}"] = rates.min() / (
                    rates.max() or 1
                )
            elif rates.any():
                found[name] = rates[below > 0].min() / rates.max()
            else:
                found[name] = undefined(
                    self.name, "there are no samples with a positive prediction"
                )
        return found


def binary_group_stat_rates(
    preds: Data,
    target: Data,
    groups: Data,
    num_groups: int,
    threshold: float = 0.5,
    ignore_index: int | None = None,
    *,
    scores: Scores = "probs",
    weight: Data | None = None,
    validate: bool = True,
) -> dict[str, Tensor]:
    """`BinaryGroupStatRates` of one batch."""
    metric = BinaryGroupStatRates(
        num_groups, threshold, ignore_index, scores=scores, validate=validate
    )
    value: dict[str, Tensor] = value_of(
        metric, preds=preds, target=target, groups=groups, weight=weight
    )
    return value


def binary_fairness(
    preds: Data,
    target: Data | None,
    groups: Data,
    num_groups: int,
    task: FairnessTask = "all",
    threshold: float = 0.5,
    ignore_index: int | None = None,
    *,
    scores: Scores = "probs",
    weight: Data | None = None,
    validate: bool = True,
) -> dict[str, Tensor]:
    """`BinaryFairness` of one batch."""
    metric = BinaryFairness(
        num_groups, task, threshold, ignore_index, scores=scores, validate=validate
    )
    value: dict[str, Tensor] = value_of(
        metric, preds=preds, target=target, groups=groups, weight=weight
    )
    return value
