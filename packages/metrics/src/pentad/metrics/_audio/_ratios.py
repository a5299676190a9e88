"""Signal-to-noise and signal-to-distortion ratios, in decibels."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Unpack

import numpy as np
import torch
from torch import Tensor

from pentad.metrics._core import _inputs, _pytree
from pentad.metrics._core._catalogue import Options, Statistics
from pentad.metrics._core._functional import tensor_of
from pentad.metrics._core._inputs import Data
from pentad.metrics._statistics import _blockwise
from pentad.metrics._statistics._reduction import ReducedMetric, Reduction


class _Ratio(ReducedMetric):
    """A ratio for each signal, whose samples lie on the last `axes` axes."""

    higher_is_better = True

    def __init__(
        self,
        scale_invariant: bool,
        zero_mean: bool,
        axes: int,
        reduction: Reduction,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(("snr", scale_invariant, zero_mean, axes), reduction, **options)
        self._rescales, self._centres, self._axes = scale_invariant, zero_mean, axes

    def forward(self, preds: Data, target: Data, weight: Data | None = None) -> Statistics:
        preds, target = _inputs.pair(preds, target)
        if not target.numel():
            return ()
        if target.dim() < self._axes or target.shape[-1] == 1:
            axes = "time" if self._axes == 1 else "sources, time"
            raise ValueError(f"preds has shape {tuple(preds.shape)}, but must have (..., {axes})")
        signals, each = target.shape[: -self._axes], target.shape[-self._axes :]
        weight = _inputs.weights(weight, signals, preds, self.validate)
        preds, target = (_inputs.zero_masked(x, weight).reshape(-1, *each) for x in (preds, target))
        # Added to each energy, so that silence and a perfect estimate have finite ratios.
        is_single = self._like_torchmetrics and preds.dtype != torch.float64
        floor = 2.0**-23 if is_single else 2.0**-52
        ratios = self._in_one_pass(preds, target, floor)
        if ratios is None:
            blocks = _blockwise.in_double(preds, target)
            ratios = torch.cat([self._from_residual(a, b, floor) for a, b in blocks])
        ratios = ratios.log10_().mul_(10).view(signals or 1)
        if self.validate and not math.isfinite(ratios.sum()):
            _inputs.refuse_squares(preds=preds, target=target)
        return self._reduced(ratios, weight if weight is None else weight.reshape(ratios.shape))

    def _in_one_pass(self, preds: Tensor, target: Tensor, floor: float) -> Tensor | None:
        if not preds.is_cpu or _blockwise.is_few(preds):
            return None
        length = preds.shape[-1]
        a, b = (_pytree.to_array(x).reshape(-1, length) for x in (preds, target))
        with np.errstate(all="ignore"):
            sums = _blockwise.row_products(a, b, self._centres).reshape(5, len(preds), -1)
        return self._from_sums(sums, length, floor)

    def _of_pairs(self, preds: Tensor, target: Tensor) -> Tensor | None:
        """`[N, true, predicted]` decibels of `[N, sources, time]`, where one pass gives them."""
        if not preds.is_cpu or preds.dim() != 3 or _blockwise.is_few(preds):
            return None
        count, sources, length = preds.shape
        sums = _blockwise.pair_products(preds, target).reshape(5, -1, 1)
        ratios = self._from_sums(sums, length, 2.0**-52)
        return None if ratios is None else ratios.log10_().mul_(10).view(count, sources, sources)

    def _from_sums(self, sums: Any, length: int, floor: float) -> Tensor | None:
        """Of `row_products`; None where their differences would cost over 17 of 53 bits."""
        with np.errstate(all="ignore"):
            given, both, true = raw = sums[:3].sum(2)
            if self._centres:
                given, both, true = raw - (sums[[3, 3, 4]] * sums[[3, 4, 4]]).sum(2) / length
            gain = (both + floor) / (true + floor) if self._rescales else 1
            signal = gain * gain * true
            noise = given - 2 * gain * both + signal
            if np.all((noise > 1e-5 * (raw[0] + gain * gain * raw[2])) & (true > 1e-5 * raw[2])):
                return torch.from_numpy((signal + floor) / (noise + floor))
        return None

    def _from_residual(self, preds: Tensor, target: Tensor, floor: float) -> Tensor:
        if self._centres:
            preds -= preds.mean(-1, keepdim=True)
            target -= target.mean(-1, keepdim=True)
        preds, target = preds.flatten(1), target.flatten(1)
        signal = (target * target).sum(1)
        if self._rescales:
            gain = (preds * target).sum(1).add_(floor).div_(signal + floor)
            noise = preds.addcmul_(gain[:, None], target, value=-1)
            signal *= gain * gain
        else:
            noise = preds.sub_(target)
        return signal.add_(floor).div_(noise.square_().sum(1).add_(floor))


class SignalNoiseRatio(_Ratio):
    """SNR: `10 log10(|target|^2 / |target - preds|^2)` of each signal in `[..., time]`.

    Args:
        zero_mean: each signal's mean is subtracted first.
        reduction: the `"mean"` over the signals, their `"sum"`, or each one's (`"none"`).

    Examples:
        >>> from pentad.metrics import SignalNoiseRatio
        >>> SignalNoiseRatio()([1.1, -0.9], [1.0, -1.0])
        tensor(20.)
    """

    def __init__(
        self, zero_mean: bool = False, *, reduction: Reduction = "mean", **options: Unpack[Options]
    ) -> None:
        super().__init__(False, zero_mean, 1, reduction, **options)


class ScaleInvariantSignalDistortionRatio(_Ratio):
    """SI-SDR: `SignalNoiseRatio`, with the target scaled to lie closest to the prediction.

    Examples:
        >>> from pentad.metrics import ScaleInvariantSignalDistortionRatio
        >>> ScaleInvariantSignalDistortionRatio()([11.0, -9.0], [1.0, -1.0])
        tensor(20.)
    """

    def __init__(
        self, zero_mean: bool = False, *, reduction: Reduction = "mean", **options: Unpack[Options]
    ) -> None:
        super().__init__(True, zero_mean, 1, reduction, **options)


class ScaleInvariantSignalNoiseRatio(_Ratio):
    """SI-SNR: `ScaleInvariantSignalDistortionRatio` with `zero_mean=True`.

    Examples:
        >>> from pentad.metrics import ScaleInvariantSignalNoiseRatio
        >>> ScaleInvariantSignalNoiseRatio()([16.0, -4.0, 14.0, -6.0], [1.0, -1.0, 1.0, -1.0])
        tensor(20.)
    """

    def __init__(self, *, reduction: Reduction = "mean", **options: Unpack[Options]) -> None:
        super().__init__(True, True, 1, reduction, **options)


class SourceAggregatedSignalDistortionRatio(_Ratio):
    """SA-SDR of `[..., sources, time]`: one ratio of the energies of all of a mixture's sources.

    Args:
        scale_invariant: the targets of a mixture are scaled together, as in SI-SDR.
        zero_mean: each source's mean is subtracted first.
        reduction: the `"mean"` over the mixtures, their `"sum"`, or each one's (`"none"`).

    Examples:
        >>> from pentad.metrics import SourceAggregatedSignalDistortionRatio
        >>> metric = SourceAggregatedSignalDistortionRatio(scale_invariant=False)
        >>> metric([[1.0, -1.0], [0.1, 0.1]], [[1.0, -1.0], [0.0, 0.0]])
        tensor(20.)
    """

    def __init__(
        self,
        scale_invariant: bool = True,
        zero_mean: bool = False,
        *,
        reduction: Reduction = "mean",
        **options: Unpack[Options],
    ) -> None:
        super().__init__(scale_invariant, zero_mean, 2, reduction, **options)


def signal_noise_ratio(
    preds: Data,
    target: Data,
    zero_mean: bool = False,
    *,
    reduction: Reduction = "mean",
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`SignalNoiseRatio` of one batch."""
    metric = SignalNoiseRatio(zero_mean, reduction=reduction, validate=validate)
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def scale_invariant_signal_distortion_ratio(
    preds: Data,
    target: Data,
    zero_mean: bool = False,
    *,
    reduction: Reduction = "mean",
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`ScaleInvariantSignalDistortionRatio` of one batch."""
    metric = ScaleInvariantSignalDistortionRatio(zero_mean, reduction=reduction, validate=validate)
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def scale_invariant_signal_noise_ratio(
    preds: Data,
    target: Data,
    *,
    reduction: Reduction = "mean",
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`ScaleInvariantSignalNoiseRatio` of one batch."""
    metric = ScaleInvariantSignalNoiseRatio(reduction=reduction, validate=validate)
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def source_aggregated_signal_distortion_ratio(
    preds: Data,
    target: Data,
    scale_invariant: bool = True,
    zero_mean: bool = False,
    *,
    reduction: Reduction = "mean",
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`SourceAggregatedSignalDistortionRatio` of one batch."""
    metric = SourceAggregatedSignalDistortionRatio(
        scale_invariant, zero_mean, reduction=reduction, validate=validate
    )
    return tensor_of(metric, preds=preds, target=target, weight=weight)


#: The functions that score one source against another, each with its metric.
OF_ONE_SOURCE: dict[Callable[..., Tensor], Callable[[], _Ratio]] = {
    signal_noise_ratio: SignalNoiseRatio,
    scale_invariant_signal_distortion_ratio: ScaleInvariantSignalDistortionRatio,
    scale_invariant_signal_noise_ratio: ScaleInvariantSignalNoiseRatio,
}
