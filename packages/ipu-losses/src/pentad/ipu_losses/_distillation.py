"""Knowledge distillation."""

from __future__ import annotations

import torch
from torch import Tensor

from pentad.ipu_losses import _checks, _kernel
from pentad.ipu_losses._paths import Path, compute_dtype, is_fused
from pentad.ipu_losses._reduction import Reduction, check_reduction, reduce
from pentad.ipu_losses._softmax import drop_padding
from pentad.ipu_losses._targets import Mixed, Rows, flatten, resolve, zero_rows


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
    path: Path = "auto",
) -> Tensor:
    """The divergence of a student from its teacher. At temperature `T`, a row loses

        T^2 * KL(softmax(teacher / T) || softmax(student / T))

    The teacher gets no gradient, and the mean is over rows. The other arguments are those of
    `cross_entropy`.

    Args:
        student_logits: `[N, C]`, `[N, C, ...]` or `[C]`.
        teacher_logits: the same shape.
        temperature: `T`, above 0.
        target: class indices or a `Mixed`, read only to find the rows to ignore.

    Examples:
        >>> import torch
        >>> from pentad.ipu_losses import distillation_loss
        >>> distillation_loss(torch.zeros(1, 2), torch.tensor([[0.0, -torch.inf]]))
        tensor(0.6931)
    """
    student, shape = flatten("student_logits", student_logits)
    teacher, _ = flatten("teacher_logits", teacher_logits)
    if student_logits.shape != teacher_logits.shape:
        raise ValueError(
            f"student_logits has shape {tuple(student_logits.shape)}, but teacher_logits has "
            f"{tuple(teacher_logits.shape)}"
        )
    classes, dtype, fused = student.shape[1], compute_dtype(student), is_fused(path, student_logits)
    check_reduction(reduction, normalizer)
    _checks.positive("temperature", temperature)
    _checks.class_mask(class_mask, classes)
    rows = Rows(student.shape[0])
    if target is not None:
        rows = resolve(target, shape, classes, ignore_index, dtype, on_host=fused)
    kernel = _DivergenceKernel(teacher.detach(), temperature, rows.ignored, class_mask, dtype)
    losses = _kernel.run(kernel, student, fused).reshape(shape)
    return reduce(losses, reduction, rows.denominator(), normalizer)


class _DivergenceKernel(_kernel.Kernel):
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
