"""Mixup and CutMix, in static shapes. Each row is mixed with the one before it."""

from __future__ import annotations

import torch
from torch import Tensor

from pentad.ipu_losses import _checks
from pentad.ipu_losses._paths import compute_dtype, is_eager
from pentad.ipu_losses._targets import Mixed
from pentad.ipu_losses._torch_compat import standard_gamma


def sample_lam(
    alpha: float, rows: int | None = None, *, generator: torch.Generator | None = None
) -> Tensor:
    """Draws `lam` from Beta(alpha, alpha) on the host, since an IPU has no Beta sampler.

    Args:
        alpha: larger values mix more evenly. 0 gives `lam = 1`, which does not mix.
        rows: one draw for each of so many rows; left out, one draw for the batch.
        generator: a CPU generator to use in place of torch's own.

    Examples:
        >>> from pentad.ipu_losses import sample_lam
        >>> sample_lam(0.2, rows=8).shape
        torch.Size([8])
    """
    _checks.non_negative("alpha", alpha)
    shape = () if rows is None else (rows,)
    if alpha == 0:
        return torch.ones(shape, dtype=torch.float32, device="cpu")
    # Beta(a, a) is G / (G + G') for two Gamma(a) draws, and Gamma(a) is Gamma(a + 1) * U^(1 / a).
    # In logarithms, that does not underflow to 0 / 0 for a small alpha.
    boosted = torch.full((2, *shape), alpha + 1, dtype=torch.float64, device="cpu")
    uniform = 1 - torch.empty_like(boosted).uniform_(generator=generator)
    logs = standard_gamma(boosted, generator).log() + uniform.log() / alpha
    return (logs[0] - logs[1]).sigmoid().float()


def mixup(inputs: Tensor, labels: Tensor | Mixed, lam: Tensor | float) -> tuple[Tensor, Mixed]:
    """Blends each row with the one before it: `lam * x[n] + (1 - lam) * x[n - 1]`.

    Args:
        inputs: `[N, ...]`. Integer inputs come back as float32.
        labels: class indices `[N, ...]`, or the `Mixed` of an earlier mix.
        lam: in [0, 1]; one value, or `[N]`. On an IPU pass a tensor: a number is compiled in.

    Examples:
        >>> import torch
        >>> from pentad.ipu_losses import mixup
        >>> mixed, target = mixup(torch.tensor([[0.0], [4.0]]), torch.tensor([0, 1]), 0.75)
        >>> mixed.tolist(), target.labels.tolist(), target.weights.tolist()
        ([[1.0], [3.0]], [[0, 1], [1, 0]], [[0.75, 0.25], [0.75, 0.25]])
    """
    share = _checked_lam(inputs, lam)
    own, values = _along_rows(share, inputs.dim()), inputs.to(share.dtype)
    blend = own * values + (1 - own) * values.roll(1, 0)
    blend = blend.to(inputs.dtype) if inputs.is_floating_point() else blend
    return blend, _mix_labels(labels, share, inputs.shape[0])


