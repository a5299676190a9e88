"""Chooses between the portable and the fused path, and the dtype that both compute in."""

from __future__ import annotations

from typing import Literal

import torch
from torch import Tensor

from pentad.ipu_losses._torch_compat import is_compiling, under_function_transform

Path = Literal["auto", "portable", "fused"]

# Devices that build a graph, or hold no values, so that nothing can be read back while tracing.
_GRAPH_DEVICES = ("ipu", "xla", "lazy", "meta")


def is_eager(tensor: Tensor) -> bool:
    """Whether values may be read on the host, and a hand-written backward is honoured."""
    tracing = torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
    if tracing or is_compiling() or tensor.device.type in _GRAPH_DEVICES:
        return False
    if tensor.is_cuda and torch.cuda.is_current_stream_capturing():
        return False
    plain = type(tensor) in (Tensor, torch.nn.Parameter)
    return plain and not under_function_transform()


def check_path(path: str) -> None:
    if path not in ("auto", "portable", "fused"):
        raise ValueError(f"path={path!r} is not 'auto', 'portable' or 'fused'")


def is_fused(path: str, tensor: Tensor) -> bool:
    check_path(path)
    if path == "fused" and tensor.device.type == "ipu":
        raise ValueError(
            "path='fused' cannot run on an IPU, where a hand-written backward is silently "
            "ignored: use path='auto'"
        )
    return path == "fused" or (path == "auto" and is_eager(tensor))


def compute_dtype(*tensors: Tensor) -> torch.dtype:
    """float64 if any of the tensors is, else float32."""
    return torch.float64 if any(t.dtype == torch.float64 for t in tensors) else torch.float32
