"""The structural similarity index (SSIM)."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pentad.metrics._core import _inputs, _layout
from pentad.metrics._core._catalogue import Options, Statistics
from pentad.metrics._core._functional import tensor_of
from pentad.metrics._core._inputs import Data
from pentad.metrics._image._data_range import DataRange, clamped, parse_data_range
from pentad.metrics._statistics._reduction import ReducedMetric, Reduction

# Outputs of a window filter that one matrix product gives: wider wastes work on zeros.
_BAND = 8
_CPU_BLOCK, _ACCELERATOR_BLOCK = 3 << 15, 1 << 23


def _filter(
    band: Tensor, values: Tensor, shape: tuple[int, int], strides: tuple[int, int], out: Tensor
) -> None:
    """Slides a window down the columns of a strided matrix, as products with a band matrix.

    The result has `shape`, and starts `out`. Its rows are rounded up to a multiple of the band's.
    """
    (step, reach), (length, columns) = band.shape, shape
    blocks = -(-length // step)
    windows = values.as_strided((blocks, reach, columns), (step * strides[0], *strides))
    result = out[: blocks * step * columns].view(blocks, step, columns)
    torch.bmm(band.expand(blocks, step, reach), windows, out=result)


class StructuralSimilarityIndexMeasure(ReducedMetric):
    """The mean SSIM of images `[N, C, H, W]` or volumes `[N, C, D, H, W]`, with a weight each.

    Only windows that lie wholly inside the image count. The defaults are those of Wang et al.,
    which in scikit-image are `gaussian_weights=True, use_sample_covariance=False`.

    Args:
        data_range: as in `PeakSignalNoiseRatio`. None keeps every image, and takes the wider of the
            ranges of all `preds` and of all `target`.
        gaussian_kernel: a Gaussian window, or with False a uniform one.
        sigma: the Gaussian's standard deviation.
        kernel_size: the window's odd width. By default 3.5 sigma each way, or 11 if uniform.
        k1: sets the constant that steadies the ratio of means.
        k2: sets the constant that steadies the ratio of variances.
        sample_covariance: divides variances by one less than the window's pixels.
        reduction: the mean over the images, their `"sum"`, or each one's value (`"none"`).

    Examples:
        >>> import torch
        >>> from pentad.metrics import StructuralSimilarityIndexMeasure
        >>> images = torch.rand(2, 3, 16, 16)
        >>> StructuralSimilarityIndexMeasure(data_range=1.0)(images, images)
        tensor(1.)
    """

    higher_is_better = True

    def __init__(
        self,
        data_range: DataRange | None,
        *,
        gaussian_kernel: bool = True,
        sigma: float = 1.5,
        kernel_size: int | None = None,
        k1: float = 0.01,
        k2: float = 0.03,
        sample_covariance: bool = False,
        reduction: Reduction = "elementwise_mean",
        **options: Unpack[Options],
    ) -> None:
        width, ends = parse_data_range(1.0 if data_range is None else data_range)
        sigma = _inputs.positive("sigma", sigma)
        if not gaussian_kernel and sigma != 1.5:
            raise ValueError(f"sigma={sigma} needs gaussian_kernel=True")
        size = 2 * int(3.5 * sigma + 0.5) + 1 if kernel_size is None else kernel_size
        if _inputs.integer("kernel_size", size, 3) % 2 == 0:
            raise ValueError(f"kernel_size={size} must be odd")
        constants = tuple(
            (_inputs.positive(n, k) * width) ** 2 for n, k in (("k1", k1), ("k2", k2))
        )
        window = sigma if gaussian_kernel else "uniform"
        kind = "images" if data_range is None else "ssim"
        super().__init__(
            (kind, ends, window, size, constants, sample_covariance), reduction, **options
        )
        self._ends, self._constants, self._unbiased = ends, constants, sample_covariance

        taps = np.exp(-(((np.arange(size) - size // 2) / sigma) ** 2) / 2 * gaussian_kernel)
        rows = [np.pad(taps / taps.sum(), (row, _BAND - 1 - row)) for row in range(_BAND)]
        self._band, self._size = torch.from_numpy(np.stack(rows)), size

    def forward(self, preds: Data, target: Data, weight: Data | None = None) -> Statistics:
        preds, target = _inputs.pair(preds, target)
        if not target.numel():
            return ()
        least = self._least_side()
        if preds.dim() not in (4, 5) or min(preds.shape[2:]) < least:
            raise ValueError(
                f"preds has shape {tuple(preds.shape)}, but must have (N, C, H, W) or "
                f"(N, C, D, H, W), with sides of at least {least} for this window"
            )
        weight = _inputs.weights(weight, preds.shape[:1], preds, self.validate)
        preds, target = _inputs.zero_masked(preds, weight), _inputs.zero_masked(target, weight)
        if self._keeps_images():
            if self.validate:
                _inputs.check_finite(preds=preds, target=target)
            return (tuple(x if x is None else x.clone() for x in (preds, target, weight)),)
        values = self._each_image(preds, target)
        if self.validate and not math.isfinite(values.sum()):
            _inputs.check_finite(preds=preds, target=target)
        return self._reduced(values, weight)

    def _least_side(self) -> int:
        return self._size // 2 + 1 if self._like_torchmetrics else self._size

    def _ranges(self, images: Tensor) -> list[list[float]]:
        """The least and the greatest value, for each scale."""
        return [[float(end) for end in images.aminmax()]]

    def _keeps_images(self) -> bool:
        return bool(self._key[0] == "images")

    def _merge(self, a: Statistics, b: Statistics) -> Statistics:
        return a + b if self._keeps_images() else super()._merge(a, b)

    def _check_layout(self, statistics: Statistics) -> None:
        if self._keeps_images():
            _layout.check_samples(statistics, _layout.real(None), _layout.real(None))
        else:
            super()._check_layout(statistics)

    def _evaluate(self, statistics: Statistics) -> Any:
        if not self._keeps_images():
            return super()._evaluate(statistics)
        ends = [
            [self._ranges(x if w is None else x[w != 0]) for x in (a, b)]
            for a, b, w in statistics
            if w is None or w.any()
        ]
        if not ends:
            return self._without_samples()
        widths = (np.max(ends, 0)[..., 1] - np.min(ends, 0)[..., 0]).max(0).tolist()
        each = [self._reduced(self._each_image(a, b, widths), w) for a, b, w in statistics]
        return super()._evaluate(functools.reduce(super()._merge, each))

    def _each_image(self, preds: Tensor, target: Tensor, widths: Sequence[float] = ()) -> Tensor:
        return self._at_one_scale(preds, target, widths[0] if widths else 1.0, luminance=True)

    def _at_one_scale(self, preds: Tensor, target: Tensor, width: float, luminance: bool) -> Tensor:
        first, second = preds.flatten(0, 1), target.flatten(0, 1)
        planes = max(1, (_CPU_BLOCK if preds.is_cpu else _ACCELERATOR_BLOCK) // first[0].numel())
        chunks = zip(first.split(planes), second.split(planes), strict=True)
        means = torch.cat([self._similarity(a, b, width, luminance) for a, b in chunks])
        return means.reshape(len(preds), -1).mean(1)

    def _similarity(self, a: Tensor, b: Tensor, width: float, luminance: bool) -> Tensor:
        """The mean of each plane. In terms of `a + b` and `a - b`, it takes four filters.

        `width` is the data's range, as a multiple of that in the constants. Without `luminance`, it
        is the term of contrast and structure alone.
        """
        if self._like_torchmetrics and luminance:  # It has a window at every pixel, by reflection.
            borders = [self._size // 2] * 2 * (a.dim() - 1)
            a, b = (F.pad(x.double(), borders, "reflect") for x in (a, b))
        planes, *outer, side = a.shape
        band, margin = self._band.to(a.device), self._size - 1
        # A filter reads and writes whole blocks, so each buffer ends in some zeros.
        size = 4 * a.numel()
        padding = _BAND * max(a.numel() // outer[0], size // side)
        both = a.new_empty((2, size + padding), dtype=torch.float64)
        both[:, size:] = 0
        maps, spare = both.unbind()
        total, gap, first, second = maps[:size].view(4, *outer, planes, side).unbind()
        first.copy_(clamped(a, self._ends).movedim(0, -2))
        second.copy_(clamped(b, self._ends).movedim(0, -2))
        torch.add(first, second, out=total)
        torch.sub(first, second, out=gap)
        torch.mul(total, total, out=first)
        torch.mul(gap, gap, out=second)
        for stride in total.stride()[:-2]:
            _filter(band, maps, (size // stride - margin, stride), (stride, 1), spare)
            spare[size - margin * stride : size] = 0
            maps, spare = spare, maps
        _filter(band, maps, (side - margin, size // side), (1, side), spare)

        # Windows that ran over an edge, into the next plane or map, are cut off here.
        inside = spare[: size // side * (side - margin)].view(-1, 4, *outer, planes)
        for axis, length in enumerate(outer, 2):
            inside = inside.narrow(axis, 0, length - margin)
        total, gap, total_variance, gap_variance = inside.unbind(1)
        total_variance.sub_(total.mul_(total))
        gap_variance.sub_(gap.mul_(gap))
        scale = 1 - self._size ** -(a.dim() - 1) if self._unbiased else 1
        total_variance += 2 * self._constants[1] * width**2 * scale
        above = torch.sub(total_variance, gap_variance, out=maps[: total.numel()].view(total.shape))
        above /= total_variance.add_(gap_variance)
        if luminance:
            total += 2 * self._constants[0] * width**2
            above *= torch.sub(total, gap, out=gap_variance)
            above /= total.add_(gap)
        return above.mean(0).view(-1, planes).mean(0)


def structural_similarity_index_measure(
    preds: Data,
    target: Data,
    data_range: DataRange | None,
    *,
    gaussian_kernel: bool = True,
    sigma: float = 1.5,
    kernel_size: int | None = None,
    k1: float = 0.01,
    k2: float = 0.03,
    sample_covariance: bool = False,
    reduction: Reduction = "elementwise_mean",
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`StructuralSimilarityIndexMeasure` of one batch."""
    metric = StructuralSimilarityIndexMeasure(
        data_range,
        gaussian_kernel=gaussian_kernel,
        sigma=sigma,
        kernel_size=kernel_size,
        k1=k1,
        k2=k2,
        sample_covariance=sample_covariance,
        reduction=reduction,
        validate=validate,
    )
    return tensor_of(metric, preds=preds, target=target, weight=weight)
