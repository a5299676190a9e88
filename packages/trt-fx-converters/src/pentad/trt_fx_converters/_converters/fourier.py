"""Fourier transforms, and the few operators on complex numbers that surround them.

TensorRT has no complex type. Here a complex tensor is a real one with a last axis of two.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from .._errors import Refusal
from .._layers.arithmetic import matrix_product, where
from .._layers.movement import flatten, narrow, stack, take
from .._layers.value import Value, fixed
from .._lowering.call import Call
from .._lowering.registry import Kind, converts

_LONGEST = 4096
_AS_MATRIX = (
    f"A matrix product, for static lengths up to {_LONGEST}. A complex tensor cannot be an input "
    "or an output: use view_as_real."
)


@converts("view_as_real", "view_as_complex", kind=Kind.DECLARED, takes_complex=True)
def reinterpret(call: Call, x: Value) -> Value:
    return x


@converts("complex", takes_complex=True)
def from_parts(call: Call, real: Value, imaginary: Value) -> Value:
    is_real = call.constant(torch.tensor([True, False], device="cpu"))
    return where(is_real, real.unsqueeze(-1), imaginary.unsqueeze(-1))


@converts("_conj", "_conj_physical", takes_complex=True)
def conjugate(call: Call, x: Value) -> Value:
    return (
        x * call.constant(torch.tensor([1.0, -1.0], device="cpu"))
        if call.result.is_complex()
        else x
    )


@converts("polar", takes_complex=True)
def polar(call: Call, length: Value, angle: Value) -> Value:
    return from_parts(call, length * angle.unary("COS"), length * angle.unary("SIN"))


def complex_product(call: Call, a: Value, b: Value) -> Value:
    first, second = (getattr(call.example(i), "dtype", torch.float32).is_complex for i in (0, 1))
    if not (first and second):
        return a * b.unsqueeze(-1) if first else a.unsqueeze(-1) * b
    (p, q), (r, s) = ((take(x, -1, 0), take(x, -1, 1)) for x in (a, b))
    return stack([p * r - q * s, p * s + q * r], -1)


def _waves(length: int, sign: int) -> torch.Tensor:
    """The transform as a real matrix, indexed `[input, its part, output, its part]`."""
    if length > _LONGEST:
        raise Refusal(f"its length {length} is above {_LONGEST}")
    index = torch.arange(length, device="cpu")
    angles = (index[:, None] * index % length).double() * (sign * 2 * math.pi / length)
    cos, sin = angles.cos().float(), angles.sin().float()
    return torch.stack([torch.stack([cos, sin], -1), torch.stack([-sin, cos], -1)], 1)


def _apply(call: Call, x: Value, axis: int, waves: torch.Tensor) -> Value:
    inputs, parts_in, outputs, parts_out = waves.shape
    rows = flatten(x.move(axis, -2), -2, -1)
    matrix = call.constant(waves.reshape(inputs * parts_in, outputs * parts_out))
    result = matrix_product(rows.with_rank(max(rows.rank, 2)), matrix)
    return result.reshape([*rows.sizes()[:-1], outputs, parts_out]).move(-2, axis)


def _normalized(x: Value, lengths: Sequence[int], normalization: int) -> Value:
    """torch's codes are 0 for none, 1 for the root of the length, and 2 for the length."""
    return x * math.prod(lengths) ** (-normalization / 2) if normalization else x


def _lengths(x: Value, dims: Sequence[int]) -> list[int]:
    return [fixed(x.size(axis), "the length of a Fourier transform") for axis in dims]


@converts("_fft_c2c", takes_complex=True, limits=_AS_MATRIX)
def complex_fft(
    call: Call, x: Value, dims: Sequence[int], normalization: int, forward: bool
) -> Value:
    lengths = _lengths(x, dims)
    for axis, length in zip(dims, lengths, strict=True):
        x = _apply(call, x, axis, _waves(length, -1 if forward else 1))
    return _normalized(x, lengths, normalization)


@converts("_fft_r2c", takes_complex=True, limits=_AS_MATRIX)
def real_fft(
    call: Call, x: Value, dims: Sequence[int], normalization: int, onesided: bool
) -> Value:
    lengths = _lengths(x, dims)
    kept = lengths[-1] // 2 + 1 if onesided else lengths[-1]
    x = _apply(call, x.unsqueeze(-1), dims[-1], _waves(lengths[-1], -1)[:, :1, :kept])
    return _normalized(complex_fft(call, x, dims[:-1], 0, True), lengths, normalization)


@converts("_fft_c2r", takes_complex=True, limits=_AS_MATRIX)
def inverse_real_fft(
    call: Call, x: Value, dims: Sequence[int], normalization: int, last: int
) -> Value:
    lengths = [*_lengths(x, dims[:-1]), fixed(last, "the length of a Fourier transform")]
    kept = last // 2 + 1
    x = complex_fft(call, narrow(x, dims[-1], 0, kept), dims[:-1], 0, False)
    waves = _waves(last, 1)[:kept, :, :, :1].clone()
    waves[1 : (last + 1) // 2] *= 2  # each of these stands for its conjugate too
    return _normalized(_apply(call, x, dims[-1], waves).squeeze(-1), lengths, normalization)
