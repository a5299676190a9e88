"""Quantizes the operands of products, with ranges that calibration has measured."""

from __future__ import annotations

import dataclasses
import math

import torch

from .. import _ranges
from .._layers import quantization
from .._layers.value import Value
from .._trt import ITensor

_DROPPED_BITS = 17  # of a float32, which leaves 64 bins to an octave
_BINS = 1 << (31 - _DROPPED_BITS)


@dataclasses.dataclass
class Observation:
    """The finite values that one tensor took: their extremes, and a histogram of magnitudes.

    The bins are spaced by ratio, so one pass suffices, in any order and at any scale.
    """

    low: float = math.inf
    high: float = -math.inf
    counts: torch.Tensor | None = None

    def add(self, values: torch.Tensor, histogram: bool) -> None:
        values = values.float()
        if not values.isfinite().all():
            values = values[values.isfinite()]
        if values.numel() == 0:
            return
        low, high = torch.aminmax(values)
        self.low, self.high = min(self.low, float(low)), max(self.high, float(high))
        if histogram:
            bins = values.abs().flatten().view(torch.int32) >> _DROPPED_BITS
            counts = torch.bincount(bins, minlength=_BINS)
            self.counts = counts if self.counts is None else self.counts + counts

    @property
    def range(self) -> _ranges.Range | None:
        return (self.low, self.high) if self.low <= self.high else None

    def int8_errors(self, limits: torch.Tensor) -> torch.Tensor:
        """The summed squared error of quantizing to 127 steps up to each of `limits`."""
        assert self.counts is not None
        bins = self.counts.nonzero().flatten().int()
        middles = (bins << _DROPPED_BITS | 1 << (_DROPPED_BITS - 1)).view(torch.float32).double()
        limits = limits.double()[:, None]
        rounding = torch.minimum((limits / 127) ** 2 / 12, middles**2)
        errors = torch.maximum((middles - limits).clamp(min=0) ** 2, rounding)
        return errors @ self.counts[bins].double()


class Quantizer:
    """Used twice on one program: to list the tensors to measure, then with their observations."""

    def __init__(self, precision: str, observed: dict[str, Observation] | None = None) -> None:
        self.storage = quantization.STORAGE[precision]
        self.observed = observed
        self.sites: dict[str, ITensor] = {}

    def quantize(self, x: Value, node: str, channel_axis: int | None) -> Value:
        if x.constant is not None:
            if self.observed is None or x.constant.numel() == 0:
                return x
            if channel_axis is not None:
                return quantization.quantized_weight(x, channel_axis, self.storage)
            return quantization.round_trip(x, float(x.constant.abs().max()), self.storage)
        return x.shared("quantized", lambda: self._activation(x, node))

    def _activation(self, x: Value, node: str) -> Value:
        site = f"{node}:{len(self.sites)}"
        self.sites[site] = x.trt
        if self.observed is None:
            return x
        seen = self.observed[site]
        if seen.range is None:
            raise ValueError(f"calibration gave no finite value for an operand of {node}")
        limit = self._limit(seen, _ranges.magnitude(seen.range), x.network.range_of(x.trt))
        return quantization.round_trip(x, limit, self.storage)

    def _limit(self, seen: Observation, largest: float, known: _ranges.Range | None) -> float:
        """The known range, which clips nothing, unless a narrower one halves the error."""
        bound = max(_ranges.magnitude(known), largest) if known else largest
        if self.storage != torch.int8 or largest == 0:  # FP8's error does not grow with its range
            return bound if math.isfinite(bound) else largest
        limits = torch.cat([largest * torch.logspace(0, -4, 129, 2), torch.tensor([bound])])
        errors = seen.int8_errors(limits)
        best = errors[:-1].argmin()
        return bound if errors[-1] <= 2 * errors[best] else float(limits[best])
