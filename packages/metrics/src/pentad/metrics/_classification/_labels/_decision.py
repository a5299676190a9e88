"""How scores become labels, and the base of the metrics that count labels."""

from __future__ import annotations

import abc
import collections
import dataclasses
import functools
import math
from typing import Any, Literal, Unpack

import torch
from torch import Tensor

from pentad.metrics._classification._task import Rows, Task, check_scores, top_class
from pentad.metrics._classification._task_metric import TaskMetric
from pentad.metrics._core import _inputs, _layout, _pytree
from pentad.metrics._core._catalogue import Options, Statistics
from pentad.metrics._core._inputs import Batch, Data
from pentad.metrics._core._undefined import warn
from pentad.metrics._statistics import _samples

MultidimAverage = Literal["global", "samplewise"]

# Two kinds of statistics start with a tag. `(_NAMED, {(true, predicted): weight})` counts string
# labels, whose numbers are known only at the read. `(_SUSPECT, flag, statistics)` is of batches
# that all had the shape of one-hot masks, and the flag says whether they had the values too.
_NAMED, _SUSPECT = "named", "one-hot?"


@dataclasses.dataclass(frozen=True)
class DecisionRule:
    task: Task
    threshold: float = 0.5
    top_k: int = 1

    def __post_init__(self) -> None:
        if not 0 <= self.threshold <= 1:
            raise ValueError(
                f"threshold={self.threshold} is outside [0, 1]: it is a probability, for logits too"
            )
        multiclass = self.task.kind == "multiclass"
        if multiclass and self.threshold != 0.5:
            raise ValueError(f"threshold={self.threshold} has no meaning for task='multiclass'")
        if _inputs.integer("top_k", self.top_k, 1) > (self.task.size if multiclass else 1):
            raise ValueError(
                f"top_k={self.top_k} needs task='multiclass', with at least that many classes"
            )

    @property
    def key(self) -> tuple[Any, ...]:
        if self.task.kind == "multiclass":
            return *self.task.key, self.top_k
        return *self.task.key, float(self.threshold), self.task.scale

    def labels(self, batch: Batch, logits: bool, validate: bool) -> Batch:
        """The batch, with labels as its `preds`."""
        task, (preds, target, weight) = self.task, batch
        if not preds.is_floating_point():
            if self.top_k > 1:
                raise ValueError(f"top_k={self.top_k} needs scores, but preds holds integer labels")
            if validate:
                _inputs.check_labels("preds", preds, 2 if task.kind == "multilabel" else task.size)
            return batch
        if validate:
            check_scores(preds, logits or task.kind == "multiclass")
        if task.kind != "multiclass":
            return Batch(self._is_positive(preds, logits).long(), target, weight)
        best = top_class(preds)
        if self.top_k > 1:
            best = torch.where(_rank(preds, target) < self.top_k, target, best)
        return Batch(best, target, weight)

    def _is_positive(self, scores: Tensor, logits: bool) -> Tensor:
        cut = self.threshold
        if logits:
            cut = math.log(cut / (1 - cut)) if 0 < cut < 1 else math.copysign(math.inf, cut - 0.5)
        # torch rounds a number to the tensor's dtype before it compares them.
        return (scores if cut in (0, 0.5) else scores.double()) > cut


def _rank(scores: Tensor, target: Tensor) -> Tensor:
    """How many classes precede the true one. The lower class wins a tie, as it does in argmax."""
    own = scores.gather(1, target[:, None])
    earlier = torch.arange(scores.shape[1], device=scores.device) < target[:, None]
    return ((scores > own) | ((scores == own) & earlier)).sum(1)


def _tag(statistics: Statistics) -> str | None:
    return statistics[0] if statistics and isinstance(statistics[0], str) else None


def _untagged(statistics: Statistics) -> Statistics:
    return statistics[2] if _tag(statistics) == _SUSPECT else statistics


