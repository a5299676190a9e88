"""Metrics of predicted probabilities."""

from __future__ import annotations

import abc
import math
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Unpack

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pentad.metrics import _chunks, _inputs, _plots, _sums, _tree
from pentad.metrics._catalogue import CatalogueMetric, Options, Statistics
from pentad.metrics._inputs import Data
from pentad.metrics._task import Batch, Scores, Task, TaskName, top_class
from pentad.metrics._undefined import undefined

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# scikit-learn's floor for float64, used for every dtype so that the dtype changes nothing.
_FLOOR = 2.0**-52
_LOG2_E, _ORDINARY, _FEW = math.log2(math.e), 100, 1 << 14


def log_probability(logits: Tensor, target: Tensor) -> Tensor:
    """The float64 log-softmax of `[n, C]` logits at each row's target, a few rows at a time."""
    if logits.is_cpu and logits.numel() > _FEW:
        # Logits of an ordinary size need no shift by the row's maximum, which saves two passes.
        sums = [rows.mul_(_LOG2_E).exp2_().sum(1) for (rows,) in _chunks.in_double(logits)]
        partition = torch.cat(sums).log_()
        if partition.abs().max() < _ORDINARY:
            return logits.gather(1, target[:, None])[:, 0].double().sub_(partition).clamp_max_(0)
    logs, start = [], 0
    for (rows,) in _chunks.in_double(logits):
        logs.append(rows.log_softmax(1).gather(1, target[start : start + len(rows), None]))
        start += len(rows)
    return torch.cat(logs)[:, 0]


def check_softmax(result: Tensor) -> None:
    if bool(result.isnan().any()):
        raise ValueError(
            "preds has a row with no softmax, since it holds NaN, +inf or only -inf: "
            "mend it, or give it a weight of 0"
        )


class _ProbabilityMetric(CatalogueMetric):
    _statistics: ClassVar[str]
    _kinds: ClassVar[tuple[str, ...]] = ("binary", "multiclass", "multilabel")

    def __init__(
        self,
        task: TaskName,
        num_classes: int | None = None,
        num_labels: int | None = None,
        *,
        ignore_index: int | None = None,
        scores: Scores = "probs",
        **options: Unpack[Options],
    ) -> None:
        form = Task.of(task, num_classes, num_labels, ignore_index, scores, self._kinds)
        super().__init__((self._statistics, *form.key, form.scale), **options)
        self._task = form

    def forward(self, preds: Data, target: Data, weight: Data | None = None) -> Statistics:
        batch = self._task.rows(preds, target, weight, self.validate)
        if batch is None:
            return ()
        if self.validate:
            self._task.check_scores(batch.preds)
        statistics = self._from_batch(batch)
        if self.validate and self._task.logits:
            check_softmax(statistics[0])
        return statistics

    @abc.abstractmethod
    def _from_batch(self, batch: Batch) -> Statistics: ...

    def _probabilities(self, preds: Tensor) -> Tensor:
        preds = preds.double()
        if not self._task.logits:
            return preds
        return preds.softmax(1) if self._task.kind == "multiclass" else preds.sigmoid()

    def _value(self, *statistics: Any) -> Any:
        return self._ratio(*statistics)


class LogLoss(_ProbabilityMetric):
    """The mean of `-ln p`, for `p` the probability given to the target.

    Probabilities are kept within 2^-52 of 0 and 1; logits are taken exactly. A multilabel task
    counts each label as one binary answer. See `Precision` for the arguments.

    Examples:
        >>> from pentad.metrics import LogLoss
        >>> LogLoss("binary", scores="logits")([0.0, 0.0], [0, 1])
        tensor(0.6931)
    """

    _statistics = "log loss"

    def _from_batch(self, batch: Batch) -> Statistics:
        preds, target, weight = batch
        multiclass = self._task.kind == "multiclass"
        if self._task.logits and multiclass:
            logs = log_probability(preds, target)
        elif self._task.logits:
            logs = F.logsigmoid(preds.double() * (2 * target - 1))
        else:
            own = preds.gather(1, target[:, None])[:, 0].double() if multiclass else preds.double()
            own = own if multiclass else torch.where(target == 1, own, 1 - own)
            logs = own.clamp(_FLOOR, 1 - _FLOOR).log()
        return _sums.total(-logs, weight)


class NormalizedEntropy(LogLoss):
    """`LogLoss` over that of always predicting the targets' own class shares. Below 1 is better.

    The task is binary or multiclass. See `Precision` for the arguments.

    Examples:
        >>> from pentad.metrics import NormalizedEntropy
        >>> NormalizedEntropy("binary")([0.25, 0.25, 0.25, 0.25], [0, 0, 0, 1])
        tensor(1.)
    """

    _statistics = "normalized entropy"
    _kinds = ("binary", "multiclass")

    def _from_batch(self, batch: Batch) -> Statistics:
        loss, _ = super()._from_batch(batch)
        return loss, _sums.count(batch.target, batch.weight, self._task.size)

    def _value(self, *statistics: Any) -> Any:
        loss, classes = statistics
        classes = classes[classes > 0]
        if len(classes) == 1:
            return undefined(self.name, "the targets hold only one class")
        return self._ratio(loss, classes @ np.log(classes.sum() / classes))


