"""What calibration records of a tensor, and the ranges and smoothing that follow from it."""

from __future__ import annotations

import dataclasses
import math

import torch
from torch import Tensor

from .. import _ranges
from .._layers.quantization import LARGEST
from .._precision import Quantization

_DROPPED_BITS = 17  # of a float32, which leaves 64 bins to an octave
_BINS = 1 << (31 - _DROPPED_BITS)
_STRENGTHS = (0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
# Smoothing brings many channels up to the limit, so that new data would pass it in some.
_HEADROOM = 1.4
# A channel that was quiet in calibration may be loud on other data, as after a GELU. So each is
# taken to reach at least as far as this share of the channels did, and only outliers are smoothed.
_ORDINARY = 0.98
_FP8_NOISE = 2.0**-10  # the mean squared relative error of three bits of mantissa
_FP8_LEAST_STEP = 2.0**-9


def without_masks(values: Tensor) -> Tensor:
    """Zeros for infinities and NaN, and for a mask's constant, such as -1e9, far from the rest.

    A scale that held those would turn every real value to 0.
    """
    values = values.float()
    if not values.numel() or all(abs(end) < 1e8 for end in torch.aminmax(values)):
        return values
    values = values.nan_to_num(0, 0, 0)
    sizes = values.abs()
    ordinary = sizes < 1e8
    if not ordinary.all() and 0 < sizes.where(ordinary, 0).max() < sizes[~ordinary].min() / 2**14:
        return values.where(ordinary, 0)
    return values


@dataclasses.dataclass
class Extremes:
    """The least and greatest finite value."""

    low: float = math.inf
    high: float = -math.inf

    def add(self, values: Tensor) -> None:
        if values.numel():
            low, high = map(float, torch.aminmax(values))
            if math.isfinite(low) and math.isfinite(high):
                self.low, self.high = min(self.low, low), max(self.high, high)
            else:
                self.add(values[values.isfinite()])

    @property
    def range(self) -> _ranges.Range | None:
        return (self.low, self.high) if self.low <= self.high else None


class Channels:
    """Each channel's largest magnitude and mean square, and if asked their products' means."""

    def __init__(self, width: int, with_products: bool) -> None:
        self.largest, self._squares, self.rows = torch.zeros(width), torch.zeros(width).double(), 0
        self.products = torch.zeros(width, width) if with_products else None

    def add(self, values: Tensor, axis: int) -> None:
        if not values.numel():
            return
        rows = without_masks(values).movedim(axis, -1).reshape(-1, len(self.largest))
        self.largest = torch.maximum(self.largest, rows.abs().amax(0))
        self._squares += rows.square().sum(0)
        self.rows += len(rows)
        if self.products is not None:
            self.products.addmm_(rows.T, rows)

    def smoothing(
        self, weight: Tensor, settings: Quantization, storage: torch.dtype
    ) -> Tensor | None:
        """SmoothQuant's factors for the `[outputs, inputs]` weight of all that read this tensor."""
        if settings.smoothing is None or not self.largest.any() or not weight.any():
            return None
        reach = self.largest.clamp(min=self.largest.quantile(_ORDINARY, interpolation="lower"))
        sizes, columns = (
            each.clamp(min=float(each.max()) * 1e-5) for each in (reach, weight.abs().amax(0))
        )

        def factors(strength: float) -> Tensor:
            result: Tensor = sizes**strength / columns ** (1 - strength)
            return result / result.log().mean().exp()

        if not isinstance(settings.smoothing, str):
            return factors(settings.smoothing)
        choices = [torch.ones_like(sizes), *map(factors, _STRENGTHS)]
        noises = [self._noise(weight, reach, each, settings, storage) for each in choices]
        best = noises.index(min(noises))
        # Smoothing costs a multiplication, so it must earn that.
        return choices[best] if noises[best] < 0.5 * noises[0] else None

    def _noise(
        self,
        weight: Tensor,
        reach: Tensor,
        factors: Tensor,
        settings: Quantization,
        storage: torch.dtype,
    ) -> float:
        """The expected squared error of the product, if rounding errors are independent."""
        power = (self._squares / self.rows).float() / factors**2
        weight = weight * factors
        step = (reach / factors).max() / LARGEST[storage]
        if storage == torch.int8:
            of_x = torch.minimum(step**2 / 12, power)
        else:
            of_x = torch.minimum((step * _FP8_LEAST_STEP) ** 2 / 12 + _FP8_NOISE * power, power)
        squares = weight.square().sum(0)
        levels = 7 if settings.weights == "int4" else 127
        of_weight = _FP8_NOISE * squares
        if settings.weights != "fp8":
            of_weight = (weight.abs().amax(1) / levels).square().sum() / 12
        return float((of_x * squares + of_weight * power).sum())


class Histogram:
    """Of magnitudes. The bins are spaced by ratio, so one pass suffices, in any order and scale."""

    def __init__(self, is_smoothed: bool) -> None:
        self.counts, self.largest = torch.zeros(_BINS, dtype=torch.int64), 0.0
        self.is_smoothed = is_smoothed

    def add(self, values: Tensor) -> None:
        if values.numel():
            sizes = values.abs().flatten()
            self.largest = max(self.largest, float(sizes.max()))
            self.counts += torch.bincount(sizes.view(torch.int32) >> _DROPPED_BITS, minlength=_BINS)

    def limit(
        self, settings: Quantization, storage: torch.dtype, known: _ranges.Range | None
    ) -> float:
        """The largest magnitude to keep. A `known` range clips nothing, so it wins near ties."""
        if settings.calibrator == "max" or not self.largest:
            return self.largest
        bins = self.counts.nonzero().flatten().int()
        counts = self.counts[bins].double()
        if settings.calibrator == "percentile":
            total = counts.cumsum(0)
            last = bins[
                torch.searchsorted(total, total[-1] * settings.percentile / 100).clamp(
                    max=len(bins) - 1
                )
            ]
            edge = float(((last + 1) << _DROPPED_BITS).view(torch.float32))
            return min(edge, self.largest) if last else self.largest
        if self.is_smoothed:
            return _HEADROOM * self.largest
        bound = max(_ranges.magnitude(known), self.largest) if known else math.inf
        if storage != torch.int8:  # FP8's error is relative, so clipping gains nothing
            return bound if bound <= 2 * self.largest else self.largest
        middles = (bins << _DROPPED_BITS | 1 << (_DROPPED_BITS - 1)).view(torch.float32).double()
        limits = torch.cat(
            [self.largest * torch.logspace(0, -4, 129, 2), torch.tensor([bound])]
        ).double()
        rounding = torch.minimum((limits[:, None] / 127) ** 2 / 12, middles**2)
        errors = torch.maximum((middles - limits[:, None]).clamp(min=0) ** 2, rounding) @ counts
        best = int(errors[:-1].argmin())
        best = best if 2 * errors[best] < errors[0] else 0
        return (
            bound
            if math.isfinite(bound) and errors[-1] <= 1.25 * errors[best]
            else float(limits[best])
        )
