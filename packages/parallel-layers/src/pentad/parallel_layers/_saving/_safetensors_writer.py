"""Writes a safetensors file one tensor at a time. The library's own writer takes all at once."""

import json
import struct
from collections.abc import Mapping
from typing import BinaryIO

import torch

_DTYPES = {
    torch.bool: "BOOL",
    torch.bfloat16: "BF16",
    torch.complex64: "C64",
    torch.float8_e4m3fn: "F8_E4M3",
    torch.float8_e5m2: "F8_E5M2",
    **{getattr(torch, f"float{bits}"): f"F{bits}" for bits in (16, 32, 64)},
    **{getattr(torch, f"int{bits}"): f"I{bits}" for bits in (8, 16, 32, 64)},
    **{getattr(torch, f"uint{bits}"): f"U{bits}" for bits in (8, 16, 32, 64)},
}


def header(tensors: Mapping[str, torch.Tensor]) -> bytes:
    """The start of a file in which `tensors` follow in this order. It reads no values."""
    entries: dict[str, object] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, tensor in tensors.items():
        if tensor.dtype not in _DTYPES:
            raise TypeError(f"{name} is {tensor.dtype}, which safetensors cannot hold; convert it")
        start, end = end, end + tensor.numel() * tensor.element_size()
        entries[name] = {
            "dtype": _DTYPES[tensor.dtype],
            "shape": list(tensor.shape),
            "data_offsets": [start, end],
        }
    text = json.dumps(entries).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text


def append(file: BinaryIO, tensor: torch.Tensor) -> None:
    """Write the next tensor's values."""
    file.write(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