class BrierScore(_ProbabilityMetric):
    """The mean squared distance between the probabilities and the one-hot target.

    As in scikit-learn, it lies in [0, 1] for two classes, and in [0, 2] for more. A multilabel
    task counts each label as one binary answer. See `Precision` for the arguments.

    Examples:
        >>> from pentad.metrics import BrierScore
        >>> BrierScore("binary")([0.5, 1.0], [0, 1])
        tensor(0.1250)
    """

    _statistics = "brier"

    def _from_batch(self, batch: Batch) -> Statistics:
        probabilities, target = self._probabilities(batch.preds), batch.target
        if self._task.kind != "multiclass":
            return _sums.total((probabilities - target).square(), batch.weight)
        target = target[:, None]
        errors = probabilities.scatter(1, target, probabilities.gather(1, target) - 1)
        squares = errors.square_().sum(1)
        return _sums.total(squares / 2 if self._task.size == 2 else squares, batch.weight)


class CalibrationError(_ProbabilityMetric):
    """The gap between confidence and frequency, over equally wide bins `(low, high]`.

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
        **options: Unpack[Options],
    ) -> None:
        super().__init__(task, num_classes, ignore_index=ignore_index, scores=scores, **options)
        self._norm = _inputs.one_of("norm", norm, "l1", "l2", "max")
        self._bins = _inputs.whole("n_bins", n_bins, 1)
        self._edges = torch.from_numpy(np.linspace(0, 1, self._bins + 1)[1:-1])
        self._key += (self._bins,)

    def _from_batch(self, batch: Batch) -> Statistics:
        preds, right, weight = batch
        if self._task.kind == "multiclass":
            best = top_class(preds)
            right = (best == right).long()
            if self._task.logits:
                confidence = log_probability(preds, best).exp()
            else:
                confidence = preds.gather(1, best[:, None])[:, 0].double()
        else:
            confidence = self._probabilities(preds).contiguous()
        places = torch.bucketize(confidence, self._edges.to(preds.device))
        return (
            _sums.count(places, confidence if weight is None else confidence * weight, self._bins),
            _sums.count(places.add(right, alpha=self._bins), weight, 2 * self._bins),
        )

    def _reliability(self, confidence: Any, outcomes: Any) -> tuple[Any, Any, Any]:
        """The mean confidence, the frequency and the weight of each bin that is used."""
        wrong, right = outcomes.reshape(2, -1)
        used = wrong + right > 0
        weight = (wrong + right)[used]
        return confidence[used] / weight, right[used] / weight, weight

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
        parts = self._collect()
        total = self.aggregate(*parts) if parts else ()
        arrays = _tree.map_leaves(_tree.to_array, total) or (np.zeros(1), np.zeros(2))
        return _plots.reliability(self.name, *self._reliability(*arrays), ax)


class Perplexity(CatalogueMetric):
    """`exp` of the mean of `-ln p` over the tokens.

    `preds` is `[..., V]`, with the vocabulary last as a language model gives it, and `target` is
    `[...]`. Nothing is shifted: position `i` of `preds` predicts position `i` of `target`.

    Args:
        ignore_index: tokens with this value are left out.
        scores: whether `preds` are `"logits"` or `"probs"`.

    Examples:
        >>> import torch
        >>> from pentad.metrics import Perplexity
        >>> Perplexity(ignore_index=-100)(torch.zeros(1, 3, 8), [[5, 2, -100]])
        tensor(8.)
    """

    def __init__(
        self,
        ignore_index: int | None = None,
        *,
        scores: Scores = "logits",
        **options: Unpack[Options],
    ) -> None:
        if ignore_index is not None:
            ignore_index = _inputs.whole("ignore_index", ignore_index)
        _inputs.one_of("scores", scores, "probs", "logits")
        super().__init__(("perplexity", ignore_index, scores), **options)
        self._ignore_index, self._logits = ignore_index, scores == "logits"

    def forward(self, preds: Data, target: Data, weight: Data | None = None) -> Statistics:
        preds = _inputs.tensor("preds", preds)
        target = _inputs.tensor("target", target, preds)
        if not preds.numel() and not target.numel():
            return ()
        if not preds.dim() or not preds.numel() or preds.shape[:-1] != target.shape:
            raise ValueError(
                f"preds has shape {tuple(preds.shape)}, but must have that of target, "
                f"{tuple(target.shape)}, and then the vocabulary"
            )
        weight = _inputs.weights(weight, target.shape, preds, self.validate)
        weight = _inputs.ignoring(weight, target, self._ignore_index)
        weight = None if weight is None else weight.reshape(-1)
        preds, target = (
            preds.reshape(-1, preds.shape[-1]),
            _inputs.blank(target.reshape(-1), weight),
        )
        if self.validate:
            _inputs.check_labels("target", target, preds.shape[1])
            if not self._logits:
                _inputs.check_probabilities(_inputs.blank(preds, weight))
        if self._logits:
            logs = log_probability(preds, target.long())
        else:
            logs = preds.gather(1, target.long()[:, None])[:, 0].double().log()
        statistics = _sums.total(-logs, weight)
        if self.validate:
            check_softmax(statistics[0])
        return statistics

    def _value(self, *statistics: Any) -> Any:
        with np.errstate(over="ignore"):
            return np.exp(self._ratio(*statistics))
