"""Knowledge distillation."""

from __future__ import annotations

import torch
from torch import Tensor

from pentad.ipu_losses._core import checks, chunked
from pentad.ipu_losses._core.axes import class_axis, to_rows, warn_if_last_axis_fits
from pentad.ipu_losses._core.paths import Path, compute_dtype, is_fused
from pentad.ipu_losses._core.reduction import Reduction, check_reduction, reduce
from pentad.ipu_losses._core.targets import (
    Mixed,
    Rows,
    drop_padding,
    read_target,
    resolve,
    zero_rows,
)
from pentad.ipu_losses._torch_compat import warn


def distillation_loss(
    student_logits: Tensor,
    teacher_logits: Tensor,
    *,
    temperature: float = 1.0,
    target: Tensor | Mixed | None = None,
    ignore_index: int = -100,
    class_mask: Tensor | None = None,
    reduction: Reduction = "mean",
    normalizer: Tensor | float | None = None,
    dim: int | None = None,
    path: Path = "auto",
) -> Tensor:
    """The divergence of a student from its teacher. At temperature `T`, a row loses

        T^2 * KL(softmax(teacher / T) || softmax(student / T))

    The teacher gets no gradient, and the mean is over rows. The other arguments are those of
    `cross_entropy`.

    Args:
        student_logits: `[N, C]`, `[N, C, ...]` or `[C]`; with `dim=-1`, `[..., C]`.
        teacher_logits: the same shape.
        temperature: `T`, above 0.
        target: class indices or a `Mixed`, read only to find the rows to ignore.

    Examples:
        >>> import torch
        >>> from pentad.ipu_losses import distillation_loss
        >>> distillation_loss(torch.zeros(1, 2), torch.tensor([[0.0, -torch.inf]]))
        tensor(0.6931)
    """
    axis = class_axis("student_logits", student_logits, dim)
    checks.floating("teacher_logits", teacher_logits)
    if student_logits.shape != teacher_logits.shape:
        raise ValueError(
            f"student_logits has shape {tuple(student_logits.shape)}, but teacher_logits has "
            f"{tuple(teacher_logits.shape)}"
        )
    (student, shape), (teacher, _) = to_rows(student_logits, axis), to_rows(teacher_logits, axis)
    classes, dtype, fused = student.shape[1], compute_dtype(student), is_fused(path, student_logits)
    check_reduction(reduction, normalizer)
    checks.positive("temperature", temperature)
    checks.class_mask(class_mask, classes)
    rows = Rows()
    if target is not None:
        given = read_target(target, shape, classes, axis, dtype)
        rows = resolve(given, classes, ignore_index, dtype, check=fused)
    warn_if_last_axis_fits(student_logits, dim, None if rows.labels is None else shape, class_mask)
    if classes == 1:
        warn("There is one class, so both softmaxes are 1 and distillation_loss is always 0.")
    divergence = _Divergence(teacher.detach(), temperature, rows.ignored, class_mask, dtype)
    losses = chunked.run(divergence, student, fused)
    count: Tensor | int = student.shape[0]
    if rows.share is not None:
        losses, count = losses * rows.share, rows.share.sum()
    return reduce(losses.reshape(shape), reduction, count, normalizer)


class _Divergence(chunked.ChunkedLoss):
    by_row = ("teacher", "ignored")

    def __init__(
        self,
        teacher: Tensor,
        temperature: float,
        ignored: Tensor | None,
        class_mask: Tensor | None,
        dtype: torch.dtype,
    ) -> None:
        self.teacher, self.temperature = teacher, temperature
        self.ignored, self.dtype = ignored, dtype
        self.padding = None if class_mask is None else ~class_mask

    def _soften(self, logits: Tensor) -> Tensor:
        logits = zero_rows(logits.to(self.dtype), self.ignored)
        return drop_padding(logits / self.temperature, self.padding)

    def formula(self, logits: Tensor) -> Tensor:
        teacher = self._soften(self.teacher)
        shares = teacher.softmax(1)
        gap = teacher.log_softmax(1) - self._soften(logits).log_softmax(1)
        divergence = (shares * gap.masked_fill(shares == 0, 0)).sum(1)
        return zero_rows(divergence * self.temperature**2, self.ignored)

    def chunk_gradient(self, logits: Tensor, upstream: Tensor, out: Tensor) -> None:
        # An ignored row is all zeros on both sides, so that its difference is zero too.
        torch.softmax(self._soften(logits), 1, out=out)
        out.sub_(self._soften(self.teacher).softmax(1))
        out.mul_(upstream.unsqueeze(1) * self.temperature)
