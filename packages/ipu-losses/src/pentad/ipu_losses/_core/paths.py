"""Chooses between the portable and the fused path, and the dtype that both compute in."""

from __future__ import annotations

from typing import Iterable, Literal

import torch
from torch import Tensor

from pentad.ipu_losses import _torch_compat as compat

Path = Literal["auto", "portable", "fused"]

# Devices that build a graph, or hold no values, so that nothing can be read back while tracing.
_GRAPH_DEVICES = ("ipu", "xla", "lazy", "meta")
_PLAIN = (Tensor, torch.nn.Parameter)


def is_eager(tensor: Tensor) -> bool:
    """Whether values may be read on the host, and a hand-written backward is honoured."""
    if compat.is_compiling() or torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
        return False
    if not tensor.is_cpu and tensor.device.type in _GRAPH_DEVICES:
        return False
    if tensor.is_cuda and torch.cuda.is_current_stream_capturing():
        return False
    return type(tensor) in _PLAIN and not (
        compat.under_function_transform() or compat.under_make_fx()
    )


def is_on_host(tensor: Tensor) -> bool:
    """Whether its values can be checked at no cost. Reading from an accelerator would stall it."""
    return tensor.is_cpu and is_eager(tensor)


def check_path(path: str) -> None:
    if path not in ("auto", "portable", "fused"):
        raise ValueError(f"path={path!r} is not 'auto', 'portable' or 'fused'")


def is_fused(path: str, tensor: Tensor) -> bool:
    """Whether to run a hand-written backward, eagerly."""
    if path == "auto":
        return is_eager(tensor)
    check_path(path)
    if path == "fused" and tensor.device.type == "ipu":
        raise ValueError(
            "path='fused' cannot run on an IPU, where a hand-written backward is silently "
            "ignored: use path='auto'"
        )
    return path == "fused" and not compat.is_compiling()


def is_compiled(path: str, *tensors: Tensor | None) -> bool:
    """Whether to put the fused path in a graph, as custom operators. An export stays portable."""
    if not (compat.HAS_CUSTOM_OPERATORS and compat.is_compiling()) or path == "portable":
        return False
    if path == "fused":
        return True
    if compat.is_exporting() or compat.under_function_transform():
        return False
    return all(t is None or (type(t) in _PLAIN and (t.is_cpu or t.is_cuda)) for t in tensors)


def is_learned(tensors: Iterable[Tensor | None]) -> bool:
    """Whether a target or a weight wants a gradient, which only a loss's formula can give it."""
    for tensor in tensors:
        if tensor is not None and tensor.requires_grad:
            return torch.is_grad_enabled()
    return False


def compute_dtype(*tensors: Tensor) -> torch.dtype:
    """float64 if any of the tensors is, else float32."""
    for tensor in tensors:
        if tensor.dtype == torch.float64:
            return torch.float64
    return torch.float32
