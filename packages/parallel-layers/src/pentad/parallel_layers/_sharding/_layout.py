"""Layouts: which rank holds which shard of a tensor."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

Axes = tuple[int, ...]
Index = tuple[slice, ...]
Panel = tuple[int, int] | None


class DimSharding(NamedTuple):
    """How one dimension of a tensor is sharded among the ranks of a mesh.

    Attributes:
        size: The length of the whole dimension.
        axes: The mesh axes that shard it, outermost first, each as `torch.chunk` would.
        unit: Boundaries fall on multiples of this, which keeps attention heads whole.
        parts: The dimension is this many equal sections, each sharded alike (fused q, k and v).
        panel: Only the indices in this half-open range are held (a SUMMA panel).
    """

    size: int
    axes: Axes = ()
    unit: int = 1
    parts: int = 1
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
        section = sharding.size // sharding.parts
        start, stop = 0, section // sharding.unit
        for axis in sharding.axes:
            step = -((start - stop) // self.shape[axis])
            start = min(start + step * self.coordinate[axis], stop)
            stop = min(start + step, stop)
        low, high = sharding.panel or (0, sharding.size)
        offsets = (part * section for part in range(sharding.parts))
        return [
            range(max(at + start * sharding.unit, low), min(at + stop * sharding.unit, high))
            for at in offsets
        ]

    def span(self, sharding: DimSharding) -> range:
        """The global indices held here, of a dimension that has one section."""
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
