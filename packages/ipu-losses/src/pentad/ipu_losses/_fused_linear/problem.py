"""One call of a linear loss, as a record that an operator's flat arguments can carry."""

from __future__ import annotations

from typing import Any, NamedTuple, Sequence

from torch import Tensor

from pentad.ipu_losses._core.paths import compute_dtype
from pentad.ipu_losses._core.targets import zero_rows
from pentad.ipu_losses._fused_linear.objectives import OBJECTIVES, Block, Objective
from pentad.ipu_losses._fused_linear.operands import Layer
from pentad.ipu_losses._kernels.interface import RowTargets
from pentad.ipu_losses._softmax.formula import rows_of
from pentad.ipu_losses._softmax.fused import TARGETS_SCHEMA

SCHEMA = (
    "Tensor hidden, Tensor matrix, Tensor? bias, float softcap, Tensor? teacher_hidden, "
    "Tensor? teacher_matrix, Tensor? teacher_bias, float teacher_softcap, str name, float option, "
    f"{TARGETS_SCHEMA}"
)


class Problem(NamedTuple):
    layer: Layer
    targets: RowTargets
    name: str = "cross_entropy"  # of the objective
    option: float = 0.0
    teacher: Layer | None = None

    def flat(self) -> tuple[Any, ...]:
        """The arguments of `SCHEMA`. The first three are those that get gradients."""
        teacher = (None, None, None, 0.0) if self.teacher is None else self.teacher
        return (*self.layer, *teacher, self.name, float(self.option), *self.targets)

    def objective(self) -> Objective:
        return OBJECTIVES[self.name](self.option)

    def ignored(self) -> Tensor | None:
        return rows_of(self.targets, compute_dtype(self.layer.hidden)).ignored

    def of_rows(self, rows: slice | Tensor) -> Problem:
        teacher = None if self.teacher is None else self.teacher.of_rows(rows)
        layer, targets = self.layer.of_rows(rows), self.targets.of_rows(rows)
        return self._replace(layer=layer, targets=targets, teacher=teacher)

    def of_classes(self, classes: slice) -> Problem:
        teacher = None if self.teacher is None else self.teacher.of_classes(classes)
        layer, targets = self.layer.of_classes(classes), self.targets.of_classes(classes)
        return self._replace(layer=layer, targets=targets, teacher=teacher)

    def formula(self) -> Tensor:
        """The rows' values from their whole logits. This is the portable path."""
        ignored = self.ignored()

        def logits(layer: Layer) -> Tensor:
            return Layer(zero_rows(layer.hidden, ignored), *layer[1:]).logits()

        teacher = None if self.teacher is None else logits(self.teacher)
        return self.objective().formula(Block(logits(self.layer), teacher, self.targets))


def from_flat(flat: Sequence[Any]) -> Problem:
    teacher = None if flat[4] is None else Layer(*flat[4:8])
    return Problem(Layer(*flat[:4]), RowTargets(*flat[10:]), flat[8], flat[9], teacher)
