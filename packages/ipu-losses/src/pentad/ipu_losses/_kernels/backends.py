"""Chooses a back end for a tensor, and brings its arguments to the layout that all of them read."""

from __future__ import annotations

import functools
import importlib.util
import os
import warnings

import torch
from torch import Tensor

from pentad.ipu_losses._kernels import cpp
from pentad.ipu_losses._kernels.interface import Backend, Backward, RowTargets
from pentad.ipu_losses._kernels.torch_operators import TorchBackend
from pentad.ipu_losses._torch_compat import has_memory

_NARROW = (torch.float32, torch.bfloat16, torch.float16)
TORCH = TorchBackend()
# Loaded on import, so that the library notices every later fork.
CPP = cpp.CppBackend() if cpp.LIBRARY.exists() else None


def kernel_backend(device: torch.device | str = "cpu", dtype: torch.dtype = torch.float32) -> str:
    """The back end of the fused path for such logits: `"cpp"`, `"triton"` or `"torch"`.

    `"torch"` serves float64, other devices, a GPU without Triton, and an install that found no C++
    compiler. Starting Python with `PENTAD_LOSS_KERNELS=0` makes it serve everything.

    Examples:
        >>> import torch
        >>> from pentad.ipu_losses import kernel_backend
        >>> kernel_backend("cpu", torch.float64)
        'torch'
    """
    return choose(torch.device(device), dtype).name


@functools.lru_cache(maxsize=None)
def choose(device: torch.device, dtype: torch.dtype) -> Backend:
    if dtype not in _NARROW or os.environ.get("PENTAD_LOSS_KERNELS") == "0":
        return TORCH
    if device.type == "cuda" and importlib.util.find_spec("triton"):
        return _triton(device)
    return CPP if CPP and device.type == "cpu" else TORCH


def _triton(device: torch.device) -> Backend:
    """Triton comes with torch, also where it cannot run: on an old GPU, or with no C compiler."""
    logits = torch.zeros(1, 2, device=device)
    try:
        from pentad.ipu_losses._kernels.triton_kernels import TritonBackend

        backend, targets = TritonBackend(), RowTargets(logits[:, :1].long())
        statistics = backend.sums(logits, targets)
        backend.gradient(logits, targets, Backward(logits, statistics, logits.new_ones(())))
    except Exception as error:
        message = f"Triton cannot run on {device}, so the losses use torch's operators: {error}"
        warnings.warn(message, stacklevel=1)
        return TORCH
    return backend


def sums(logits: Tensor, targets: RowTargets) -> Tensor:
    """`Backend.sums`, of tensors in any layout."""
    backend, logits, targets = _prepare(logits, targets)
    return backend.sums(logits, targets)


def gradient(logits: Tensor, targets: RowTargets, given: Backward) -> None:
    """`Backend.gradient`, of logits and targets in any layout."""
    backend, logits, targets = _prepare(logits, targets)
    backend.gradient(logits, targets, given)


def _by_rows(matrix: Tensor) -> Tensor:
    return matrix if matrix.stride(1) == 1 else matrix.contiguous()


def _prepare(logits: Tensor, targets: RowTargets) -> tuple[Backend, Tensor, RowTargets]:
    """Kernels read raw memory, so each tensor must have some, on one device and in order."""
    device, parts = logits.device, list(targets)
    backend = choose(device, logits.dtype) if has_memory(logits) else TORCH
    for index, tensor in enumerate(targets.tensors):
        if tensor is None:
            continue
        if tensor.device != device:
            given = "target" if index < 3 else "weight or class_mask"
            raise ValueError(f"{given} is on {tensor.device}, but the logits are on {device}")
        if not has_memory(tensor):
            backend = TORCH
        if tensor is not targets.dense:
            parts[index] = tensor.contiguous()
        elif tensor.dtype in _NARROW or tensor.dtype == logits.dtype:
            parts[index] = _by_rows(tensor)
        else:
            parts[index] = _by_rows(tensor.float())
    return backend, _by_rows(logits), RowTargets._make(parts)
