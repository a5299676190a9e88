"""Turns a float weight into steps and scales."""

from __future__ import annotations

import torch
from torch import Tensor

from .._layers.quantization import STORAGE, Axes, StoredWeight, rounded, scale_for
from .._precision import Quantization

# The sizes of a group's largest weight, in steps, among which its scale is chosen.
_INT4_REACHES = (7.0, 7.5, 8.0, 8.5, 9.0)


def takes_int4(weight: Tensor, axes: Axes, settings: Quantization) -> bool:
    if settings.weights != "int4" or axes.inner is None or weight.shape[:-2].numel() > 1:
        return False
    return weight.shape[axes.inner] % settings.group_size == 0


def store(
    weight: Tensor, axes: Axes, settings: Quantization, factor: Tensor | None
) -> StoredWeight:
    """`factor` is GPTQ's, from `inverse_factor`. Without one, weights go to the nearest step."""
    weight = weight.float()
    if takes_int4(weight, axes, settings):
        assert axes.outputs is not None
        rows = weight.movedim(axes.outputs, -2)
        parts = _int4(rows.reshape(rows.shape[-2:]), settings.group_size, factor)
        steps, scale = (x.reshape(*rows.shape[:-1], -1).movedim(-2, axes.outputs) for x in parts)
        return StoredWeight(steps, scale, axes.outputs, is_int4=True)
    storage = STORAGE.get(settings.weights, torch.int8)
    kept = None if axes.outputs is None else axes.outputs % weight.dim()
    others = [axis for axis in range(weight.dim()) if axis != kept]
    scale = scale_for(weight.abs().amax(others, keepdim=True), storage)
    return StoredWeight(rounded(weight / scale, storage), scale, axes.outputs)


def inverse_factor(products: Tensor, rows: int) -> Tensor | None:
    """The upper Cholesky factor of the inverse of the inputs' second moments, as GPTQ uses it.

    The fewer the rows beside the width, the less their correlations are believed.
    """
    diagonal = products.diagonal()
    if not diagonal.any() or not products.isfinite().all():
        return None
    damping = (
        diagonal * (0.01 + len(diagonal) / rows) + 0.01 * diagonal.median() + 1e-6 * diagonal.mean()
    )
    # Factoring the matrix in reverse order gives that factor's inverse, with no full inversion.
    lower = torch.linalg.cholesky((products + damping.diag()).flip(0, 1).double())
    identity = torch.eye(len(lower), dtype=lower.dtype)
    factor: Tensor = torch.linalg.solve_triangular(lower.flip(0, 1), identity, upper=True)
    return factor.float()


def _steps(values: Tensor, scale: Tensor) -> Tensor:
    return (values / scale).round_().clamp_(-8, 7)


def _group_scale(group: Tensor, importance: Tensor | float) -> Tensor:
    """For `[inputs, outputs]`, the scale of each output that leaves the least squared error."""
    largest = group.abs().amax(0).clamp(min=torch.finfo(torch.float32).tiny * 16)
    scales = torch.stack([largest / reach for reach in _INT4_REACHES])
    errors = [((_steps(group, s) * s - group).square() * importance).sum(0) for s in scales]
    return scales.gather(0, torch.stack(errors).argmin(0, keepdim=True))[0]


def _int4(weight: Tensor, size: int, factor: Tensor | None) -> tuple[Tensor, Tensor]:
    """With a factor, each input's rounding error is made up for by the inputs after it."""
    work = weight.T.clone(memory_format=torch.contiguous_format)
    steps, scales = torch.empty(work.shape, dtype=torch.int8), []
    for start in range(0, len(work), size):
        block = slice(start, start + size)
        group = work[block]
        if factor is None:
            scales.append(_group_scale(group, 1.0))
            steps[block] = _steps(group, scales[-1])
            continue
        own = factor[block, block]
        scales.append(scale := _group_scale(group, own.diagonal()[:, None] ** -2))
        for index, row in enumerate(group):  # Each row ends up holding its scaled error.
            steps[start + index] = chosen = _steps(row, scale)
            row.addcmul_(chosen, scale, value=-1).div_(own[index, index])
            group[index + 1 :].addr_(own[index, index + 1 :], row, alpha=-1)
        work[block.stop :].addmm_(factor[block, block.stop :].T, group, alpha=-1)
    return steps.T, torch.stack(scales, 1)