def cutmix(
    inputs: Tensor, labels: Tensor | Mixed, lam: Tensor | float, *, center: Tensor | None = None
) -> tuple[Tensor, Mixed]:
    """Pastes a box from the row before into each row, and weighs the labels by the pasted area.

    The box has the image's proportions and `1 - lam` of its area, before the edges clip it.

    Args:
        inputs: `[N, C, ...]`, with one or more spatial axes.
        labels: class indices `[N]`, or the `Mixed` of an earlier mix.
        lam: as in `mixup`.
        center: the box's centre as a fraction of each of the `S` spatial axes, `[S]` or `[N, S]`.
            Left out, one is drawn for each `lam`, on the device.

    Examples:
        >>> import torch
        >>> from pentad.ipu_losses import cutmix
        >>> images, labels = torch.rand(2, 3, 8, 8), torch.tensor([0, 1])
        >>> cutmix(images, labels, 0.75, center=torch.tensor([0.0, 0.0]))[1].weights[0]
        tensor([0.9375, 0.0625])
    """
    share = _checked_lam(inputs, lam)
    batch, sizes = inputs.shape[0], inputs.shape[2:]
    if not sizes:
        raise ValueError(f"inputs has shape {tuple(inputs.shape)}, but cutmix needs [N, C, ...]")
    if center is None:
        center = torch.rand(share.shape[0], len(sizes), device=inputs.device)
    elif tuple(center.shape) not in ((len(sizes),), (batch, len(sizes))):
        raise ValueError(
            f"center has shape {tuple(center.shape)}, but must have ({len(sizes)},) or "
            f"({batch}, {len(sizes)})"
        )
    else:
        _check_fractions("center", center)
    center = center.to(inputs.device, share.dtype).reshape(-1, len(sizes))

    reach = ((1 - share) ** (1 / len(sizes)) / 2).unsqueeze(1)
    box, pasted = None, torch.ones_like(share)
    for axis, size in enumerate(sizes):
        position = (torch.arange(size, device=inputs.device).to(share.dtype) + 0.5) / size
        offset = position - center[:, axis].unsqueeze(1)
        inside = (offset >= -reach) & (offset < reach)
        pasted = pasted * inside.to(share.dtype).mean(1)
        inside = inside.reshape(
            inside.shape[0], 1, *[1] * axis, size, *[1] * (len(sizes) - axis - 1)
        )
        box = inside if box is None else box & inside
    assert box is not None
    target = _mix_labels(labels, 1 - pasted, batch)
    if target.labels.dim() != 2:
        raise ValueError("labels must hold one class a row: cutmix does not paste label maps")
    return torch.where(box, inputs.roll(1, 0), inputs), target


def _checked_lam(inputs: Tensor, lam: Tensor | float) -> Tensor:
    """`lam` as `[1]` or `[N]`, beside the inputs."""
    if not isinstance(inputs, Tensor) or inputs.dim() == 0:
        raise TypeError("inputs must be a tensor whose first axis is the batch")
    dtype = compute_dtype(inputs)
    if not isinstance(lam, Tensor):
        _checks.fraction("lam", lam)
        return inputs.new_full((1,), lam, dtype=dtype)
    if tuple(lam.shape) not in ((), (1,), (inputs.shape[0],)):
        raise ValueError(
            f"lam has shape {tuple(lam.shape)}: give one value, or one for each of the "
            f"{inputs.shape[0]} rows"
        )
    _check_fractions("lam", lam)
    return lam.to(inputs.device, dtype).reshape(-1)


def _check_fractions(name: str, values: Tensor) -> None:
    # Only what is on the host already: reading from an accelerator would stall it.
    if values.device.type == "cpu" and is_eager(values):
        for value in values[~((values >= 0) & (values <= 1))][:1]:
            _checks.fraction(name, value.item())


def _along_rows(share: Tensor, dims: int) -> Tensor:
    return share.reshape(share.shape[0], *[1] * (dims - 1))


def _mix_labels(labels: Tensor | Mixed, share: Tensor, batch: int) -> Mixed:
    _checks.integer("labels", labels.labels if isinstance(labels, Mixed) else labels)
    if not isinstance(labels, Mixed):
        labels = labels.unsqueeze(-1)
        labels = Mixed(labels, torch.ones_like(labels, dtype=share.dtype))
    indices, weights = labels
    if indices.dim() < 2 or indices.shape[0] != batch:
        raise ValueError(
            f"labels has shape {tuple(indices.shape[:-1])}, but inputs has {batch} rows"
        )
    own = _along_rows(share, indices.dim())
    return Mixed(
        torch.cat([indices, indices.roll(1, 0)], -1),
        torch.cat([own * weights, (1 - own) * weights.roll(1, 0)], -1),
    )
