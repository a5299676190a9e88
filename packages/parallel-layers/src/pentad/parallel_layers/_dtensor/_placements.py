"""Translates between layouts and DTensor's placements."""

import math
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement, Replicate, Shard

from .._sharding import DimSharding, Layout, MeshPosition, Run, replicated, shape_of
from .._torch_compat import CustomPlacement, DTensorSpec, StridedShard, make_spec, spec_of


class SectionShard(CustomPlacement):
    """The placement of a fused projection, of which each rank holds a part of every section.

    It is no `Shard` and has no `dim`, so that no code takes the shard for one block of the whole.
    """

    def __init__(self, dim: int, runs: Sequence[Sequence[int]]) -> None:
        super().__init__()
        self.along, self.runs = dim, tuple(Run(*run) for run in runs)

    def take_shard(self, whole: torch.Tensor, mesh: DeviceMesh, axis: int) -> torch.Tensor:
        if math.prod(mesh.shape[axis + 1 :]) > 1:  # sections are sharded over all axes at once
            return whole
        rank = MeshPosition(tuple(mesh.shape), tuple(mesh.get_coordinate() or ())).rank
        own = [at for run in self.runs if run.shard == rank for at in range(run.start, run.stop)]
        return whole.index_select(
            self.along, torch.tensor(own, dtype=torch.int64, device=whole.device)
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SectionShard) and (self.along, self.runs) == (
            other.along,
            other.runs,
        )

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash((self.along, self.runs))

    def __repr__(self) -> str:
        return f"SectionShard(dim={self.along})"

    __str__ = __repr__

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return SectionShard, (self.along, [tuple(run) for run in self.runs])


torch.serialization.add_safe_globals([SectionShard])


def in_sections(tensor: DTensor) -> bool:
    """Whether a rank's shard is several blocks of the whole."""
    return any(isinstance(placement, SectionShard) for placement in spec_of(tensor).placements)


def layout_of(tensor: torch.Tensor) -> Layout | None:
    """The layout of a tensor, or None if it holds partial results or interleaved shards."""
    if not isinstance(tensor, DTensor):
        return replicated(tensor.shape)
    return _layout_for(spec_of(tensor))


def with_layout(tensor: DTensor) -> tuple[DTensor, Layout]:
    """Have torch resolve the placements that no layout describes."""
    layout = _layout_for(spec_of(tensor))
    if layout is None:
        interleaved = any(isinstance(placement, StridedShard) for placement in tensor.placements)
        placements = [
            placement if isinstance(placement, Shard) and not interleaved else Replicate()
            for placement in tensor.placements
        ]
        return with_layout(tensor.redistribute(placements=placements))
    return tensor, layout


@lru_cache(maxsize=4096)
def _layout_for(spec: DTensorSpec) -> Layout | None:
    sizes, shape = spec.mesh.shape, spec.shape
    axes: list[list[int]] = [[] for _ in shape]
    runs = {p.along: p.runs for p in spec.placements if isinstance(p, SectionShard)}
    for axis, placement in reversed(list(enumerate(spec.placements))):
        if isinstance(placement, StridedShard):
            later = axes[placement.dim]
            count = math.prod(sizes[other] for other in later)
            if placement.split_factor != count or shape[placement.dim] % (count * sizes[axis]):
                return None
            later.append(axis)
        elif isinstance(placement, SectionShard):
            axes[placement.along].insert(0, axis)
        elif isinstance(placement, Shard):
            axes[placement.dim].insert(0, axis)
        elif not placement.is_replicate():
            return None
    return tuple(
        DimSharding(size, tuple(axis for axis in order if sizes[axis] > 1), runs=runs.get(dim, ()))
        for dim, (size, order) in enumerate(zip(shape, axes, strict=True))
    )


@lru_cache(maxsize=4096)
def spec_for(
    mesh: DeviceMesh, layout: Layout, dtype: torch.dtype, strides: tuple[int, ...] | None = None
) -> DTensorSpec:
    placements: list[Placement] = [Replicate()] * mesh.ndim
    for dim, sharding in enumerate(layout):
        for depth, axis in enumerate(sharding.axes):
            outer = math.prod(mesh.shape[other] for other in sharding.axes[:depth] if other > axis)
            placements[axis] = StridedShard(dim, split_factor=outer) if outer > 1 else Shard(dim)
            if sharding.runs:
                placements[axis] = SectionShard(dim, sharding.runs)
    shape = shape_of(layout)
    return make_spec(mesh, placements, shape, strides or _strides(shape), dtype)


def _strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(max(size, 1) for size in shape[dim + 1 :]) for dim in range(len(shape)))
