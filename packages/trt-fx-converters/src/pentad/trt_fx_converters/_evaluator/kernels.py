"""The table of layer kernels, and how a kernel reads its layer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np
import torch

from .._trt import ILayer, trt

Kernel: TypeAlias = Callable[..., Any]
_K = TypeVar("_K", bound=Kernel)

# By the name of the layer type: the class that exposes its attributes, and its kernel.
KERNELS: dict[str, tuple[str, Kernel]] = {}


def kernel(layer_type: str, class_name: str) -> Callable[[_K], _K]:
    """Registers `function(layer, *inputs)`. Floating-point inputs arrive in float32."""

    def register(function: _K) -> _K:
        KERNELS[layer_type] = (class_name, function)
        return function

    return register


def type_of(layer: ILayer) -> str:
    # Some subclasses shadow `type` with their own attribute.
    return str(trt.ILayer.type.fget(layer).name)


def axes_of(mask: int, rank: int) -> list[int]:
    return [axis for axis in range(rank) if mask >> axis & 1]


def read(weights: Any) -> torch.Tensor | None:
    """A flat view of a layer's weights; None if it has none."""
    if weights is None or weights.size == 0:
        return None
    if not isinstance(weights, np.ndarray):
        raise ValueError(
            f"TensorRT cannot read {weights.dtype.name} weights back: add them with "
            "Network.constant"
        )
    return torch.from_numpy(weights).flatten()


def given(tensor: torch.Tensor | None, layer: ILayer, attribute: str) -> list[int]:
    """A parameter that an input overrides if the layer has one."""
    if tensor is not None:
        return [int(each) for each in tensor.flatten().tolist()]
    return list(getattr(layer, attribute))
