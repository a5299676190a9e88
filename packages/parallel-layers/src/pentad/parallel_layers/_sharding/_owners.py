"""Follows a sharding through slices and reshapes, by the shard that owns each index."""

import itertools
import math
import operator
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from ._layout import Axes, DimSharding, Layout, MeshPosition, Run, replicated, shape_of

Owners = npt.NDArray[np.int64]


@lru_cache(maxsize=256)
def owners_of(mesh: tuple[int, ...], sharding: DimSharding) -> Owners:
    """For each index of a dimension, the number of the shard that holds it."""
    owners = np.zeros(sharding.size, np.int64)
    for position in MeshPosition(mesh, (0,) * len(mesh)).along(sharding.axes):
        for span in position.spans(sharding):
            owners[span.start : span.stop] = position.shard_number(sharding.axes)
    return owners


def from_owners(mesh: tuple[int, ...], axes: Axes, owners: Owners) -> DimSharding:
    """The sharding with these owners, in its simplest form."""
    size = len(owners)
    chunked = DimSharding(size, axes if size else ())
    if np.array_equal(owners, owners_of(mesh, chunked)):
        return chunked
    ends = [0, *(np.flatnonzero(np.diff(owners)) + 1).tolist(), size]
    runs = tuple(Run(start, stop, int(owners[start])) for start, stop in itertools.pairwise(ends))
    return DimSharding(size, axes, runs=runs)


@lru_cache(maxsize=1024)
def sectioned(mesh: tuple[int, ...], sections: tuple[DimSharding, ...]) -> DimSharding:
    """The sharding of a concatenation of dimensions that lie on the same axes."""
    owners = np.concatenate([owners_of(mesh, section) for section in sections])
    return from_owners(mesh, sections[0].axes, owners)


class Slice(NamedTuple):
    """The sharding of a slice, and the slice of a rank's shard that gives its part."""

    sharding: DimSharding
    local: slice


@lru_cache(maxsize=4096)
def sliced(position: MeshPosition, sharding: DimSharding, taken: range) -> Slice | None:
    """Slice a sharded dimension. None if on some rank the result is no slice of its shard."""
    owners, own = owners_of(position.shape, sharding), position.shard_number(sharding.axes)
    chosen, local = np.zeros(len(owners), bool), slice(0, 0)
    chosen[taken.start : taken.stop : taken.step] = True
    for shard in np.unique(owners[chosen]):
        places = np.flatnonzero(chosen[owners == shard])
        steps = np.unique(np.diff(places)).tolist() or [1]
        if len(steps) > 1:
            return None
        if shard == own:
            local = slice(int(places[0]), int(places[-1]) + 1, steps[0])
    return Slice(from_owners(position.shape, sharding.axes, owners[chosen]), local)


class Reshape(NamedTuple):
    """Two layouts in which every rank holds the same elements."""

    before: Layout
    after: Layout


@lru_cache(maxsize=4096)
def reshaped(mesh: tuple[int, ...], layout: Layout, shape: tuple[int, ...]) -> Reshape | None:
    """Follow a reshape. Where a shard ends inside a head, `before` gives the head to one rank."""
    sizes, before, after = shape_of(layout), list(layout), list(replicated(shape))
    old, new = _products(sizes), _products(shape)
    shared = set(old) & set(new)
    for dim, own in enumerate(layout):
        if not own.axes:
            continue
        low = max(end for end in shared if end <= old[dim])
        high = min(end for end in shared if end >= old[dim + 1])
        olds, news = _between(old, low, high), _between(new, low, high)
        if own.size == 1:  # one rank holds everything, which any dimension can express
            heirs = [at for at in range(len(shape)) if new[at] == old[dim]]
            if not heirs:
                return None
            ones = [at for at in heirs if shape[at] == 1]
            heir = dim if dim in ones else (ones or heirs)[-1]
            sharding = from_owners(mesh, own.axes, owners_of(mesh, own).repeat(shape[heir]))
        elif len(olds) == len(news) == 1:
            heir, sharding = news[0], own
        else:
            spread = owners_of(mesh, own).reshape([-1 if at == dim else 1 for at in olds])
            owners = np.broadcast_to(spread, [sizes[at] for at in olds])
            owners = owners.reshape([shape[at] for at in news])
            axis, nearest = _nearest(owners)
            if sum(bool(layout[at].axes) for at in olds) > 1:
                return None
            if not np.array_equal(owners, nearest):
                if len(olds) > 1:
                    return None
                before[dim] = from_owners(mesh, own.axes, nearest.ravel())
            line = np.moveaxis(nearest, axis, 0).reshape(shape[news[axis]], -1)[:, 0]
            heir, sharding = news[axis], from_owners(mesh, own.axes, line)
        if after[heir].axes:
            return None
        after[heir] = sharding
    return Reshape(tuple(before), tuple(after))


def _nearest(owners: Owners) -> tuple[int, Owners]:
    """The most similar owners that vary along one axis only, and that axis."""
    options = []
    for axis in range(owners.ndim):
        first = tuple(slice(None if at == axis else 1) for at in range(owners.ndim))
        nearest = np.broadcast_to(owners[first], owners.shape)
        moved = int((nearest != owners).sum())
        # The last axis is a head's features, which attention needs together.
        options.append((math.inf if moved and axis == owners.ndim - 1 else moved, axis, nearest))
    return min(options, key=lambda option: option[:2])[1:]


def _products(sizes: Sequence[int]) -> list[int]:
    return list(itertools.accumulate(sizes, operator.mul, initial=1))


def _between(products: Sequence[int], low: int, high: int) -> list[int]:
    """The dimensions, less those of size one, from one running product to another."""
    return [dim for dim, (a, b) in enumerate(itertools.pairwise(products)) if low <= a < b <= high]
