"""Counts what every rank of a mesh would send and hold, all at once and without tensors."""

import math
from functools import lru_cache

import numpy as np
import numpy.typing as npt

from .._sharding import Axes, DimSharding, Layout, axes_of

# A number for each rank, which broadcasts to the shape of the mesh.
PerRank = npt.NDArray[np.int64]


def shard_elements(shape: tuple[int, ...], layout: Layout) -> PerRank:
    """The elements of each rank's shard."""
    count = np.ones((1,) * len(shape), np.int64)
    for sharding in layout:
        start, stop = _span(shape, sharding)
        count = count * (stop - start)
    return count


def sent_to_redistribute(
    shape: tuple[int, ...], source: Layout, target: Layout, summed: Axes = ()
) -> PerRank:
    """The elements that each rank sends to turn `source`, with partial sums, into `target`."""
    scattered = {axis for axis in summed if axis in axes_of(target)}
    peers = {*axes_of(source), *scattered}
    mesh = len(shape)
    # What a rank gives all its peers is a product over dimensions, less what it gives itself.
    given = np.full((1,) * mesh, math.prod(shape[a] for a in peers - {*axes_of(target)}), np.int64)
    kept = np.ones_like(given)
    for old, new in zip(source, target, strict=True):
        have, want = _span(shape, old), _span(shape, new)
        kept = kept * _overlap(have, want)
        varying = [axis for axis in new.axes if axis in peers]
        mine = [end.reshape(end.shape + (1,) * mesh) for end in have]
        theirs = [end.reshape(end.shape + (1,) * mesh) for end in want]
        for axis in varying:
            theirs = [end.swapaxes(axis, mesh + axis) for end in theirs]
        given = given * _overlap(mine, theirs).sum(tuple(range(mesh, 2 * mesh)))
    unsummed = tuple(axis for axis in summed if axis not in scattered)
    return given - kept + sent_to_all_reduce(shape, shard_elements(shape, target), unsummed)


def sent_to_all_reduce(shape: tuple[int, ...], elements: PerRank, axes: Axes) -> PerRank:
    """The elements that each rank sends to sum `elements` along `axes`."""
    ranks = math.prod(shape[axis] for axis in axes)
    if ranks <= 2:
        return elements * (ranks - 1)
    position = np.zeros_like(elements)
    for axis in sorted(axes):
        position = position * shape[axis] + _coordinate(shape, axis)
    share = elements // ranks + (position < elements % ranks)
    return np.asarray(elements + (ranks - 2) * share)


def _overlap(first: "list[PerRank]", second: "list[PerRank]") -> PerRank:
    start, stop = np.maximum(first[0], second[0]), np.minimum(first[1], second[1])
    return np.asarray(np.maximum(stop - start, 0))


@lru_cache(maxsize=1024)
def _span(shape: tuple[int, ...], sharding: DimSharding) -> list[PerRank]:
    start = np.zeros((1,) * len(shape), np.int64)
    stop = start + sharding.size // sharding.unit
    for axis in sharding.axes:
        step = -((start - stop) // shape[axis])
        start = np.minimum(start + step * _coordinate(shape, axis), stop)
        stop = np.minimum(start + step, stop)
    return [start * sharding.unit, stop * sharding.unit]


def _coordinate(shape: tuple[int, ...], axis: int) -> PerRank:
    sizes = [-1 if other == axis else 1 for other in range(len(shape))]
    return np.arange(shape[axis], dtype=np.int64).reshape(sizes)
