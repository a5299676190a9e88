"""Padding, and the operators that cut an image into patches or put it together again."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from .._errors import Refusal
from .._layers import movement
from .._layers.arithmetic import maximum, minimum, reduce, where
from .._layers.movement import flatten, iota, sliding
from .._layers.value import Operand, Size, Value
from .._lowering.call import Call
from .._lowering.registry import Kind, converts

_MODES = {"constant": "FILL", "reflect": "REFLECT", "replicate": "CLAMP", "circular": "WRAP"}


def _by_axis(amounts: Sequence[Size]) -> dict[int, tuple[Size, Size]]:
    return {-1 - i: (amounts[2 * i], amounts[2 * i + 1]) for i in range(len(amounts) // 2)}


@converts("pad", kind=Kind.SIMPLE)
def pad(call: Call, x: Value, amounts: Sequence[Size], mode: str, fill: Operand | None) -> Value:
    if mode == "circular":  # it wraps what is left after cropping
        x = movement.pad(x, _by_axis([minimum(each, 0) for each in amounts]), "STRICT_BOUNDS")
        amounts = [maximum(each, 0) for each in amounts]
    return movement.pad(x, _by_axis(amounts), _MODES[mode], 0 if fill is None else fill)


@converts("constant_pad_nd", kind=Kind.SIMPLE, takes_complex=True)
def constant_pad(call: Call, x: Value, amounts: Sequence[Size], fill: Operand) -> Value:
    if call.result.is_complex():
        if fill != 0:
            raise Refusal("a complex tensor can be padded only with zeros")
        amounts = [0, 0, *amounts]
    return pad(call, x, amounts, "constant", fill)


def _padding(mode: str) -> Callable[[Call, Value, Sequence[Size]], Value]:
    return lambda call, x, amounts: pad(call, x, amounts, mode, None)


for _name, _mode in (("reflection", "reflect"), ("replication", "replicate")):
    converts(*(f"{_name}_pad{rank}d" for rank in (1, 2, 3)), kind=Kind.MOVES)(_padding(_mode))


def _pair(values: Sequence[int]) -> list[int]:
    return [values[0], values[-1]]


@converts("im2col", kind=Kind.MOVES)
def image_to_columns(
    call: Call,
    x: Value,
    kernel: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
) -> Value:
    settings = zip(*map(_pair, (kernel, dilation, padding, stride)), strict=True)
    for axis, (size, gap, edge, step) in zip((-2, -1), settings, strict=True):
        x = sliding(movement.pad(x, {axis: (edge, edge)}), axis, size, step, gap)
    # From (channel, row, kernel row, column, kernel column).
    x = x.permute([*range(x.rank - 4), -3, -1, -4, -2])
    return flatten(flatten(x, -2), -4, -2)


@converts("col2im", limits="The output size is static.")
def columns_to_image(
    call: Call,
    x: Value,
    sizes: Sequence[int],
    kernel: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
) -> Value:
    settings = list(zip(*map(_pair, (sizes, kernel, dilation, padding, stride)), strict=True))
    (rows, columns), (high, wide) = (
        [
            (n + 2 * edge - gap * (size - 1) - 1) // step + 1
            for n, size, gap, edge, step in settings
        ],
        _pair(kernel),
    )
    x = x.reshape([*x.sizes()[:-2], x.size(-2) // (high * wide), high, wide, rows, columns])
    x = x.move(-2, -3)  # (kernel row, row, kernel column, column)
    x = _overlap_add(x, x.rank - 2, *settings[1])
    return _overlap_add(x, x.rank - 3, *settings[0])


def _overlap_add(
    x: Value, axis: int, length: int, size: int, gap: int, edge: int, step: int
) -> Value:
    """Merges the axes (kernel element, window) into the places that they came from."""
    count = x.size(axis + 1)
    offset = iota(x.network, length) + edge - iota(x.network, size).unsqueeze(1) * gap
    window = offset // step
    lands = (offset % step).eq(0) & (window > -1) & (window < count)
    # One zero behind each element's windows serves for the places that it does not reach.
    index = where(lands, window, count) + iota(x.network, size).unsqueeze(1) * (count + 1)
    merged = flatten(movement.pad(x, {axis + 1: (0, 1)}), axis, axis + 1)
    return reduce(movement.take(merged, axis, index), "SUM", [axis])
