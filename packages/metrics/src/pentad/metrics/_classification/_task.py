"""The form of a classification problem, and its batches brought to flat rows."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pentad.metrics._classification import _encodings
from pentad.metrics._core import _inputs
from pentad.metrics._core._inputs import Batch, Data
from pentad.metrics._core._undefined import warn

TaskName = Literal["binary", "multiclass", "multilabel"]
Average = Literal["binary", "micro", "macro", "weighted", "samples", "none"] | None
Labels = Sequence[int] | Sequence[str] | None
InputFormat = Literal["index", "one-hot"] | None


class Rows(NamedTuple):
    #: Targets are `[n]`, or `[n, L]` if multilabel, as is the weight. A sample's rows are together.
    batch: Batch
    #: That of the target before it was flattened.
    shape: torch.Size


@dataclasses.dataclass(frozen=True)
class Task:
    kind: str
    size: int  # Classes, or labels.
    ignore_index: int | None
    logits: bool
    auto: bool = False
    #: What stands for each class in the data, if not its number.
    names: tuple[Any, ...] | None = None
    #: The classes that the value covers, in order, if `labels` was given.
    chosen: tuple[int, ...] | None = None
    input_format: str | None = None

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
        _inputs.one_of("scores", scores, "probs", "logits", "auto")
        given = {"num_classes": num_classes, "num_labels": num_labels}
        needed = {"multiclass": "num_classes", "multilabel": "num_labels"}.get(task)
        for name, value in given.items():
            harmless = task == "binary" and (name, value) == ("num_classes", 2)
            if name != needed and value is not None and not harmless:
                advice = f", which takes {needed}={value}" if needed else ""
                raise ValueError(f"{name}={value} has no meaning for task={task!r}{advice}")
        size = 2
        if needed:
            if given[needed] is None:
                raise ValueError(f"task={task!r} needs {needed}")
            size = _inputs.integer(needed, given[needed], 2 if task == "multiclass" else 1)
        if ignore_index is not None:
            ignore_index = _inputs.integer("ignore_index", ignore_index)
        return cls(task, size, ignore_index, scores == "logits", scores == "auto")

    @property
    def key(self) -> tuple[Any, ...]:
        encoding = filter(None, (self.names, self.input_format))
        return self.kind, self.size, self.ignore_index, *encoding

    @property
    def scale(self) -> str:
        return "auto" if self.auto else "logits" if self.logits else "probs"

    def average(self, average: Average) -> str:
        choices = "binary", "micro", "macro", "weighted", "samples", "none", None
        _inputs.one_of("average", average, *choices)
        if average == "binary" and self.kind != "binary":
            raise ValueError(
                f"task={self.kind!r} needs average: give 'micro', 'macro', 'weighted' or None"
            )
        if average == "binary" and self.chosen not in (None, (0, 1)):
            raise ValueError(f"labels={list(self.chosen or ())} needs an average over classes")
        if average == "samples" and self.kind != "multilabel":
            raise ValueError(f"average='samples' needs task='multilabel', not {self.kind!r}")
        return average or "none"

    def with_labels(self, labels: Labels, selects: bool = False) -> Task:
        """`labels` name the classes, in order. With `selects`, they may be some of them."""
        if labels is None:
            return self
        given = tuple(labels.tolist() if hasattr(labels, "tolist") else labels)
        if isinstance(labels, str) or not 0 < len(set(given)) == len(given) <= self.size:
            raise ValueError(f"labels={labels!r} must list up to {self.size} different classes")
        given = tuple(x.item() if isinstance(x, np.generic) else x for x in given)
        if selects and all(isinstance(x, int) and 0 <= x < self.size for x in given):
            return dataclasses.replace(self, chosen=tuple(map(int, given)))
        if given == tuple(range(self.size)):
            return self
        if self.kind == "multilabel":
            raise ValueError(f"labels={labels!r} cannot name the columns of a multilabel task")
        if len(given) < self.size and not (selects and self.kind == "multiclass"):
            raise ValueError(f"labels={labels!r} must name all {self.size} classes")
        chosen = tuple(range(len(given))) if selects else None
        return dataclasses.replace(self, names=given, chosen=chosen)

    def with_format(self, input_format: InputFormat) -> Task:
        if _inputs.one_of("input_format", input_format, "index", "one-hot", None) is None:
            return self
        if self.kind != "multiclass" or (self.names and input_format == "one-hot"):
            raise ValueError(
                f"input_format={input_format!r} needs task='multiclass', with numbered classes"
            )
        return dataclasses.replace(self, input_format=input_format)

    def rows(
        self, preds: Data, target: Data, weight: Data | None, validate: bool, labels: bool = False
    ) -> Rows | None:
        """A batch with its target checked, or None if it is empty.

        With `labels`, integer `preds` are class labels. Otherwise all `preds` are scores.
        """
        given, ignored = (preds, target), self.ignore_index
        preds, target = self._tensors(preds, target, labels)
        if not preds.numel() and not target.numel():
            return None
        if self.input_format == "one-hot":
            preds, target = _encodings.from_one_hot(preds, target, self.size, ignored)
        is_coded = self.names is not None or self.input_format == "one-hot"
        if is_coded and ignored is not None:
            ignored = _encodings.IGNORED
        multilabel = self.kind == "multilabel"
        by_class = self.kind == "multiclass" and (preds.is_floating_point() or not labels)
        # One number for each target is a label in any dtype. Scores have one for each class.
        is_float_labels = by_class and labels and not is_coded and preds.numel() == target.numel()
        by_class = by_class and not is_float_labels
        if by_class and target.dim() == preds.dim():
            target = _inputs.squeezed(target, (*preds.shape[:1], *preds.shape[2:]))
        elif not by_class and target.dim() != preds.dim():
            preds, target = _inputs.aligned(preds, target, keeps_axis=multilabel)
        self._check_shapes(preds, target, by_class)
        shape = target.shape
        weight = _inputs.weights(weight, shape, preds, validate)
        weight = _inputs.ignoring(weight, target, ignored)

        preds, target = self._flat(preds, by_class or multilabel), self._flat(target, multilabel)
        if weight is not None:
            weight = self._flat(weight, multilabel)
            preds, target = _inputs.zero_masked(preds, weight), _inputs.zero_masked(target, weight)
        if is_float_labels:
            preds = self._whole(preds, shape)
        if validate:
            if is_coded:
                _encodings.check_codes("target", target, given[1], self.names)
                if labels and not preds.is_floating_point():
                    _encodings.check_codes("preds", preds, given[0], self.names)
            _inputs.check_labels("target", target, 2 if multilabel else self.size)
        return Rows(Batch(preds, target.long(), weight), shape)

    def probabilities(self, scores: Tensor, logits: bool) -> Tensor:
        """The float64 probabilities of flat rows of scores."""
        scores = scores.double()
        if not logits:
            return scores
        return scores.softmax(1) if self.kind == "multiclass" else scores.sigmoid()

    def _tensors(self, preds: Any, target: Any, labels: bool) -> tuple[Tensor, Tensor]:
        if self.names is not None:
            target = _encodings.from_names(target, self.names, self.size, self.ignore_index)
            if labels and not _encodings.is_scores(preds):
                preds = _encodings.from_names(preds, self.names, self.size, None)
        elif _inputs.strings(target) is not None:
            raise ValueError(
                "target holds strings: name the classes with labels=, in the order of the scores' "
                "columns, or as [negative, positive]"
            )
        preds = _inputs.tensor("preds", preds)
        return preds, _inputs.tensor("target", target, preds)

    def _whole(self, preds: Tensor, shape: torch.Size) -> Tensor:
        labels = preds.long()
        if bool((labels != preds).any()):
            raise ValueError(
                f"preds has the target's shape, {tuple(shape)}, but holds a fraction or NaN. "
                f"Scores for num_classes={self.size} have shape {self._scores_shape(shape)}, and "
                "one-hot targets need input_format='one-hot'"
            )
        return labels

    def _scores_shape(self, shape: torch.Size) -> tuple[int, ...]:
        return *shape[:1], self.size, *shape[1:]

    def _check_shapes(self, preds: Tensor, target: Tensor, by_class: bool) -> None:
        if by_class:
            self._check_class_axis(preds, target)
            return
        if self.kind == "binary" and preds.shape == self._scores_shape(target.shape):
            raise ValueError(
                f"preds has shape {tuple(preds.shape)}, but task='binary' takes one score a "
                "sample: pass preds[:, 1] of probabilities, or preds[:, 1] - preds[:, 0] of "
                "logits, or use task='multiclass' with num_classes=2"
            )
        _inputs.same_shape("preds", preds, target)
        if self.kind == "multilabel" and target.shape[1:2] != (self.size,):
            raise ValueError(
                f"target has shape {tuple(target.shape)}, but num_labels={self.size} needs "
                f"(N, {self.size}, ...)"
            )

    def _check_class_axis(self, preds: Tensor, target: Tensor) -> None:
        expected = self._scores_shape(target.shape)
        could_be_last = preds.dim() > 2 and preds.shape == (*target.shape, self.size)
        move = "with the classes last, pass preds.movedim(-1, 1)"
        if preds.shape != expected:
            raise ValueError(
                f"preds has shape {tuple(preds.shape)}, but scores for num_classes={self.size} "
                f"and a target of shape {tuple(target.shape)} have shape {expected}, with the "
                "classes on dim 1: "
                + (move if could_be_last else "one-hot targets need input_format='one-hot'")
            )
        # Where dim 1 is the innermost in memory, the caller has moved the classes there.
        if could_be_last and preds.stride(1) != 1 and not self.input_format:
            warn(
                f"preds has shape {tuple(preds.shape)}, whose dim 1 is read as the classes, but "
                f"its last would fit too: {move}. Scores flattened to (N, {self.size}) are never "
                "in doubt",
                UserWarning,
            )

    def _flat(self, values: Tensor, by_class: bool) -> Tensor:
        if values.dim() == 1 + by_class:
            return values
        if not by_class:
            return values.reshape(-1)
        return values.movedim(min(1, values.dim() - 1), -1).reshape(-1, self.size)


def check_scores(preds: Tensor, logits: bool) -> None:
    """For metrics to which the scale of a score matters."""
    if logits:
        _inputs.min_max("preds", preds)
    else:
        _inputs.check_probabilities(preds)


def top_class(scores: Tensor) -> Tensor:
    """The first best class of each row."""
    if scores.is_cpu and scores.element_size() >= 4 and scores.is_contiguous():
        return torch.from_numpy(scores.numpy().argmax(1))  # Vectorized, unlike torch's on a CPU.
    return scores.max(1).indices
