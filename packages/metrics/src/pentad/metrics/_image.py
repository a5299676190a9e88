"""Image quality."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
import torch
from torch import Tensor

from pentad.metrics import _chunks, _inputs, _sums
from pentad.metrics._catalogue import CatalogueMetric, Options, Statistics
from pentad.metrics._errors import difference, real_pair
from pentad.metrics._inputs import Data

DataRange = float | tuple[float, float]

# Outputs of a window filter that one matrix product gives: wider wastes work on zeros.
_BAND = 8
_CPU_CHUNK, _ACCELERATOR_CHUNK = 3 << 15, 1 << 23


def _range(data_range: DataRange) -> tuple[float, tuple[float, float] | None]:
    """The width of the range, and its ends if values are to be clamped to them."""
    if isinstance(data_range, Sequence) and len(data_range) == 2:
        low, high = map(float, data_range)
        return _inputs.positive("the width of data_range", high - low), (low, high)
    return _inputs.positive("data_range", data_range), None


def _clamped(values: Tensor, ends: tuple[float, float] | None) -> Tensor:
    return values if ends is None else values.double().clamp(*ends)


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


class PeakSignalNoiseRatio(CatalogueMetric):
    """`10 log(data_range^2 / MSE)`, for the mean squared error over all pixels of the data set.

    Args:
        data_range: the distance from the least possible value to the greatest, or those two
            values, to which inputs are then clamped. It is never guessed.
        base: that of the logarithm.
        dim: takes the error over these axes only, and the mean of the ratios over the others:
            `(1, 2, 3)` gives the mean PSNR of the images. It cannot include the batch's axis.

    Examples:
        >>> from pentad.metrics import PeakSignalNoiseRatio
        >>> PeakSignalNoiseRatio(data_range=1.0)([0.1, 0.5], [0.0, 0.6])
        tensor(20.)
    """

    def __init__(
        self,
        data_range: DataRange,
        base: float = 10.0,
        *,
        dim: int | Sequence[int] | None = None,
        **options: Unpack[Options],
    ) -> None:
        width, ends = _range(data_range)
        axes = None if dim is None else tuple(dim) if isinstance(dim, Sequence) else (dim,)
        if _inputs.positive("base", base) == 1 or axes == ():
            raise ValueError(f"base={base} must not be 1, and dim={dim} must not be empty")
        super().__init__(("psnr", ends, axes), **options)
        self._width, self._ends, self._axes, self._base = width, ends, axes, base

    def forward(self, preds: Data, target: Data, weight: Data | None = None) -> Statistics:
        preds, target, weight = real_pair(preds, target, weight, self.validate)
        if not target.numel():
            return ()
        pair = _clamped(preds, self._ends), _clamped(target, self._ends)
        if self._axes is None and weight is None:
            statistics: Statistics = _chunks.squared_distance(*pair), target.numel()
        else:
            errors = difference(*pair).square_()
            statistics = _sums.total(errors, weight)
        if self.validate and not math.isfinite(statistics[0]):
            _inputs.check_finite(preds=preds, target=target)
        if self._axes is None:
            return statistics
        if not all(-errors.dim() < axis < errors.dim() and axis for axis in self._axes):
            raise ValueError(
                f"dim={self._axes} must name axes of shape {tuple(errors.shape)}, after the batch's"
            )
        if weight is None:
            return _sums.total(errors.mean(self._axes).log(), None)
        means = (errors * weight).sum(self._axes) / weight.sum(self._axes)
        return _sums.total(means.log(), weight.amax(self._axes))

    def _value(self, *statistics: Any) -> Any:
        mean = self._ratio(*statistics)
        with np.errstate(divide="ignore"):
            log_error = np.log(mean) if self._axes is None else mean
        return 10 * (2 * math.log(self._width) - log_error) / math.log(self._base)


class StructuralSimilarityIndexMeasure(CatalogueMetric):
    """The mean SSIM of images `[N, C, H, W]` or volumes `[N, C, D, H, W]`, with a weight each.

    Only windows that lie wholly inside the image count. The defaults are those of Wang et al.,
    which in scikit-image are `gaussian_weights=True, use_sample_covariance=False`.

    Args:
        data_range: as in `PeakSignalNoiseRatio`.
        gaussian_kernel: a Gaussian window, or with False a uniform one.
        sigma: the Gaussian's standard deviation.
        kernel_size: the window's odd width. By default 3.5 sigma each way, or 11 if uniform.
        k1: sets the constant that steadies the ratio of means.
        k2: sets the constant that steadies the ratio of variances.
        sample_covariance: divides variances by one less than the window's pixels.

    Examples:
        >>> import torch
        >>> from pentad.metrics import StructuralSimilarityIndexMeasure
        >>> images = torch.rand(2, 3, 16, 16)
        >>> StructuralSimilarityIndexMeasure(data_range=1.0)(images, images)
        tensor(1.)
    """

    def __init__(
        self,
        data_range: DataRange,
        *,
        gaussian_kernel: bool = True,
        sigma: float = 1.5,
        kernel_size: int | None = None,
        k1: float = 0.01,
        k2: float = 0.03,
        sample_covariance: bool = False,
        **options: Unpack[Options],
    ) -> None:
        width, ends = _range(data_range)
        sigma = _inputs.positive("sigma", sigma)
        if not gaussian_kernel and sigma != 1.5:
            raise ValueError(f"sigma={sigma} needs gaussian_kernel=True")
        size = 2 * int(3.5 * sigma + 0.5) + 1 if kernel_size is None else kernel_size
        if _inputs.whole("kernel_size", size, 3) % 2 == 0:
            raise ValueError(f"kernel_size={size} must be odd")
        constants = tuple(
            (_inputs.positive(n, k) * width) ** 2 for n, k in (("k1", k1), ("k2", k2))
        )
        window = sigma if gaussian_kernel else "uniform"
        super().__init__(("ssim", ends, window, size, constants, sample_covariance), **options)
        self._ends, self._constants, self._unbiased = ends, constants, sample_covariance

        taps = np.exp(-(((np.arange(size) - size // 2) / sigma) ** 2) / 2 * gaussian_kernel)
        rows = [np.pad(taps / taps.sum(), (row, _BAND - 1 - row)) for row in range(_BAND)]
        self._band, self._size = torch.from_numpy(np.stack(rows)), size

    def forward(self, preds: Data, target: Data, weight: Data | None = None) -> Statistics:
        preds, target = _inputs.pair(preds, target)
        if not target.numel():
            return ()
        if preds.dim() not in (4, 5) or min(preds.shape[2:]) < self._size:
            raise ValueError(
                f"preds has shape {tuple(preds.shape)}, but must have (N, C, H, W) or "
                f"(N, C, D, H, W), with sides of at least the window's {self._size}"
            )
        weight = _inputs.weights(weight, preds.shape[:1], preds, self.validate)
        first, second = (_inputs.blank(x, weight).flatten(0, 1) for x in (preds, target))
        planes = max(1, (_CPU_CHUNK if preds.is_cpu else _ACCELERATOR_CHUNK) // first[0].numel())
        chunks = zip(first.split(planes), second.split(planes), strict=True)
        means = torch.cat([self._similarity(a, b) for a, b in chunks])
        statistics = _sums.total(means.reshape(len(preds), -1).mean(1), weight)
        if self.validate and not math.isfinite(statistics[0]):
            _inputs.check_finite(preds=first, target=second)
        return statistics

    def _similarity(self, a: Tensor, b: Tensor) -> Tensor:
        """The mean of each plane. In terms of `a + b` and `a - b`, it takes four filters."""
        planes, *outer, side = a.shape
        band, margin = self._band.to(a.device), self._size - 1
        # A filter reads and writes whole blocks, so each buffer ends in some zeros.
        size = 4 * a.numel()
        padding = _BAND * max(a.numel() // outer[0], size // side)
        both = a.new_empty((2, size + padding), dtype=torch.float64)
        both[:, size:] = 0
        maps, spare = both.unbind()
        total, gap, first, second = maps[:size].view(4, *outer, planes, side).unbind()
        first.copy_(_clamped(a, self._ends).movedim(0, -2))
        second.copy_(_clamped(b, self._ends).movedim(0, -2))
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
        total += 2 * self._constants[0]
        total_variance += 2 * self._constants[1] * scale
        above = torch.sub(total, gap, out=maps[: total.numel()].view(total.shape))
        above /= total.add_(gap)
        above *= torch.sub(total_variance, gap_variance, out=total)
        above /= total_variance.add_(gap_variance)
        return above.mean(0).view(-1, planes).mean(0)

    def _value(self, *statistics: Any) -> Any:
        return self._ratio(*statistics)
