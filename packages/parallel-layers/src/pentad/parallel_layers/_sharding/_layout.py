"""Layouts: which rank holds which shard of a tensor."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

Axes = tuple[int, ...]
Index = tuple[slice, ...]
Panel = tuple[int, int] | None


class Run(NamedTuple):
    """Consecutive indices that one shard holds. Shards are numbered in the order of their axes."""

    start: int
    stop: int
    shard: int


class Box(NamedTuple):
    """A part of a rank's shard, as an index into the whole tensor and one into the shard."""

    whole: Index
    local: Index


class DimSharding(NamedTuple):
    """How one dimension of a tensor is sharded among the ranks of a mesh.

    Attributes:
        size: The length of the whole dimension.
        axes: The mesh axes that shard it, outermost first, each as `torch.chunk` would.
        unit: Boundaries fall on multiples of this, which keeps attention heads whole.
        runs: If given, who holds what, in place of `torch.chunk`'s rule.
        panel: Only the indices in this half-open range are held (a SUMMA panel).
    """

    size: int
    axes: Axes = ()
    unit: int = 1
    runs: tuple[Run, ...] = ()
    panel: Panel = None


Layout = tuple[DimSharding, ...]


class MeshPosition(NamedTuple):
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

    def along(self, axes: Sequence[int]) -> Iterator["MeshPosition"]:
        """Yield the positions that differ from this one on `axes` alone, itself included."""
        choices = [
            range(size) if axis in axes else (self.coordinate[axis],)
            for axis, size in enumerate(self.shape)
        ]
        return (MeshPosition(self.shape, coordinate) for coordinate in itertools.product(*choices))

    def spans(self, sharding: DimSharding) -> list[range]:
        """The global indices held here, in the order in which they are stored."""
        if sharding.runs:
            own = self.shard_number(sharding.axes)
            return [range(run.start, run.stop) for run in sharding.runs if run.shard == own]
        start, stop = 0, sharding.size // sharding.unit
        for axis in sharding.axes:
            step = -((start - stop) // self.shape[axis])
            start = min(start + step * self.coordinate[axis], stop)
            stop = min(start + step, stop)
        low, high = sharding.panel or (0, sharding.size)
        return [range(max(start * sharding.unit, low), min(stop * sharding.unit, high))]

    def shard_number(self, axes: Axes) -> int:
        """Which of the shards that `axes` make is held here."""
        return MeshPosition(
            tuple(self.shape[axis] for axis in axes), tuple(self.coordinate[axis] for axis in axes)
        ).rank

    def boxes(self, layout: Layout) -> list[Box]:
        """The parts of this rank's shard that are in one piece in the whole tensor."""
        per_dim = []
        for spans in map(self.spans, layout):
            starts = itertools.accumulate(map(len, spans), initial=0)
            per_dim.append(
                [
                    (slice(span.start, span.stop), slice(at, at + len(span)))
                    for span, at in zip(spans, starts, strict=False)
                    if span
                ]
            )
        return [
            Box(tuple(whole for whole, _ in box), tuple(local for _, local in box))
            for box in itertools.product(*per_dim)
        ]

    def span(self, sharding: DimSharding) -> range:
        """The global indices held here, of a dimension without `runs`."""
        (span,) = self.spans(sharding)
        return span

    def slices(self, layout: Layout) -> Index:
        """The index that takes this rank's shard out of the whole tensor."""
        return tuple(slice(span.start, span.stop) for span in map(self.span, layout))

    def local_shape(self, layout: Layout) -> tuple[int, ...]:
        """The shape of this rank's shard."""
        return tuple(sum(map(len, self.spans(sharding))) for sharding in layout)


def replicated(shape: Sequence[int]) -> Layout:
    """The layout in which every rank holds everything."""
    return tuple(DimSharding(size) for size in shape)


def dtensor_compatible(layout: Layout) -> Layout:
    """Leave dimensions of size one whole: DTensor takes them for ones that broadcast."""
    return tuple(
        sharding if sharding.size > 1 else DimSharding(sharding.size) for sharding in layout
    )


def shape_of(layout: Layout) -> tuple[int, ...]:
    """The shape of the whole tensor."""
    return tuple(sharding.size for sharding in layout)


def axes_of(layout: Layout) -> Axes:
    """The mesh axes that shard any dimension. The tensor is replicated along the others."""
    return tuple(sorted(axis for sharding in layout for axis in sharding.axes))
