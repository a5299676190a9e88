"""What each rank sends and receives to turn one layout into another."""

import itertools
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from ._layout import Axes, DimSharding, Index, Layout, MeshPosition, axes_of


class Overlap(NamedTuple):
    """A box of a tensor, as an index into the shard that has it and the one that wants it."""

    old: Index
    new: Index


class Outgoing(NamedTuple):
    """A box of the old shard that goes to a peer."""

    peer: int
    old: Index


class Incoming(NamedTuple):
    """A box of the new shard that a peer overwrites, or adds to."""

    peer: int
    new: Index
    accumulate: bool


class Route(NamedTuple):
    """One rank's share of a change of layout.

    Attributes:
        shape: The shape of the shard that this rank ends with.
        kept: The boxes that stay on this rank.
        sends: Those that leave.
        receives: Those that arrive, in the order in which they take effect.
        unchanged: The new shard is exactly the old one.
        unsummed: Axes that still hold partial sums afterwards, and need an all-reduce.
    """

    shape: tuple[int, ...]
    kept: tuple[Overlap, ...]
    sends: tuple[Outgoing, ...]
    receives: tuple[Incoming, ...]
    unchanged: bool
    unsummed: Axes


@lru_cache(maxsize=1 << 15)
def route(position: MeshPosition, source: Layout, target: Layout, summed: Axes = ()) -> Route:
    """Plan a change from `source`, which holds partial sums along `summed`, to `target`.

    All-gather, reduce-scatter, all-to-all, broadcast and reduce are all cases of this.
    """
    scattered = tuple(axis for axis in summed if axis in axes_of(target))
    kept = tuple(_overlaps(position, source, position, target))
    filled = [box.new for box in kept]
    sends: list[Outgoing] = []
    receives: list[Incoming] = []
    varying = axes_of(source) + scattered
    for peer in _meeting(position, source, target, varying):
        sends += [Outgoing(peer.rank, box.old) for box in _overlaps(position, source, peer, target)]
    for peer in _meeting(position, target, source, varying):
        for _, new in _overlaps(peer, source, position, target):
            receives.append(Incoming(peer.rank, new, new in filled))
            filled.append(new)
    shape = position.local_shape(target)
    unchanged = not receives and len(kept) == 1 and shape == position.local_shape(source)
    unchanged = unchanged and shape == tuple(part.stop - part.start for part in kept[0].new)
    unsummed = tuple(axis for axis in summed if axis not in scattered)
    return Route(shape, kept, tuple(sends), tuple(receives), unchanged, unsummed)


def _meeting(
    position: MeshPosition, own: Layout, theirs: Layout, varying: Axes
) -> Iterator[MeshPosition]:
    """Yield the other positions along `varying` whose shard in `theirs` may meet ours in `own`.

    Trying each dimension on its own keeps this from visiting every rank of a large mesh.
    """
    choices = [
        set(range(size)) if axis in varying else {position.coordinate[axis]}
        for axis, size in enumerate(position.shape)
    ]
    for mine, sharding in zip(own, theirs, strict=True):
        axes = [axis for axis in sharding.axes if axis in varying]
        near = [
            peer
            for peer in position.along(axes)
            if any(_overlaps(position, (mine,), peer, (sharding,)))
        ]
        if not near:
            return
        for axis in axes:
            choices[axis] &= {peer.coordinate[axis] for peer in near}
    for coordinate in itertools.product(*map(sorted, choices)):
        if coordinate != position.coordinate:
            yield MeshPosition(position.shape, coordinate)


def _overlaps(
    holder: MeshPosition, source: Layout, taker: MeshPosition, target: Layout
) -> Iterator[Overlap]:
    """Yield the boxes that `holder` has and `taker` wants, as an index into each one's shard."""
    per_dim = []
    for old, new in zip(source, target, strict=True):
        pairs = []
        for (have, at), (want, to) in itertools.product(_stored(holder, old), _stored(taker, new)):
            start, stop = max(have.start, want.start), min(have.stop, want.stop)
            if start < stop:
                pairs.append((slice(start + at, stop + at), slice(start + to, stop + to)))
        if not pairs:
            return
        per_dim.append(pairs)
    for box in itertools.product(*per_dim):
        yield Overlap(tuple(old for old, _ in box), tuple(new for _, new in box))


def _stored(position: MeshPosition, sharding: DimSharding) -> Iterator[tuple[range, int]]:
    """Yield each span with the shift from its global indices to local ones."""
    offset = 0
    for span in position.spans(sharding):
        yield span, offset - span.start
        offset += len(span)
