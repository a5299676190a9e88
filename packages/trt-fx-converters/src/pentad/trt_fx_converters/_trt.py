"""The one module that knows which TensorRT is installed, and how the flavours differ."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import logging
import os
import threading
from collections.abc import Iterator
from typing import Any, TypeAlias

import torch

# TensorRT ships no type information.
ITensor: TypeAlias = Any
ILayer: TypeAlias = Any
INetworkDefinition: TypeAlias = Any

_FLAVOURS = ("tensorrt", "tensorrt_rtx")
_OLDEST_TENSORRT = (10, 8)  # the first with the cumulative layer
MAX_RANK = 8
MAX_TOP_K = 3840


def _choose_flavour() -> str:
    asked = os.environ.get("PENTAD_TENSORRT")
    if asked:
        if asked not in _FLAVOURS:
            raise ImportError(f"PENTAD_TENSORRT={asked!r} is not one of {', '.join(_FLAVOURS)}")
        return asked
    # A folder of type stubs has no origin.
    installed = [n for n in _FLAVOURS if getattr(importlib.util.find_spec(n), "origin", None)]
    if not installed:
        raise ImportError(
            "pentad.trt_fx_converters needs a TensorRT. Install the extra "
            "'pentad-trt-fx-converters[rtx]' (tensorrt-rtx, which builds without a GPU) or "
            "'pentad-trt-fx-converters[tensorrt]'."
        )
    return installed[0] if len(installed) == 1 or torch.cuda.is_available() else "tensorrt_rtx"


FLAVOUR = _choose_flavour()
trt: Any = importlib.import_module(FLAVOUR)
VERSION: str = trt.__version__

if FLAVOUR == "tensorrt" and tuple(map(int, VERSION.split(".")[:2])) < _OLDEST_TENSORRT:
    raise ImportError(f"tensorrt {VERSION} is too old: install 10.8 or later, or tensorrt-rtx")

IS_RTX = FLAVOUR == "tensorrt_rtx"
HAS_ATTENTION = hasattr(trt, "IAttention")
HAS_KV_CACHE = hasattr(trt, "IKVCacheUpdateLayer")
HAS_ROTARY_EMBEDDING = hasattr(trt, "IRotaryEmbeddingLayer")

TO_TRT: dict[torch.dtype, Any] = {
    torch.float32: trt.DataType.FLOAT,
    torch.float16: trt.DataType.HALF,
    torch.bfloat16: trt.DataType.BF16,
    torch.float8_e4m3fn: trt.DataType.FP8,
    torch.int64: trt.DataType.INT64,
    torch.int32: trt.DataType.INT32,
    torch.int8: trt.DataType.INT8,
    torch.uint8: trt.DataType.UINT8,
    torch.bool: trt.DataType.BOOL,
}
TO_TORCH: dict[Any, torch.dtype] = {theirs: ours for ours, theirs in TO_TRT.items()}


class _Logger(trt.ILogger):  # type: ignore[misc]
    """Hands TensorRT's errors, which it reports nowhere else, to the thread that caused them."""

    def __init__(self) -> None:
        super().__init__()
        self.listeners: dict[int, list[str]] = {}

    def log(self, severity: Any, message: str) -> None:
        level = int(severity)
        if level > int(trt.ILogger.Severity.WARNING):
            return
        errors = self.listeners.get(threading.get_ident())
        if level == int(trt.ILogger.Severity.WARNING):
            logging.getLogger(__package__).info("TensorRT: %s", message)
        elif errors is not None:
            errors.append(message)
        else:
            logging.getLogger(__package__).error("TensorRT: %s", message)


# TensorRT keeps the first logger that it is given for the life of the process.
LOGGER = _Logger()


@contextlib.contextmanager
def logged_errors() -> Iterator[list[str]]:
    """Collects the errors that TensorRT logs from this thread."""
    thread = threading.get_ident()
    outer = LOGGER.listeners.get(thread)
    errors = LOGGER.listeners[thread] = []
    try:
        yield errors
    finally:
        if outer is None:
            del LOGGER.listeners[thread]
        else:
            LOGGER.listeners[thread] = outer


def create_network() -> tuple[Any, INetworkDefinition]:
    """A builder, and a strongly typed definition that is valid while the builder lives."""
    if FLAVOUR == "tensorrt" and not torch.cuda.is_available():
        raise RuntimeError(
            f"tensorrt {VERSION} needs an NVIDIA GPU even to define a network, and torch sees "
            "none. Install 'pentad-trt-fx-converters[rtx]' to convert and build without one."
        )
    builder = trt.Builder(LOGGER)
    flag = getattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
    return builder, builder.create_network(0 if flag is None else 1 << int(flag))


def compute_capabilities() -> list[str]:
    """The architectures that tensorrt-rtx can build for, such as "sm89"."""
    names = getattr(getattr(trt, "ComputeCapability", None), "__members__", ())
    return [name.lower() for name in names if name.startswith("SM")]


def add_attention(
    definition: INetworkDefinition, query: ITensor, key: ITensor, value: ITensor, causal: bool
) -> Any:
    softmax = trt.AttentionNormalizationOp.SOFTMAX
    if hasattr(definition, "add_attention_v2"):
        kind = trt.CausalMaskKind.UPPER_LEFT if causal else trt.CausalMaskKind.NONE
        return definition.add_attention_v2(query, key, value, softmax, kind)
    return definition.add_attention(query, key, value, softmax, causal)


def causal_kind(attention: Any) -> str:
    if hasattr(attention, "causal_kind"):
        return str(attention.causal_kind.name)
    return "UPPER_LEFT" if attention.causal else "NONE"


def add_normalization(
    definition: INetworkDefinition, x: ITensor, scale: ITensor, bias: ITensor, axes: int
) -> ILayer:
    """The two versions differ only for groups, which no converter uses."""
    add = getattr(definition, "add_normalization_v2", None) or definition.add_normalization
    return add(x, scale, bias, axes)


def shape_of(tensor: ITensor) -> tuple[int, ...] | None:
    """The shape, with -1 for a dynamic axis; None if the layer behind it is invalid."""
    dims = tensor.shape
    rank = dims.__len__()  # negative for an invalid layer, which len() would refuse
    return None if rank < 0 else tuple([dims[axis] for axis in range(rank)])
