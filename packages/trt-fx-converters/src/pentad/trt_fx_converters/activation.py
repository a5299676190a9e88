"""Activation layers for networks built by hand, in the calling convention of Torch-TensorRT's FX
converters.

Every function takes these arguments, and returns the output tensor:

- `network`: a `Network`, or a bare `INetworkDefinition`, which tracks no ranges.
- `target`, `source_ir`, `name`: the operator, its dialect (a `SourceIR` or None) and the node.
  Together they name the layer.
- `input_val`: a TensorRT tensor. Anything else raises `RuntimeError`.

If the input has a range, the output gets the tightest range that holds all its values. In a
network whose precision is "int8" or "fp8", an output with a finite range is then quantized.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from . import _ranges
from ._layers import quantization
from ._layers.value import Value
from ._network import Network
from ._source_ir import SourceIR
from ._trt import INetworkDefinition, ITensor, trt

__all__ = [
    "convert_activation",
    "elu",
    "hardtanh",
    "leaky_relu",
    "relu",
    "selu",
    "sigmoid",
    "tanh",
]


def convert_activation(
    network: Network | INetworkDefinition,
    target: Any,
    source_ir: SourceIR | None,
    name: str,
    operation_type: Any,
    input_val: ITensor,
    alpha: float | None = None,
    beta: float | None = None,
    dyn_range_fn: Callable[[tuple[float, float]], tuple[float, float]] | None = None,
) -> ITensor:
    """Adds any of TensorRT's activations.

    Args:
        network: see the module.
        target: see the module.
        source_ir: see the module.
        name: see the module.
        operation_type: a `trt.ActivationType`.
        input_val: see the module.
        alpha: the layer's first parameter; None leaves TensorRT's default.
        beta: its second.
        dyn_range_fn: maps the input's `(low, high)` to the output's. Without it the output has
            no range.
    """
    if not isinstance(input_val, trt.ITensor):
        raise RuntimeError(
            f"{name}: {operation_type} needs a TensorRT tensor as input_val, but got "
            f"{type(input_val).__name__}. Add a constant with Network.constant first."
        )
    if not isinstance(network, Network | trt.INetworkDefinition):
        raise TypeError(f"network must be a Network or an INetworkDefinition, not {network!r}")
    if source_ir is not None and not isinstance(source_ir, SourceIR):
        raise TypeError(f"source_ir={source_ir!r} is neither None nor a SourceIR")
    for label, parameter in (("alpha", alpha), ("beta", beta)):
        if parameter is not None and math.isnan(parameter):
            raise ValueError(f"{name}: {label} is NaN")

    definition = network.trt if isinstance(network, Network) else network
    layer = definition.add_activation(input_val, operation_type)
    if layer is None:
        raise RuntimeError(f"{name}: TensorRT refused the layer; is input_val of this network?")
    if alpha is not None:
        layer.alpha = alpha
    if beta is not None:
        layer.beta = beta
    operator = getattr(target, "__name__", target)
    layer.name = (
        f"[{operation_type.name}]-[{source_ir or SourceIR.UNKNOWN}_ops.{operator}]-[{name}]"
    )
    output = layer.get_output(0)

    known = network.range_of(input_val) if isinstance(network, Network) else None
    if known is None or dyn_range_fn is None:
        return output
    low, high = dyn_range_fn(known)
    network.set_range(output, low, high)
    storage = quantization.STORAGE.get(network.precision or "")
    magnitude = _ranges.magnitude((low, high))
    if storage is not None and math.isfinite(magnitude):
        output = quantization.round_trip(Value(network, output), magnitude, storage).trt
        network.set_range(output, low, high)
    return output


def relu(
    network: Network | INetworkDefinition,
    target: Any,
    source_ir: SourceIR | None,
    name: str,
    input_val: ITensor,
) -> ITensor:
    """`max(x, 0)`."""
    kind = trt.ActivationType.RELU
    return convert_activation(
        network, target, source_ir, name, kind, input_val, dyn_range_fn=_ranges.relu
    )


def sigmoid(
    network: Network | INetworkDefinition,
    target: Any,
    source_ir: SourceIR | None,
    name: str,
    input_val: ITensor,
) -> ITensor:
    """`1 / (1 + exp(-x))`."""
    kind = trt.ActivationType.SIGMOID
    return convert_activation(
        network, target, source_ir, name, kind, input_val, dyn_range_fn=_ranges.sigmoid
    )


def tanh(
    network: Network | INetworkDefinition,
    target: Any,
    source_ir: SourceIR | None,
    name: str,
    input_val: ITensor,
) -> ITensor:
    """The hyperbolic tangent."""
    kind = trt.ActivationType.TANH
    return convert_activation(
        network, target, source_ir, name, kind, input_val, dyn_range_fn=_ranges.tanh
    )


def selu(
    network: Network | INetworkDefinition,
    target: Any,
    source_ir: SourceIR | None,
    name: str,
    input_val: ITensor,
) -> ITensor:
    """`1.0507 * elu(x, 1.6733)`, with the constants of `torch.selu`."""
    alpha, scale = _ranges.SELU_ALPHA, _ranges.SELU_SCALE
    kind = trt.ActivationType.SELU
    return convert_activation(
        network, target, source_ir, name, kind, input_val, alpha, scale, _ranges.selu
    )


def leaky_relu(
    network: Network | INetworkDefinition,
    target: Any,
    source_ir: SourceIR | None,
    name: str,
    input_val: ITensor,
    alpha: float | None,
) -> ITensor:
    """`x` where it is positive, else `alpha * x`. None is torch's default slope, 0.01."""
    slope = 0.01 if alpha is None else alpha
    rule = _ranges.leaky_relu(slope)
    kind = trt.ActivationType.LEAKY_RELU
    return convert_activation(network, target, source_ir, name, kind, input_val, slope, None, rule)


def elu(
    network: Network | INetworkDefinition,
    target: Any,
    source_ir: SourceIR | None,
    name: str,
    input_val: ITensor,
    alpha: float | None,
) -> ITensor:
    """`x` where it is positive, else `alpha * (exp(x) - 1)`. None is torch's default, 1."""
    depth = 1.0 if alpha is None else alpha
    rule = _ranges.elu(depth)
    kind = trt.ActivationType.ELU
    return convert_activation(network, target, source_ir, name, kind, input_val, depth, None, rule)


def hardtanh(
    network: Network | INetworkDefinition,
    target: Any,
    source_ir: SourceIR | None,
    name: str,
    input_val: ITensor,
    alpha: float | None = None,
    beta: float | None = None,
) -> ITensor:
    """`x` clipped to `[alpha, beta]`, by default to `[-1, 1]`."""
    low, high = -1.0 if alpha is None else alpha, 1.0 if beta is None else beta
    if low > high:
        raise ValueError(f"{name}: the lower bound alpha={low} is above the upper, beta={high}")
    rule = _ranges.clip(low, high)
    kind = trt.ActivationType.CLIP
    return convert_activation(network, target, source_ir, name, kind, input_val, low, high, rule)
