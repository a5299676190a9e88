"""Holds what a converter returns against what the graph declares."""

from __future__ import annotations

from typing import Any

import torch

from .._errors import Refusal
from .._layers.value import Value, check_rank
from .._network import Network
from .._torch_compat import expression
from .._trt import trt
from . import dtypes


def known_shape(fake: torch.Tensor) -> tuple[int, ...]:
    """-1 for each dynamic axis. A complex tensor has a last axis for its two parts."""
    shape = tuple(
        size if isinstance(size, int) else int(e) if (e := expression(size)).is_number else -1
        for size in fake.shape
    )
    return (*shape, 2) if fake.is_complex() else shape


def check_shape(value: Value, fake: torch.Tensor) -> None:
    """Also tells `value` the lengths that torch knows and TensorRT does not."""
    expected = known_shape(fake)
    if value.constant is not None and value.constant.is_complex():
        return
    if value.rank != len(expected) or any(
        a != b and a >= 0 and b >= 0 for a, b in zip(value.shape, expected, strict=True)
    ):
        raise Refusal(f"its converter gives shape {value.shape}, where torch has {expected}")
    value.shape = tuple(map(max, value.shape, expected))


def from_user(network: Network, result: Any, fake: Any) -> Any:
    """The `ITensor`s of a user's converter as values."""
    if isinstance(fake, list | tuple):
        if not isinstance(result, list | tuple) or len(result) != len(fake):
            raise Refusal(f"its converter must return {len(fake)} tensors, but gives {result!r}")
        return [from_user(network, *pair) for pair in zip(result, fake, strict=True)]
    if not isinstance(result, trt.ITensor):
        raise Refusal(f"its converter must return an ITensor, but gives {type(result).__name__}")
    value = Value(network, result)
    if isinstance(fake, torch.Tensor) and value.dtype not in (
        fake.dtype,
        dtypes.held_as(fake.dtype),
    ):
        raise Refusal(f"its converter gives {value.dtype}, where torch has {fake.dtype}")
    return value


def stand_in(network: Network, name: str, fake: Any) -> Any:
    """New inputs in place of a refused node's results, so that later nodes can be tried."""
    if isinstance(fake, list | tuple):
        return [stand_in(network, f"{name}.{i}", each) for i, each in enumerate(fake)]
    if not isinstance(fake, torch.Tensor):
        return fake
    shape, dtype = known_shape(fake), dtypes.held_as(fake.dtype)
    try:
        dtypes.check(dtype)
        check_rank(len(shape))
    except Refusal:  # nodes that read it are refused before they look
        shape, dtype = (), torch.float32
    return Value(network, network.input(f"{name} (refused)", shape, dtype))
