"""The form of a classification problem, and its batches brought to flat rows."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, Literal

import torch
from torch import Tensor

from pentad.metrics._core import _inputs
from pentad.metrics._core._inputs import Batch, Data

TaskName = Literal["binary", "multiclass", "multilabel"]
Average = Literal["binary", "micro", "macro", "weighted", "none"] | None


@dataclasses.dataclass(frozen=True)
class Task:
    kind: str
    size: int  # Classes, or labels.
    ignore_index: int | None
    logits: bool

    @classmethod
    def of(
        cls,
        task: str,
        num_classes: int | None,
        num_labels: int | None,
        ignore_index: int | None,
        scores: str,
        kinds: tuple[str, ...] = ("binary", "multiclass", "multilabel"),
    ) -> Task:
        _inputs.one_of("task", task, *kinds)
        _inputs.one_of("scores", scores, "probs", "logits")
        given = {"num_classes": num_classes, "num_labels": num_labels}
        needed = {"multiclass": "num_classes", "multilabel": "num_labels"}.get(task)
        for name, value in given.items():
            harmless = task == "binary" and (name, value) == ("num_classes", 2)
            if name != needed and value is not None and not harmless:
                raise ValueError(f"{name}={value} has no meaning for task={task!r}")
        size = 2
        if needed:
            if given[needed] is None:
                raise ValueError(f"task={task!r} needs {needed}")
            size = _inputs.integer(needed, given[needed], 2 if task == "multiclass" else 1)
        if ignore_index is not None:
            ignore_index = _inputs.integer("ignore_index", ignore_index)
        return cls(task, size, ignore_index, scores == "logits")

    @property
    def key(self) -> tuple[Any, ...]:
        return self.kind, self.size, self.ignore_index

    @property
    def scale(self) -> str:
        return "logits" if self.logits else "probs"

    def average(self, average: Average) -> str:
        _inputs.one_of("average", average, "binary", "micro", "macro", "weighted", "none", None)
        if average == "binary" and self.kind != "binary":
            raise ValueError(
                f"task={self.kind!r} needs average: give 'micro', 'macro', 'weighted' or None"
            )
        return average or "none"

    def rows(
        self, preds: Data, target: Data, weight: Data | None, validate: bool, labels: bool = False
    ) -> Batch | None:
        """A batch with its target checked, or None if it is empty.

        Targets are `[n]`, or `[n, L]` if multilabel, as is the weight.
        With `labels`, integer `preds` are class labels. Otherwise all `preds` are scores.
        """
        preds = _inputs.tensor("preds", preds)
        target = _inputs.tensor("target", target, preds)
        if not preds.numel() and not target.numel():
            return None
        by_class = self.kind == "multiclass" and (preds.is_floating_point() or not labels)
        self._check_shapes(preds, target, by_class)
        weight = _inputs.weights(weight, target.shape, preds, validate)
        weight = _inputs.ignoring(weight, target, self.ignore_index)

        multilabel = self.kind == "multilabel"
        preds, target = self._flat(preds, by_class or multilabel), self._flat(target, multilabel)
        if weight is not None:
            weight = self._flat(weight, multilabel)
            preds, target = _inputs.zero_masked(preds, weight), _inputs.zero_masked(target, weight)
        if validate:
            _inputs.check_labels("target", target, 2 if multilabel else self.size)
        return Batch(preds, target.long(), weight)

    def _check_shapes(self, preds: Tensor, target: Tensor, by_class: bool) -> None:
        if by_class:
            expected = (*target.shape[:1], self.size, *target.shape[1:])
            if preds.shape != expected:
                raise ValueError(
                    f"preds has shape {tuple(preds.shape)}, but scores for num_classes={self.size} "
                    f"and a target of shape {tuple(target.shape)} have shape {expected}, with the "
                    "classes on dim 1. Predicted labels need an integer dtype"
                )
            return
        _inputs.same_shape("preds", preds, target)
        if self.kind == "multilabel" and target.shape[1:2] != (self.size,):
            raise ValueError(
                f"target has shape {tuple(target.shape)}, but num_labels={self.size} needs "
                f"(N, {self.size}, ...)"
            )

    def _flat(self, values: Tensor, by_class: bool) -> Tensor:
        if values.dim() == 1 + by_class:
            return values
        if not by_class:
            return values.reshape(-1)
        return values.movedim(min(1, values.dim() - 1), -1).reshape(-1, self.size)

    def check_scores(self, preds: Tensor) -> None:
        """For metrics to which the scale of a score matters."""
        if self.logits:
            _inputs.min_max("preds", preds)
        else:
            _inputs.check_probabilities(preds)


@dataclasses.dataclass(frozen=True)
class DecisionRule:
    """How scores become labels."""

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

    def rows(self, preds: Data, target: Data, weight: Data | None, validate: bool) -> Batch | None:
        """A batch whose `preds` are labels."""
        task = self.task
        batch = task.rows(preds, target, weight, validate, labels=True)
        if batch is None:
            return None
        preds, target, weight = batch
        if not preds.is_floating_point():
            if self.top_k > 1:
                raise ValueError(f"top_k={self.top_k} needs scores, but preds holds integer labels")
            if validate:
                _inputs.check_labels("preds", preds, 2 if task.kind == "multilabel" else task.size)
            return batch
        if task.kind != "multiclass":
            if validate:
                task.check_scores(preds)
            return Batch(self._is_positive(preds).long(), target, weight)
        if validate:
            _inputs.min_max("preds", preds)
        if self.top_k == 1:
            return Batch(top_class(preds), target, weight)
        # A miss goes to the class that `_rank` puts first, which cannot be the target.
        best = task.size - 1 - top_class(preds.flip(1))
        return Batch(torch.where(_rank(preds, target) < self.top_k, target, best), target, weight)

    def _is_positive(self, scores: Tensor) -> Tensor:
        cut = self.threshold
        if self.task.logits:
            cut = math.log(cut / (1 - cut)) if 0 < cut < 1 else math.copysign(math.inf, cut - 0.5)
        # torch rounds a number to the tensor's dtype before it compares them.
        return (scores if cut in (0, 0.5) else scores.double()) > cut


def top_class(scores: Tensor) -> Tensor:
    """The first best class of each row."""
    if scores.is_cpu and scores.element_size() >= 4 and scores.is_contiguous():
        return torch.from_numpy(scores.numpy().argmax(1))  # Vectorized, unlike torch's on a CPU.
    return scores.max(1).indices


def _rank(scores: Tensor, target: Tensor) -> Tensor:
    """How many classes precede the true one. As in scikit-learn, the higher class wins a tie."""
    own = scores.gather(1, target[:, None])
    later = torch.arange(scores.shape[1], device=scores.device) > target[:, None]
    return ((scores > own) | ((scores == own) & later)).sum(1)
