"""Mixup and CutMix, in static shapes. Each row is mixed with the one before it."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor

from pentad.ipu_losses._core import checks
from pentad.ipu_losses._core.paths import compute_dtype, is_on_host
from pentad.ipu_losses._core.targets import Mixed, labels_shape
from pentad.ipu_losses._torch_compat import standard_gamma, warn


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
    check_batch(labels_shape("labels", labels), inputs.shape[0])
    others = each_part(labels, _previous)
    return blend(inputs, _previous(inputs), share), mix_labels(labels, others, share)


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
    batch, sizes = inputs.shape[0], spatial_sizes(inputs)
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

    reach = half_sides(share, len(sizes)).expand(-1, len(sizes))
    pasted, area = paste(inputs, _previous(inputs), len(sizes), center, reach)
    check_batch(labels_shape("labels", labels), batch)
    others = each_part(labels, _previous)
    if are_masks(labels, sizes, per_pixel):
        return pasted, paste_masks(labels, others, len(sizes), center, reach)
    return pasted, mix_labels(labels, others, 1 - area)


def _previous(tensor: Tensor) -> Tensor:
    return tensor.roll(1, 0)


def each_part(labels: Any, function: Callable[[Tensor], Tensor]) -> Any:
    return function(labels) if isinstance(labels, Tensor) else Mixed(*map(function, labels))


def batch_size(inputs: Tensor) -> int:
    if not isinstance(inputs, Tensor) or inputs.dim() == 0:
        raise TypeError("inputs must be a tensor whose first axis is the batch")
    return inputs.shape[0]


def spatial_sizes(inputs: Tensor) -> tuple[int, ...]:
    if inputs.dim() < 3:
        raise ValueError(f"inputs has shape {tuple(inputs.shape)}, but cutmix needs [N, C, ...]")
    if inputs.dim() == 4 and inputs.shape[3] in (1, 3) and min(inputs.shape[1:3]) > 4:
        warn(
            f"inputs has shape {tuple(inputs.shape)}, and cutmix reads it as [N, C, H, W]. If the "
            "channels are last, pass inputs.permute(0, 3, 1, 2)"
        )
    return tuple(inputs.shape[2:])


def half_sides(lam: Tensor, axes: int) -> Tensor:
    """Of a box with `1 - lam` of the image's area, as a fraction of the image's sides."""
    sides: Tensor = (1 - lam) ** (1 / axes)
    return (sides / 2).unsqueeze(1)


def are_masks(labels: Tensor | Mixed, sizes: tuple[int, ...], per_pixel: bool | None) -> bool:
    shape = labels_shape("labels", labels)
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


def paste_masks(masks: Any, others: Any, axes: int, center: Tensor, reach: Tensor) -> Any:
    if isinstance(masks, Tensor):
        return paste(masks, others, axes, center, reach)[0]
    return Mixed(*(paste(a, b, axes, center, reach, 1)[0] for a, b in zip(masks, others)))


def paste(
    tensor: Tensor, other: Tensor, axes: int, center: Tensor, reach: Tensor, trailing: int = 0
) -> tuple[Tensor, Tensor]:
    """The tensor with a box of `other` on its last `axes` before `trailing`, and the box's area."""
    first = tensor.dim() - trailing - axes
    sides, area = [], torch.ones_like(reach[:, 0])
    for axis in range(axes):
        size = tensor.shape[first + axis]
        position = (torch.arange(size, device=center.device).to(center.dtype) + 0.5) / size
        offset = position - center[:, axis].unsqueeze(1)
        half = reach[:, axis].unsqueeze(1)
        inside = (offset >= -half) & (offset < half)
        area = area * inside.to(center.dtype).mean(1)
        before, after = [1] * (first + axis - 1), [1] * (axes - axis - 1 + trailing)
        sides.append(inside.reshape(inside.shape[0], *before, size, *after))
    box = sides[0]
    for side in sides[1:]:
        box = box & side
    return torch.where(box, other, tensor), area


def _checked_lam(inputs: Tensor, lam: Tensor | float) -> Tensor:
    """`lam` as `[1]` or `[N]`, beside the inputs."""
    batch, dtype = batch_size(inputs), compute_dtype(inputs)
    if not isinstance(lam, Tensor):
        checks.fraction("lam", lam)
        return inputs.new_full((1,), lam, dtype=dtype)
    if tuple(lam.shape) not in ((), (1,), (batch,)):
        raise ValueError(
            f"lam has shape {tuple(lam.shape)}: give one value, or one for each of the {batch} rows"
        )
    _check_fractions("lam", lam)
    return lam.to(inputs.device, dtype).reshape(-1)


def _check_fractions(name: str, values: Tensor) -> None:
    if is_on_host(values):
        for value in values[~((values >= 0) & (values <= 1))][:1]:
            checks.fraction(name, value.item())


def _along_rows(share: Tensor, dims: int) -> Tensor:
    return share.reshape(share.shape[0], *[1] * (dims - 1))


def blend(tensor: Tensor, other: Tensor, share: Tensor) -> Tensor:
    own, dtype = _along_rows(share, tensor.dim()), compute_dtype(tensor, share)
    result = own * tensor.to(dtype) + (1 - own) * other.to(dtype)
    return result.to(tensor.dtype) if tensor.is_floating_point() else result


def check_batch(shape: tuple[int, ...], batch: int) -> None:
    if shape[:1] != (batch,):
        raise ValueError(f"labels has shape {shape}, but inputs has {batch} rows")


def mix_labels(labels: Any, others: Any, share: Tensor) -> Tensor | Mixed:
    if isinstance(labels, Tensor):
        if labels.is_floating_point() or labels.dtype == torch.bool:
            return blend(labels, others, share)
        ones = torch.ones_like(labels, dtype=share.dtype).unsqueeze(-1)
        labels, others = Mixed(labels.unsqueeze(-1), ones), Mixed(others.unsqueeze(-1), ones)
    own = _along_rows(share, labels.labels.dim())
    return Mixed(
        torch.cat([labels.labels, others.labels], -1),
        torch.cat([own * labels.weights, (1 - own) * others.weights], -1),
    )