class LabelMetric(TaskMetric):
    def __init__(
        self,
        statistics: str,
        decision: DecisionRule,
        multidim_average: MultidimAverage = "global",
        **options: Unpack[Options],
    ) -> None:
        _inputs.one_of("multidim_average", multidim_average, "global", "samplewise")
        by_sample = multidim_average == "samplewise"
        key = statistics + " by sample" * by_sample, *decision.key
        super().__init__(key, decision.task, **options)
        self._decision, self._by_sample = decision, by_sample

    def _needs_scale(self) -> bool:
        return self._task.kind != "multiclass"

    @abc.abstractmethod
    def _count(self, batch: Batch, samples: int) -> Statistics:
        """The statistics of predicted labels, whose rows come from so many samples."""

    @abc.abstractmethod
    def _check_counts(self, statistics: Statistics) -> None:
        """`_check_layout` for what `_count` gives."""

    def _counts_names(self, axes: int) -> bool:
        """Whether string labels can be counted before their order is known."""
        return not (self._task.kind == "multilabel" or self._by_sample or self._task.chosen)

    def forward(self, preds: Data, target: Data, weight: Data | None = None) -> Statistics:
        task = self._task
        if not isinstance(preds, Tensor) and task.names is None:
            given, true = _inputs.strings(preds), _inputs.strings(target)
            if given is not None and true is not None and self._counts_names(true.ndim):
                named = self._named(given, true, weight)
                return (0, named, named) if named and self._keeps_both() else named
        rows = task.rows(preds, target, weight, self.validate, labels=True)
        if rows is None:
            return ()
        samples = rows.shape[0] if rows.shape else 1
        statistics = self._by_scale(rows.batch, functools.partial(self._of_batch, samples))
        could_be_masks = task.kind == "multiclass" and rows.shape[1:2] == (task.size,)
        if could_be_masks and not (task.input_format or rows.batch.preds.is_floating_point()):
            return _SUSPECT, _looks_one_hot(rows), statistics
        return statistics

    def _of_batch(self, samples: int, batch: Batch, logits: bool) -> Statistics:
        return self._count(self._decision.labels(batch, logits, self.validate), samples)

    def _each_sample(self, batch: Batch, samples: int, *columns: Tensor) -> Statistics:
        """Keeps a row for each sample that is not wholly masked."""
        if batch.weight is None or self._like_torchmetrics:
            return _samples.keep(*columns, None)
        return _samples.keep(*columns, batch.weight.reshape(samples, -1).any(1).long())

    def _named(self, preds: Any, target: Any, weight: Data | None) -> Statistics:
        if self._decision.top_k > 1:
            raise ValueError(f"top_k={self._decision.top_k} needs scores, but preds holds strings")
        _, shaped = _inputs.pair(torch.empty(preds.shape), torch.empty(target.shape))
        weights = _inputs.weights(weight, shaped.shape, None, self.validate)
        shares = [1] * target.size if weights is None else weights.reshape(-1).tolist()
        pairs: dict[Any, Any] = collections.defaultdict(int)
        for true, given, share in zip(target.flat, preds.flat, shares, strict=True):
            if share and true != self._task.ignore_index:
                if not (isinstance(true, str) and isinstance(given, str)):
                    raise ValueError(f"the labels {true!r} and {given!r} are not both strings")
                pairs[str(true), str(given)] += share
        self._names(pairs)
        return (_NAMED, dict(pairs)) if pairs else ()

    def _names(self, pairs: dict[tuple[str, str], Any]) -> list[str]:
        names = sorted({name for pair in pairs for name in pair})
        if len(names) > self._task.size:
            raise ValueError(f"the labels {names[:10]} are more than {self._task.size} classes")
        return names

    def _merge(self, a: Statistics, b: Statistics) -> Statistics:
        tags = _tag(a), _tag(b)
        if tags == (_NAMED, _NAMED):
            pairs = _pytree.add(a[1], b[1])
            self._names(pairs)
            return _NAMED, pairs
        if _NAMED in tags:
            raise ValueError("some batches hold strings and others numbers: pass labels=")
        merge = _samples.extend if self._by_sample else super()._merge
        if tags == (_SUSPECT, _SUSPECT):
            return _SUSPECT, a[1] * b[1], merge(a[2], b[2])
        return merge(_untagged(a), _untagged(b))

    def _resolved(self, statistics: Statistics) -> Statistics:
        statistics = super()._resolved(statistics)
        if _tag(statistics) == _NAMED:
            pairs = statistics[1]
            numbers = {name: number for number, name in enumerate(self._names(pairs))}
            true, given = torch.tensor([[numbers[x] for x in pair] for pair in pairs]).unbind(1)
            weight = _inputs.tensor("weight", list(pairs.values()), true)
            return self._count(Batch(given, true, weight), len(pairs))
        if _tag(statistics) == _SUSPECT and statistics[1]:
            warn(
                f"{self.name} has read its input as the class numbers 0 and 1, but all of it looks "
                "one-hot: pass input_format='one-hot', or input_format='index' if it is not",
                UserWarning,
            )
        return _untagged(statistics)

    def _check_layout(self, statistics: Statistics) -> None:
        if _tag(statistics) == _NAMED:
            _layout.check(list(statistics[1].values()), *[_layout.Leaf()] * len(statistics[1]))
            self._names(statistics[1])
        else:
            self._check_counts(_untagged(statistics))


def _looks_one_hot(rows: Rows) -> Tensor:
    (preds, target, weight), shape = rows
    fits = (preds.reshape(shape).sum(1) == 1) & (target.reshape(shape).sum(1) == 1)
    return (fits if weight is None else fits | (weight.reshape(shape) == 0).any(1)).all().long()
