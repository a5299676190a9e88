"""Checks a linear layer's operands, and brings them and the target to flat rows."""

from __future__ import annotations

import contextlib
import math
from typing import Any, ContextManager, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pentad.ipu_losses._core import checks
from pentad.ipu_losses._core.paths import compute_dtype
from pentad.ipu_losses._core.targets import Mixed, labels_shape


class Layer(NamedTuple):
    """The operands, `[N, D]`, `[C, D]` and `[C]`, and the logits' cap, or 0 for none."""

    hidden: Tensor
    matrix: Tensor
    bias: Tensor | None
    softcap: float

    def logits(self) -> Tensor:
        logits = F.linear(self.hidden, self.matrix, self.bias)
        return (logits / self.softcap).tanh() * self.softcap if self.softcap else logits

    def of_rows(self, rows: slice | Tensor) -> Layer:
        return Layer(self.hidden[rows], self.matrix, self.bias, self.softcap)

    def of_classes(self, classes: slice) -> Layer:
        bias = None if self.bias is None else self.bias[classes]
        return Layer(self.hidden, self.matrix[classes], bias, self.softcap)


def read_layer(
    hidden: Tensor,
    matrix: Tensor,
    bias: Tensor | None,
    softcap: float | None,
    shift: int,
    temperature: float = 1.0,
    *,
    several_softmaxes: bool = False,
    prefix: str = "",
) -> tuple[Layer, tuple[int, ...]]:
    """The layer whose logits are the given one's over `temperature`, and the shape of its rows."""
    matrix_name = f"{prefix}weight" if prefix else "linear_weight"
    checks.floating(f"{prefix}hidden", hidden)
    checks.floating(matrix_name, matrix)
    has_the_axes = matrix.dim() == 2 or (several_softmaxes and matrix.dim() > 2)
    if not has_the_axes or hidden.shape[-1:] != matrix.shape[-1:]:
        raise ValueError(
            f"{prefix}hidden has shape {tuple(hidden.shape)} and {matrix_name} "
            f"{tuple(matrix.shape)}, but they must be [..., D] and [C, D]"
        )
    if matrix.shape[0] == 0:
        raise ValueError(f"{matrix_name} has no rows, so there are no classes")
    if bias is not None:
        checks.shape(f"{prefix}bias", bias, tuple(matrix.shape[:-1]))
    if softcap is not None:
        checks.positive(f"{prefix}softcap", softcap)
    checks.positive("temperature", temperature)
    checks.count("shift", shift)
    if shift:
        if hidden.dim() < 2:
            raise ValueError(f"shift needs [..., T, D], but hidden has shape {tuple(hidden.shape)}")
        hidden = hidden[..., : -int(shift), :]

    shape, dtype = tuple(hidden.shape[:-1]), product_dtype(hidden, compute_dtype(hidden, matrix))

    def cooled(tensor: Tensor) -> Tensor:
        if temperature != 1:
            tensor = tensor.to(compute_dtype(tensor, matrix)) / temperature
        return tensor.to(dtype)

    flat = cooled(hidden.reshape(math.prod(list(shape)), hidden.shape[-1]))
    bias = None if bias is None else cooled(bias)
    return Layer(flat, matrix.to(dtype), bias, (softcap or 0.0) / temperature), shape


def shifted(target: Tensor | Mixed, hidden: Tensor, shift: int) -> Tensor | Mixed:
    """The target without its first `shift` positions, which nothing predicts."""
    if not shift:
        return target
    shape, given = tuple(hidden.shape[:-1]), labels_shape("target", target)
    if given[: len(shape)] != shape:
        raise ValueError(
            f"target has shape {given}, but with shift it must start with {shape}, as hidden "
            "does: pass both whole"
        )
    later = (*[slice(None)] * (len(shape) - 1), slice(int(shift), None))
    return target[later] if isinstance(target, Tensor) else Mixed(*(t[later] for t in target))


def product_dtype(hidden: Tensor, dtype: torch.dtype) -> torch.dtype:
    """Accelerators multiply half-precision operands faster, and accumulate them in float32."""
    if hidden.device.type == "cpu" or dtype == torch.float64:
        return dtype
    if hidden.is_cuda and torch.is_autocast_enabled():
        return F.linear(hidden.new_empty(0, 1), hidden.new_empty(1, 1)).dtype
    return hidden.dtype


def without_autocast(tensor: Tensor) -> ContextManager[Any]:
    if tensor.device.type in ("cpu", "cuda"):
        return torch.autocast(tensor.device.type, enabled=False)
    return contextlib.nullcontext()
