"""TorchMetrics' audio metrics."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pentad import metrics as native
from pentad.metrics._core import _inputs
from pentad.metrics.compat._core._gradients import refusing_backward
from pentad.metrics.compat._core._modules import absent, export_function, install
from pentad.metrics.compat._core._twin import Options, Row, over


def _pair(options: Options, preds: Any, target: Any) -> Options:
    return {"preds": preds, "target": target}


def _spectra(options: Options, preds: Tensor, target: Tensor) -> Options:
    """A spectrogram's real and imaginary parts, as one signal."""
    parts = [torch.view_as_real(x) if x.is_complex() else x for x in (preds, target)]
    if any(x.dim() < 3 or x.shape[-1] != 2 for x in parts):
        raise ValueError("preds and target must be complex, or have (..., frequency, time, 2)")
    return _pair(options, *(x.flatten(-3) for x in parts))


def _row(
    name: str,
    module: str,
    arguments: str,
    prepare: Callable[..., Options] = _pair,
    over_class: Any = None,
) -> Row:
    """The class gives the mean, and the function a value for each signal."""
    cls, axes = over_class or getattr(native, name), 2 if "Aggregated" in name else 1

    def noting_shape(options: Options, **batch: Any) -> Options:
        batch = prepare(options, **batch)
        options["signals"] = batch["target"].shape[:-axes]
        return batch

    each = {
        "build": functools.partial(cls, reduction="none"),
        "prepare": noting_shape,
        "finish": lambda options, values: values.reshape(options["signals"]),
    }
    return Row(name, module, arguments, cls, prepare=prepare, for_function=each, has_gradient=True)


@over(native.PermutationInvariantTraining)
def _pit(metric_func: Any, mode: Any, eval_func: Any, kwargs: Options) -> Any:
    function = functools.partial(metric_func, **kwargs) if kwargs else metric_func
    return native.PermutationInvariantTraining(function, mode, eval_func)


_ZERO_MEAN = "zero_mean=False"
_PIT = Row(
    "PermutationInvariantTraining",
    "pit",
    "metric_func mode='speaker-wise' eval_func='max' **kwargs",
    _pit,
    function="",
    has_gradient=True,
)
install(
    __name__,
    [
        _row("SignalNoiseRatio", "snr", _ZERO_MEAN),
        _row("ScaleInvariantSignalNoiseRatio", "snr", ""),
        _row(
            "ComplexScaleInvariantSignalNoiseRatio",
            "snr",
            _ZERO_MEAN,
            _spectra,
            native.ScaleInvariantSignalDistortionRatio,
        ),
        _row("ScaleInvariantSignalDistortionRatio", "sdr", _ZERO_MEAN),
        _row("SourceAggregatedSignalDistortionRatio", "sdr", f"scale_invariant=True {_ZERO_MEAN}"),
        _PIT,
    ],
)


def _best_permutation(
    preds: Tensor,
    target: Tensor,
    metric_func: Any,
    mode: str = "speaker-wise",
    eval_func: str = "max",
    **kwargs: Any,
) -> tuple[Tensor, Tensor]:
    """Each mixture's best score, and the order of its predicted sources that gives it."""
    options = {"metric_func": metric_func, "mode": mode, "eval_func": eval_func, "kwargs": kwargs}
    scores, orders = _PIT.metric(options)._best(*_inputs.pair(preds, target))
    scores = scores.to(_inputs.result_dtype(preds, target))
    return refusing_backward("permutation_invariant_training", scores, (preds, target)), orders


def _permuted(preds: Tensor, perm: Tensor) -> Tensor:
    """Each mixture's sources in that order."""
    return preds[torch.arange(len(preds), device=perm.device)[:, None], perm]


export_function("audio", "pit", "permutation_invariant_training", _best_permutation)
export_function("audio", "pit", "pit_permutate", _permuted)


def __getattr__(name: str) -> Any:
    return absent(__name__, name)
