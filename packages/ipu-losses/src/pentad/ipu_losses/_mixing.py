"""Mixup and CutMix, in static shapes. Each row is mixed with the one before it."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from pentad.ipu_losses._core import checks
from pentad.ipu_losses._core.paths import compute_dtype, is_on_host
from pentad.ipu_losses._core.targets import Mixed, labels_shape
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
    checks.non_negative("alpha", alpha)
    shape = () if rows is None else (rows,)
    if alpha == 0:
        return torch.ones(shape, dtype=torch.float32, device="cpu")
    # Beta(a, a) is G / (G + G') for two Gamma(a) draws, and Gamma(a) is Gamma(a + 1) * U^(1 / a).
    # In logarithms, that does not underflow to 0 / 0 for a small alpha.
    boosted = torch.full((2, *shape), alpha + 1, dtype=torch.float64, device="cpu")
    uniform = 1 - torch.empty_like(boosted).uniform_(generator=generator)
    logs = standard_gamma(boosted, generator).log() + uniform.log() / alpha
    return (logs[0] - logs[1]).sigmoid().float()


def mixup(inputs: Tensor, labels: Tensor | Mixed, lam: Tensor | float) -> tuple[Tensor, Any]:
    """Blends each row with the one before it: `lam * x[n] + (1 - lam) * x[n - 1]`.

    Args:
        inputs: `[N, ...]`. Integer inputs come back as float32.
        labels: `[N, ...]`: integers, probabilities, booleans, or the `Mixed` of an earlier mix.
        lam: in [0, 1]; one value, or `[N]`. On an IPU pass a tensor: a number is compiled in.

    Returns:
        The inputs, and a target for any loss here. Integer labels give a `Mixed`, whether they are
        class indices or one-hot. Probabilities and booleans are blended into a tensor.

    Examples:
        >>> import torch
        >>> from pentad.ipu_losses import mixup
        >>> mixed, target = mixup(torch.tensor([[0.0], [4.0]]), torch.tensor([0, 1]), 0.75)
        >>> mixed.tolist(), target.labels.tolist(), target.weights.tolist()
        ([[1.0], [3.0]], [[0, 1], [1, 0]], [[0.75, 0.25], [0.75, 0.25]])
    """
    share = _checked_lam(inputs, lam)
    return _blend(inputs, share), _mix_labels(labels, share, inputs.shape[0])


def cutmix(
    inputs: Tensor,
    labels: Tensor | Mixed,
    lam: Tensor | float,
    *,
    center: Tensor | None = None,
    per_pixel: bool | None = None,
) -> tuple[Tensor, Any]:
    """Pastes a box from the row before into each row, and weighs the labels by the pasted area.

    The box has the image's proportions and `1 - lam` of its area, before the edges clip it.

    Args:
        inputs: `[N, C, ...]`, with one or more spatial axes.
        labels: one for each row, as in `mixup`. Or segmentation masks, `[N, ...]` or `[N, C, ...]`,
            which get the same box pasted and keep their dtype.
        lam: as in `mixup`.
        center: the box's centre as a fraction of each of the `S` spatial axes, `[S]` or `[N, S]`.
            Left out, one is drawn for each `lam`, on the device.
        per_pixel: whether the labels are masks. Left out, they are if they end in the inputs'
            spatial axes. Masks of another resolution need it, and so does `[N, L]` beside inputs
            of length `L`, unless its dtype is an integer.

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
    pasted, area = _paste(inputs, len(sizes), center, reach)
    shape = labels_shape("labels", labels)
    if not _are_masks(labels, shape, tuple(sizes), per_pixel):
        return pasted, _mix_labels(labels, 1 - area, batch)
    _check_batch(shape, batch)
    if isinstance(labels, Tensor):
        return pasted, _paste(labels, len(sizes), center, reach)[0]
    return pasted, Mixed(*(_paste(each, len(sizes), center, reach, 1)[0] for each in labels))


