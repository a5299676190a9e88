"""Which rank holds which part of a tensor, and what must travel to change that. Pure geometry."""

import itertools
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

Axes = tuple[int, ...]
Index = tuple[slice, ...]


class Cut(NamedTuple):
    """How one dimension of a tensor is divided among the ranks of a mesh.

    Attributes:
        size: The length of the whole dimension.
        axes: The mesh axes that divide it, outermost first, each as `torch.chunk` would.
        unit: Boundaries fall on multiples of this, which keeps attention heads whole.
        parts: The dimension is this many equal sections, each divided alike (fused q, k and v).
        window: Only the indices in this half-open range are held (a SUMMA panel).
    """

    size: int
    axes: Axes = ()
    unit: int = 1
    parts: int = 1
    window: tuple[int, int] | None = None


Layout = tuple[Cut, ...]


class Place(NamedTuple):
    """One rank's position in a mesh."""

    shape: tuple[int, ...]
    coordinate: tuple[int, ...]

    @property
    def rank(self) -> int:
        """The position in row-major order."""
        rank = 0
        for size, index in zip(self.shape, self.coordinate, strict=True):
            rank = rank * size + index
        return rank

    def along(self, axes: Sequence[int]) -> Iterator["Place"]:
        """Yield the places that differ from this one on `axes` alone, itself included."""
        choices = [
            range(size) if axis in axes else (self.coordinate[axis],)
            for axis, size in enumerate(self.shape)
        ]
        return (Place(self.shape, coordinate) for coordinate in itertools.product(*choices))

    def spans(self, cut: Cut) -> list[range]:
        """The global indices held here, in the order in which they are stored."""
        section = cut.size // cut.parts
        start, stop = 0, section // cut.unit
        for axis in cut.axes:
            step = -((start - stop) // self.shape[axis])
            start = min(start + step * self.coordinate[axis], stop)
            stop = min(start + step, stop)
        low, high = cut.window or (0, cut.size)
        offsets = (part * section for part in range(cut.parts))
        return [
            range(max(at + start * cut.unit, low), min(at + stop * cut.unit, high))
            for at in offsets
        ]

    def span(self, cut: Cut) -> range:
        """The global indices held here, of a dimension that has one section."""
        (span,) = self.spans(cut)
        return span

    def slices(self, layout: Layout) -> Index:
        """The index that takes this rank's shard out of the whole tensor."""
        return tuple(slice(span.start, span.stop) for span in map(self.span, layout))

    def local_shape(self, layout: Layout) -> tuple[int, ...]:
        """The shape of this rank's shard."""
        return tuple(sum(map(len, self.spans(cut))) for cut in layout)


def whole(shape: Sequence[int]) -> Layout:
    """The layout in which every rank holds everything."""
    return tuple(Cut(size) for size in shape)


def describable(layout: Layout) -> Layout:
    """Leave dimensions of size one whole: DTensor takes them for ones that broadcast."""
    return tuple(cut if cut.size > 1 else Cut(cut.size) for cut in layout)


def shape_of(layout: Layout) -> tuple[int, ...]:
    """The shape of the whole tensor."""
    return tuple(cut.size for cut in layout)


def axes_of(layout: Layout) -> Axes:
    """The mesh axes that divide any dimension. The tensor is repeated along the others."""
    return tuple(sorted(axis for cut in layout for axis in cut.axes))


class Route(NamedTuple):
    """One rank's share of a change of layout.

    Attributes:
        shape: The shape of the shard that this rank ends with.
        kept: Pieces that stay on this rank, as (index in the old shard, index in the new).
        sends: (peer, index in the old shard).
        receives: (peer, index in the new shard, whether to add to what is there).
        unchanged: The new shard is exactly the old one.
        unsummed: Axes that still hold partial sums afterwards, and need an all-reduce.
    """

    shape: tuple[int, ...]
    kept: tuple[tuple[Index, Index], ...]
    sends: tuple[tuple[int, Index], ...]
    receives: tuple[tuple[int, Index, bool], ...]
    unchanged: bool
    unsummed: Axes


@lru_cache(maxsize=1 << 15)
def route(place: Place, source: Layout, target: Layout, summed: Axes = ()) -> Route:
    """Plan a change from `source`, which holds partial sums along `summed`, to `target`.

    All-gather, reduce-scatter, all-to-all, broadcast and reduce are all cases of this.
    """
    scattered = tuple(axis for axis in summed if axis in axes_of(target))
    kept = tuple(_overlaps(place, source, place, target))
    filled = [new for _, new in kept]
    sends: list[tuple[int, Index]] = []
    receives: list[tuple[int, Index, bool]] = []
    varying = axes_of(source) + scattered
    for peer in _meeting(place, source, target, varying):
        sends += [(peer.rank, old) for old, _ in _overlaps(place, source, peer, target)]
    for peer in _meeting(place, target, source, varying):
        for _, new in _overlaps(peer, source, place, target):
            receives.append((peer.rank, new, new in filled))
            filled.append(new)
    shape = place.local_shape(target)
    unchanged = not receives and len(kept) == 1 and shape == place.local_shape(source)
    unchanged = unchanged and shape == tuple(part.stop - part.start for part in kept[0][1])
    unsummed = tuple(axis for axis in summed if axis not in scattered)
    return Route(shape, kept, tuple(sends), tuple(receives), unchanged, unsummed)


def _meeting(place: Place, own: Layout, theirs: Layout, varying: Axes) -> Iterator[Place]:
    """Yield the other places along `varying` whose shard in `theirs` may meet ours in `own`.

    Trying each dimension on its own keeps this from visiting every rank of a large mesh.
    """
    choices = [
        set(range(size)) if axis in varying else {place.coordinate[axis]}
        for axis, size in enumerate(place.shape)
    ]
    for mine, cut in zip(own, theirs, strict=True):
        axes = [axis for axis in cut.axes if axis in varying]
        near = [peer for peer in place.along(axes) if any(_overlaps(place, (mine,), peer, (cut,)))]
        if not near:
            return
        for axis in axes:
            choices[axis] &= {peer.coordinate[axis] for peer in near}
    for coordinate in itertools.product(*map(sorted, choices)):
        if coordinate != place.coordinate:
            yield Place(place.shape, coordinate)


def _overlaps(
    holder: Place, source: Layout, taker: Place, target: Layout
) -> Iterator[tuple[Index, Index]]:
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
        yield tuple(old for old, _ in box), tuple(new for _, new in box)


def _stored(place: Place, cut: Cut) -> Iterator[tuple[range, int]]:
    """Yield each span with the shift from its global indices to local ones."""
    offset = 0
    for span in place.spans(cut):
        yield span, offset - span.start
        offset += len(span)
