"""Maximum and average pooling, with fixed or adaptive windows.

TensorRT's pooling layer has no dilation and gives no indices. Those forms gather the windows of one
axis at a time, and reduce them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from .._errors import Refusal
from .._layers import movement
from .._layers.arithmetic import minimum, reduce, where
from .._layers.movement import iota, take, take_along, top_k
from .._layers.value import Size, Value, fixed
from .._lowering.call import Call
from .._lowering.registry import Kind, converts
from .._trt import trt

_LARGEST_WINDOW = 100_000  # elements, in TensorRT's layer


class Window(NamedTuple):
    size: int
    stride: int
    before: int
    after: int
    dilation: int


def _windows(
    rank: int,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    ceil_mode: bool,
) -> list[Window]:
    def each(values: Sequence[int]) -> list[int]:
        values = [values] if isinstance(values, int) else values
        return [fixed(value, "a pooling window") for value in values] * (rank // len(values))

    windows = []
    for size, step, edge, gap in zip(
        *map(each, (kernel, stride or kernel, padding, dilation)), strict=True
    ):
        # Rounding up is more padding behind, short of a window that holds nothing else.
        after = min(edge + step - 1, gap * (size - 1)) if ceil_mode else edge
        windows.append(Window(size, step, edge, after, gap))
    return windows


def _fits_layer(windows: Sequence[Window]) -> bool:
    return (
        all(w.dilation == 1 for w in windows)
        and math.prod(w.size for w in windows) < _LARGEST_WINDOW
    )


def _native(x: Value, kind: str, windows: Sequence[Window]) -> Value:
    """An average leaves the padding out."""
    if len(windows) == 1:
        return _native(x.unsqueeze(-1), kind, [*windows, Window(1, 1, 0, 0, 1)]).squeeze(-1)
    if x.rank < len(windows) + 2:
        return _native(x.unsqueeze(0), kind, windows).squeeze(0)
    sizes, strides, before, after, _ = zip(*windows, strict=True)
    layer = x.network.trt.add_pooling_nd(x.trt, getattr(trt.PoolingType, kind), sizes)
    result = x.result(layer)
    layer.stride_nd, layer.pre_padding, layer.post_padding = strides, before, after
    layer.average_count_excludes_padding = True
    return result


def _window_places(length: Size, window: Window, x: Value) -> Value:
    """`[window, element]`: where each reads, in the padding too."""
    size, stride, before, after, gap = window
    count = (length + (before + after - gap * (size - 1) - 1)) // stride + 1
    starts = iota(x.network, count).unsqueeze(1) * stride - before
    if isinstance(length, int):  # The rest of a window that is longer than its axis is padding.
        size = min(size, (length + before) // gap + 1)
    return starts + iota(x.network, size) * gap


def _fixed_places(length: Size, window: Window, x: Value) -> Value:
    """The same, but a place in the padding repeats a neighbour instead."""
    places = _window_places(length, window, x)
    starts = movement.narrow(places, 1, 0, 1)
    first = where(starts < 0, starts % window.dilation, starts)
    return where((places < 0) | (places > length - 1), minimum(first, length - 1), places)


def _masked_mean(x: Value, axis: int, places: Value, inside: Value) -> Value:
    inside = inside.unsqueeze(*range(2, x.rank + 1 - axis)).with_rank(x.rank + 1)
    total = reduce(where(inside, take(x, axis, places), 0), "SUM", [axis + 1])
    return total / reduce(inside.to(x.dtype), "SUM", [axis + 1])


def _adaptive_places(length: Size, count: Size, x: Value) -> tuple[Value, Value]:
    """The places as above, and which of them are no repetition."""
    index = iota(x.network, count).unsqueeze(1)
    starts, ends = index * length // count, ((index + 1) * length + (count - 1)) // count
    places = starts + iota(x.network, (length + (count - 1)) // count + 1)
    inside = places < ends
    return where(inside, places, starts), inside


def _maxima(x: Value, places: Sequence[Value], with_indices: bool) -> tuple[Value, Value | None]:
    """From the last axis back, so that of equal maxima torch's first in row order wins."""
    index, step = None, x.scalar(1, torch.int64)
    for axis, where_from in zip(range(x.rank - 1, -1, -1), reversed(places), strict=False):
        length, windows = x.size(axis), take(x, axis, where_from)
        if not with_indices:
            x = reduce(windows, "MAX", [axis + 1])
            continue
        best, choice = top_k(windows, 1, axis + 1)
        own = where_from.unsqueeze(*range(2, windows.rank - axis)) * step
        candidates = own if index is None else own + take(index, axis, where_from)
        index = take_along(movement.expand(candidates, windows.sizes()), axis + 1, choice)
        x, index, step = best.squeeze(axis + 1), index.squeeze(axis + 1), step * length
    return x, index