def _are_masks(
    labels: Tensor | Mixed, shape: tuple[int, ...], sizes: tuple[int, ...], per_pixel: bool | None
) -> bool:
    has_the_axes = len(shape) - len(sizes) in (1, 2)
    if per_pixel is not None:
        if per_pixel and not has_the_axes:
            raise ValueError(
                f"labels has shape {shape}, but a mask needs {len(sizes)} spatial axes"
            )
        return per_pixel
    fits = has_the_axes and shape[-len(sizes) :] == sizes
    soft = isinstance(labels, Tensor) and labels.is_floating_point()
    if (fits and soft and len(shape) == 2) or (len(shape) > 2 and not fits):
        raise ValueError(
            f"labels has shape {shape} and the inputs' spatial axes are {sizes}: pass "
            "per_pixel=True if those are masks, or per_pixel=False if they label whole rows"
        )
    return fits


def _paste(
    tensor: Tensor, axes: int, center: Tensor, reach: Tensor, trailing: int = 0
) -> tuple[Tensor, Tensor]:
    """The tensor with the box pasted on its last `axes` before `trailing`, and the box's area."""
    first = tensor.dim() - trailing - axes
    sides, area = [], torch.ones_like(reach[:, 0])
    for axis in range(axes):
        size = tensor.shape[first + axis]
        position = (torch.arange(size, device=center.device).to(center.dtype) + 0.5) / size
        offset = position - center[:, axis].unsqueeze(1)
        inside = (offset >= -reach) & (offset < reach)
        area = area * inside.to(center.dtype).mean(1)
        before, after = [1] * (first + axis - 1), [1] * (axes - axis - 1 + trailing)
        sides.append(inside.reshape(inside.shape[0], *before, size, *after))
    box = sides[0]
    for side in sides[1:]:
        box = box & side
    return torch.where(box, tensor.roll(1, 0), tensor), area


def _checked_lam(inputs: Tensor, lam: Tensor | float) -> Tensor:
    """`lam` as `[1]` or `[N]`, beside the inputs."""
    if not isinstance(inputs, Tensor) or inputs.dim() == 0:
        raise TypeError("inputs must be a tensor whose first axis is the batch")
    dtype = compute_dtype(inputs)
    if not isinstance(lam, Tensor):
        checks.fraction("lam", lam)
        return inputs.new_full((1,), lam, dtype=dtype)
    if tuple(lam.shape) not in ((), (1,), (inputs.shape[0],)):
        raise ValueError(
            f"lam has shape {tuple(lam.shape)}: give one value, or one for each of the "
            f"{inputs.shape[0]} rows"
        )
    _check_fractions("lam", lam)
    return lam.to(inputs.device, dtype).reshape(-1)


def _check_fractions(name: str, values: Tensor) -> None:
    if is_on_host(values):
        for value in values[~((values >= 0) & (values <= 1))][:1]:
            checks.fraction(name, value.item())


def _along_rows(share: Tensor, dims: int) -> Tensor:
    return share.reshape(share.shape[0], *[1] * (dims - 1))


def _blend(tensor: Tensor, share: Tensor) -> Tensor:
    own, values = _along_rows(share, tensor.dim()), tensor.to(compute_dtype(tensor, share))
    blend = own * values + (1 - own) * values.roll(1, 0)
    return blend.to(tensor.dtype) if tensor.is_floating_point() else blend


def _check_batch(shape: tuple[int, ...], batch: int) -> None:
    if shape[:1] != (batch,):
        raise ValueError(f"labels has shape {shape}, but inputs has {batch} rows")


def _mix_labels(labels: Tensor | Mixed, share: Tensor, batch: int) -> Tensor | Mixed:
    _check_batch(labels_shape("labels", labels), batch)
    if isinstance(labels, Tensor):
        if labels.is_floating_point() or labels.dtype == torch.bool:
            return _blend(labels, share)
        labels = labels.unsqueeze(-1)
        labels = Mixed(labels, torch.ones_like(labels, dtype=share.dtype))
    indices, weights = labels
    own = _along_rows(share, indices.dim())
    return Mixed(
        torch.cat([indices, indices.roll(1, 0)], -1),
        torch.cat([own * weights, (1 - own) * weights.roll(1, 0)], -1),
    )
