"""The confusion matrix."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np
from torch import Tensor

from pentad.metrics._classification import _plots
from pentad.metrics._classification._labels._confusion_counts import (
    chosen_cells,
    confusion,
)
from pentad.metrics._classification._labels._decision import (
    DecisionRule,
    LabelMetric,
)
from pentad.metrics._classification._task import InputFormat, Labels, Task, TaskName
from pentad.metrics._core import _inputs, _layout
from pentad.metrics._core._catalogue import Options, Statistics
from pentad.metrics._core._functional import tensor_of
from pentad.metrics._core._inputs import Batch, Data, Scores

if TYPE_CHECKING:
    from collections.abc import Sequence

    from matplotlib.axes import Axes


class ConfusionMatrix(LabelMetric):
    """The weight of each true class (rows) and predicted class (columns).

    `[C, C]`; for a multilabel task, `[L, 2, 2]`. It is int64 unless it is normalized or a weight
    is floating. The other arguments are those of `Precision`.

    Args:
        normalize: divides by the sum of each row (`"true"`), column (`"pred"`) or of `"all"`.

    Examples:
        >>> from pentad.metrics import ConfusionMatrix
        >>> ConfusionMatrix("binary")([0, 1, 1], [0, 0, 1]).tolist()
        [[1, 1], [0, 1]]
    """

    def __init__(
        self,
        task: TaskName,
        num_classes: int | None = None,
        num_labels: int | None = None,
        *,
        normalize: Literal["true", "pred", "all", "none"] | None = None,
        threshold: float = 0.5,
        ignore_index: int | None = None,
        scores: Scores = "probs",
        labels: Labels = None,
        input_format: InputFormat = None,
        **options: Unpack[Options],
    ) -> None:
        form = Task.of(task, num_classes, num_labels, ignore_index, scores)
        form = form.with_labels(labels, selects=True).with_format(input_format)
        statistics, size = "confusion" if task == "multiclass" else "counts", form.size
        super().__init__(statistics, DecisionRule(form, threshold), **options)
        self._shape = (size, 2, 2) if task == "multilabel" else (size, size)
        _inputs.one_of("normalize", normalize, "true", "pred", "all", "none", None)
        self._axis = {"true": (-1,), "pred": (-2,), "all": (-2, -1)}.get(normalize or "none")

    def _count(self, batch: Batch, samples: int) -> Statistics:
        return confusion(self._task, batch)

    def _check_counts(self, statistics: Statistics) -> None:
        _layout.check(statistics, _layout.Leaf((math.prod(self._shape),)))

    def _value(self, table: Any) -> Any:
        table = chosen_cells(self._task, table.reshape(self._shape))
        if self._axis is None:
            return table
        sums = table.sum(self._axis, keepdims=True)
        return table / np.where(sums > 0, sums, 1)

    def _without_samples(self) -> Any:
        return self._value(np.zeros(self._shape, np.int64))

    def plot(self, ax: Axes | None = None, labels: Sequence[str] | None = None) -> _plots.Plot:
        """Draws `value()`, so every rank must call it. Returns the figure and the axes."""
        if labels is None and self._task.chosen is not None:
            labels = [str(name) for name in self._task.names or self._task.chosen]
        return _plots.matrix(self.name, self.value().cpu().numpy(), ax, labels)


def confusion_matrix(
    preds: Data,
    target: Data,
    task: TaskName,
    num_classes: int | None = None,
    num_labels: int | None = None,
    *,
    normalize: Literal["true", "pred", "all", "none"] | None = None,
    threshold: float = 0.5,
    ignore_index: int | None = None,
    scores: Scores = "probs",
    labels: Labels = None,
    input_format: InputFormat = None,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`ConfusionMatrix` of one batch."""
    metric = ConfusionMatrix(
        task,
        num_classes,
        num_labels,
        normalize=normalize,
        threshold=threshold,
        ignore_index=ignore_index,
        scores=scores,
        labels=labels,
        input_format=input_format,
        validate=validate,
    )
    return tensor_of(metric, preds=preds, target=target, weight=weight)