def _max_pool(rank: int) -> Callable[..., Any]:
    def convert(call: Call, x: Value, *settings: Any) -> Any:
        windows = _windows(rank, *settings)
        is_pair = not isinstance(call.result, torch.Tensor)
        with_indices = is_pair and call.uses(1)
        if with_indices or not x.dtype.is_floating_point or not _fits_layer(windows):
            places = [_fixed_places(x.size(i - rank), w, x) for i, w in enumerate(windows)]
            results = _maxima(x, places, with_indices)
        else:
            results = _native(x, "MAX", windows), None
        return results if is_pair else results[0]

    return convert


def _average_pool(rank: int) -> Callable[..., Value]:
    def convert(
        call: Call,
        x: Value,
        kernel: Sequence[int],
        stride: Sequence[int],
        padding: Sequence[int],
        ceil_mode: bool,
        count_padding: bool,
        divisor: int | None = None,
    ) -> Value:
        if not x.dtype.is_floating_point:
            raise Refusal("TensorRT averages only floating-point numbers")
        windows = _windows(rank, kernel, stride, padding, [1], ceil_mode)
        if count_padding or divisor:
            # Zeros count where they are written out. torch never counts those from rounding up.
            zeros = [(w.before, w.after if divisor else min(w.before, w.after)) for w in windows]
            x = movement.pad(x, dict(enumerate(zeros, -rank)))
            windows = [
                w._replace(before=0, after=w.after - written)
                for w, (_, written) in zip(windows, zeros, strict=True)
            ]
        if _fits_layer(windows):
            result = _native(x, "AVERAGE", windows)
        else:
            result = x
            for axis, window in enumerate(windows, x.rank - rank):
                places = _window_places(x.size(axis), window, x)
                inside = (places >= 0) & (places < x.size(axis))
                result = _masked_mean(result, axis, where(inside, places, 0), inside)
        return result * (math.prod(w.size for w in windows) / divisor) if divisor else result

    return convert


def _adaptive_average(rank: int) -> Callable[..., Value]:
    def convert(call: Call, x: Value, counts: Sequence[Size]) -> Value:
        by_axis = dict(enumerate(list(counts) * (rank // len(counts)), x.rank - rank))
        whole = [axis for axis, count in by_axis.items() if count == 1]
        x = reduce(x, "AVG", whole, keep=True)
        lengths = [(x.shape[axis], count) for axis, count in by_axis.items()]
        if all(length == count for length, count in lengths):
            return x
        if all(isinstance(c, int) and n > 0 and c > 0 and n % c == 0 for n, c in lengths):
            sizes = [fixed(length // count, "a window") for length, count in lengths]
            if _fits_layer(windows := [Window(size, size, 0, 0, 1) for size in sizes]):
                return _native(x, "AVERAGE", windows)
        for axis in by_axis.keys() - whole:
            x = _masked_mean(x, axis, *_adaptive_places(x.size(axis), by_axis[axis], x))
        return x

    return convert


def _adaptive_max(rank: int) -> Callable[..., Any]:
    def convert(call: Call, x: Value, counts: Sequence[Size]) -> Any:
        by_axis = enumerate(list(counts) * (rank // len(counts)), -rank)
        places = [_adaptive_places(x.size(axis), count, x)[0] for axis, count in by_axis]
        return _maxima(x, places, call.uses(1))

    return convert


for _rank in (1, 2, 3):
    _max, _adaptive = f"max_pool{_rank}d", f"adaptive_avg_pool{_rank}d"
    converts(_max, f"{_max}_with_indices", kind=Kind.MOVES)(_max_pool(_rank))
    converts(f"avg_pool{_rank}d")(_average_pool(_rank))
    converts(_adaptive, *([f"_{_adaptive}"] if _rank > 1 else []))(_adaptive_average(_rank))
    converts(f"adaptive_max_pool{_rank}d", kind=Kind.MOVES)(_adaptive_max(_rank))
