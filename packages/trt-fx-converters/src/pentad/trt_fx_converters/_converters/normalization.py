"""Layer, group, instance, batch and RMS normalisation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from .. import _trt
from .._errors import TRAINING_MODE, Refusal
from .._layers.arithmetic import axes_mask, reduce
from .._layers.movement import along, full
from .._layers.value import Size, Value, product
from .._lowering.call import Call
from .._lowering.registry import converts

_EVAL = "Not in training mode, unless it keeps no running statistics."


def _native(
    x: Value, axes: Sequence[int], eps: float, shape: Sequence[Size], *affine: Value | None
) -> Value:
    """TensorRT's own layer, which always has a scale and a bias, here of this `shape`."""
    network = x.network
    scale, bias = (
        (full(network, shape, neutral, x.dtype) if given is None else given.reshape(shape)).trt
        for neutral, given in zip((1, 0), affine or (None, None), strict=True)
    )
    layer = _trt.add_normalization(network.trt, x.trt, scale, bias, axes_mask(axes, x.rank))
    result = x.result(layer)
    layer.epsilon = eps
    return result


def _moments(x: Value, axes: Sequence[int], eps: float) -> tuple[Value, Value]:
    """The mean, and the reciprocal of the standard deviation."""
    mean = reduce(x, "AVG", axes, keep=True)
    centred = x - mean
    return mean, _reciprocal_root(reduce(centred * centred, "AVG", axes, keep=True), eps)


def _reciprocal_root(variance: Value, eps: float) -> Value:
    return (variance + eps).unary("SQRT").unary("RECIP")


def _affine(x: Value, weight: Value | None, bias: Value | None) -> Value:
    x = x if weight is None else x * along(weight, 1, x.rank)
    return x if bias is None else x + along(bias, 1, x.rank)


def _wants_moments(call: Call) -> bool:
    return call.uses(1) or call.uses(2)


@converts("layer_norm", "native_layer_norm")
def layer_norm(
    call: Call,
    x: Value,
    shape: Sequence[Size],
    weight: Value | None,
    bias: Value | None,
    eps: float,
) -> Any:
    axes = list(range(-len(shape), 0))
    lifted = x.unsqueeze(0) if x.rank == len(shape) else x  # TensorRT wants a batch axis
    result = _native(lifted, axes, eps, [*[1] * (lifted.rank - len(shape)), *shape], weight, bias)
    result = result if lifted is x else result.squeeze(0)
    if isinstance(call.result, torch.Tensor):
        return result
    return result, *(_moments(x, axes, eps) if _wants_moments(call) else (None, None))


def _grouped(x: Value, groups: int) -> Value:
    return x.reshape([x.size(0), groups, product([x.size(1) // groups, *x.sizes()[2:]])])


@converts("group_norm")
def group_norm(
    call: Call, x: Value, groups: int, weight: Value | None, bias: Value | None, eps: float
) -> Value:
    # TensorRT versions disagree on whether a grouped layer scales by group or by channel.
    normalized = _native(_grouped(x, groups), [2], eps, [1, groups, 1])
    return _affine(normalized.reshape(x.sizes()), weight, bias)


@converts("native_group_norm")
def native_group_norm(
    call: Call, x: Value, weight: Value | None, bias: Value | None, *settings: Any
) -> Any:
    groups, eps = settings[-2:]
    result = group_norm(call, x, groups, weight, bias, eps)
    if not _wants_moments(call):
        return result, None, None
    return result, *(each.squeeze(2) for each in _moments(_grouped(x, groups), [2], eps))


@converts("instance_norm", limits=_EVAL)
def instance_norm(
    call: Call, x: Value, weight: Value | None, bias: Value | None, *rest: Any
) -> Any:
    mean, _, own_statistics, _, eps = rest[:5]
    if mean is not None or not own_statistics:
        return batch_norm(call, x, weight, bias, *rest[:5])
    shape = [1, x.size(1), *[1] * (x.rank - 2)]
    return _native(x, range(2, x.rank), eps, shape, weight, bias)


@converts("batch_norm", "native_batch_norm", "_native_batch_norm_legit", limits=_EVAL)
def batch_norm(
    call: Call,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value | None,
    variance: Value | None,
    training: bool,
    _momentum: float,
    eps: float,
) -> Any:
    if mean is None or variance is None:
        centre, gain = _moments(x, [0, *range(2, x.rank)], eps)
        moments = centre.reshape([x.size(1)]), gain.reshape([x.size(1)])
        result = _affine((x - centre) * gain, weight, bias)
    elif training:
        raise Refusal(f"the normalisation is {TRAINING_MODE}")
    else:
        moments = (call.constant(torch.empty(0, device="cpu")),) * 2
        result = _with_statistics(x, weight, bias, mean, variance, eps)
    if isinstance(call.result, torch.Tensor):
        return result
    return result, *(each if call.uses(i) else None for i, each in enumerate(moments, 1))


def _with_statistics(
    x: Value, weight: Value | None, bias: Value | None, mean: Value, variance: Value, eps: float
) -> Value:
    factor = 1 if weight is None else weight.constant
    if variance.constant is not None and factor is not None:
        weight = Value(x.network, (variance.constant + eps).rsqrt() * factor)
    else:
        weight = _reciprocal_root(variance, eps) * (1 if weight is None else weight)
    return _affine(x - along(mean, 1, x.rank), weight, bias)


@converts("_native_batch_norm_legit_no_training")
def batch_norm_in_eval(call: Call, *arguments: Any) -> Any:
    return batch_norm(call, *arguments[:5], False, *arguments[5:])  # type: ignore[call-arg]


@converts("_native_batch_norm_legit.no_stats")
def batch_norm_without_statistics(call: Call, *arguments: Any) -> Any:
    return batch_norm(call, *arguments[:3], None, None, *arguments[3:])  # type: ignore[call-arg]


@converts("_native_batch_norm_legit_functional", limits="Not in training mode.")
def functional_batch_norm(call: Call, *arguments: Any) -> Any:
    return *batch_norm(call, *arguments), *arguments[3:5]


@converts("rms_norm")
def rms_norm(
    call: Call, x: Value, shape: Sequence[Size], weight: Value | None, eps: float | None
) -> Value:
    eps = torch.finfo(torch.float32).eps if eps is None else eps
    result = x * _reciprocal_root(reduce(x * x, "AVG", range(-len(shape), 0), keep=True), eps)
    return result if weight is None else result * weight
