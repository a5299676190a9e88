"""Expected and maximum calibration error (ECE, MCE), and the reliability diagram."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Unpack

import numpy as np
import torch
from torch import Tensor

from pentad.metrics._classification import _plots
from pentad.metrics._classification._scores._scoring_rules import ProbabilityMetric
from pentad.metrics._classification._task import Labels, top_class
from pentad.metrics._core import _inputs, _layout, _pytree
from pentad.metrics._core._catalogue import Options, Statistics
from pentad.metrics._core._functional import tensor_of
from pentad.metrics._core._inputs import Batch, Data, Scores
from pentad.metrics._statistics import _weighted_sums
from pentad.metrics._statistics._log_softmax import log_probability

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Reliability(NamedTuple):
    """The mean confidence, the observed frequency and the weight of each bin that is used."""

    confidence: Any
    frequency: Any
    weight: Any


class CalibrationError(ProbabilityMetric):
    """Expected calibration error (ECE): confidence against frequency, in equal bins `(low, high]`.

    A binary task bins the probability of the positive class, and a multiclass task that of the
    best class. See `Precision` for the other arguments.

    Args:
        n_bins: the number of bins.
        norm: the gaps' weighted mean (`"l1"`), their root mean square (`"l2"`), or the `"max"`.

    Examples:
        >>> from pentad.metrics import CalibrationError
        >>> CalibrationError("binary")([0.75, 0.75], [0, 1])
        tensor(0.2500)
    """

    _statistics = "calibration"
    _kinds = ("binary", "multiclass")

    def __init__(
        self,
        task: Literal["binary", "multiclass"],
        num_classes: int | None = None,
        *,
        n_bins: int = 15,
        norm: Literal["l1", "l2", "max"] = "l1",
        ignore_index: int | None = None,
        scores: Scores = "probs",
        labels: Labels = None,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(
            task, num_classes, ignore_index=ignore_index, scores=scores, labels=labels, **options
        )
        self._norm = _inputs.one_of("norm", norm, "l1", "l2", "max")
        self._bins = _inputs.integer("n_bins", n_bins, 1)
        self._edges = torch.from_numpy(np.linspace(0, 1, self._bins + 1)[1:-1])
        self._key += (self._bins,)

    def _follow_torchmetrics(self) -> None:
        """Its bins are `[low, high)` in float32, and a confidence of 1 has one to itself."""
        super()._follow_torchmetrics()
        self._edges = torch.linspace(0, 1, self._bins + 1, dtype=torch.float32, device="cpu")[1:]
        self._bins += 1

    def _check_layout(self, statistics: Statistics) -> None:
        _layout.check(statistics, _layout.Leaf((self._bins,)), _layout.Leaf((2 * self._bins,)))

    def _from_batch(self, batch: Batch, logits: bool) -> Statistics:
        preds, right, weight = batch
        if self._task.kind == "multiclass":
            best = top_class(preds)
            right = (best == right).long()
            if logits:
                confidence = log_probability(preds, best).exp()
            else:
                confidence = preds.gather(1, best[:, None])[:, 0].double()
        else:
            confidence = self._task.probabilities(preds, logits).contiguous()
        edges = self._edges.to(preds.device)
        if self._like_torchmetrics:
            places = torch.bucketize(confidence.float(), edges, right=True)
        else:
            places = torch.bucketize(confidence, edges)
        return (
            _weighted_sums.bincount(
                places, confidence if weight is None else confidence * weight, self._bins
            ),
            _weighted_sums.bincount(places.add(right, alpha=self._bins), weight, 2 * self._bins),
        )

    def _reliability(self, confidence: Any, outcomes: Any) -> Reliability:
        wrong, right = outcomes.reshape(2, -1)
        used = wrong + right > 0
        weight = (wrong + right)[used]
        return Reliability(confidence[used] / weight, right[used] / weight, weight)

    def _value(self, *statistics: Any) -> Any:
        confidence, frequency, weight = self._reliability(*statistics)
        if not len(weight):
            return self._without_samples()
        gaps, shares = np.abs(confidence - frequency), weight / weight.sum()
        if self._norm == "max":
            return gaps.max()
        return gaps @ shares if self._norm == "l1" else math.sqrt(gaps**2 @ shares)

    def plot(self, ax: Axes | None = None) -> _plots.Plot:
        """Draws the reliability diagram; every rank must call it. Returns figure and axes."""
        parts = self._all_ranks_parts()
        total = self._resolved(self.aggregate(*parts)) if parts else ()
        arrays = _pytree.map_leaves(_pytree.to_array, total) or (np.zeros(1), np.zeros(2))
        return _plots.reliability(self.name, *self._reliability(*arrays), ax)


def calibration_error(
    preds: Data,
    target: Data,
    task: Literal["binary", "multiclass"],
    num_classes: int | None = None,
    *,
    n_bins: int = 15,
    norm: Literal["l1", "l2", "max"] = "l1",
    ignore_index: int | None = None,
    scores: Scores = "probs",
    labels: Labels = None,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`CalibrationError` of one batch."""
    metric = CalibrationError(
        task,
        num_classes,
        n_bins=n_bins,
        norm=norm,
        ignore_index=ignore_index,
        scores=scores,
        labels=labels,
        validate=validate,
    )
    return tensor_of(metric, preds=preds, target=target, weight=weight)
