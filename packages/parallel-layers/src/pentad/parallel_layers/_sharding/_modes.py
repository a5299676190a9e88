"""The modes, as data: a mesh shape, and the axes that each tensor of a matmul lies on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from .._checks import one_of, positive_int
from ._layout import Axes, DimSharding, Layout, dtensor_compatible

AXIS_NAMES = {
    None: (),
    "1d": ("tensor",),
    "2d": ("row", "column"),
    "2.5d": ("depth", "row", "column"),
    "3d": ("x", "y", "z"),
}


class MatmulAxes(NamedTuple):
    """The mesh axes that shard each dimension in `y = x @ weight.T`.

    Attributes:
        tokens_in: The tokens of `x`, as it arrives.
        features_in: The features of `x`, as it arrives.
        block_tokens: The tokens of the block that a rank multiplies. The weight is all-gathered
            along these axes, and its gradient reduce-scattered.
        contracted: The input features of that block. `y` is summed along these axes.
        features_out: The features of `y`. `x` is all-gathered along these axes, and its gradient
            is summed.
        tokens_out: The tokens of `y`, as it leaves.
        weight_out: The output features of the stored weight.
        weight_in: The input features of the stored weight.
    """

    tokens_in: Axes = ()
    features_in: Axes = ()
    block_tokens: Axes = ()
    contracted: Axes = ()
    features_out: Axes = ()
    tokens_out: Axes = ()
    weight_out: Axes = ()
    weight_in: Axes = ()


def _table(mode: str | None, sequence_parallel: bool) -> dict[str, MatmulAxes]:
    """The axes of a column-parallel and a row-parallel matmul, and of one with whole outputs."""
    if mode is None:
        column = row = unsplit = MatmulAxes()
    elif mode == "1d":
        tokens = (0,) if sequence_parallel else ()
        column = MatmulAxes(tokens_in=tokens, features_out=(0,), weight_out=(0,))
        row = unsplit = MatmulAxes(
            features_in=(0,), contracted=(0,), tokens_out=tokens, weight_in=(0,)
        )
    elif mode == "3d":
        x, y, z = (0,), (1,), (2,)
        column = MatmulAxes(
            tokens_in=x + y,
            features_in=z,
            block_tokens=x,
            contracted=z,
            features_out=y,
            tokens_out=x + z,
            weight_out=y + x,
            weight_in=z,
        )
        row = MatmulAxes(
            tokens_in=x + z,
            features_in=y,
            block_tokens=x,
            contracted=y,
            features_out=z,
            tokens_out=x + y,
            weight_out=z,
            weight_in=y + x,
        )
        unsplit = MatmulAxes(
            tokens_in=x + y,
            features_in=z,
            block_tokens=x + y,
            contracted=z,
            tokens_out=x + y,
            weight_in=x + y + z,
        )
    else:
        rows, columns = ((0,), (1,)) if mode == "2d" else ((1,), (2,))
        batch = rows if mode == "2d" else (0, *rows)
        both = MatmulAxes(
            tokens_in=batch, features_in=columns, block_tokens=batch, tokens_out=batch
        )
        column = row = both._replace(features_out=columns, weight_out=columns, weight_in=rows)
        unsplit = both._replace(contracted=columns, weight_in=rows + columns)
    return {"column": column, "row": row, "whole": unsplit}


@dataclass(frozen=True)
class Mode:
    """A mode on a mesh of a given shape."""

    name: str | None
    shape: tuple[int, ...]
    sequence_parallel: bool = False

    def axes(self, split: str) -> MatmulAxes:
        """The mesh axes of a split: "column", "row" or "whole".

        Two more serve attention inside parallelized models, whose masks and caches need the whole
        batch: "heads" shards the outputs over every axis, and "merge" the inputs.
        """
        return self._axes_by_split[split]

    @cached_property
    def _axes_by_split(self) -> dict[str, MatmulAxes]:
        every = tuple(range(len(self.shape)))
        table = _table(self.name, self.sequence_parallel) | {
            "heads": MatmulAxes(features_out=every, weight_out=every),
            "merge": MatmulAxes(features_in=every, contracted=every, weight_in=every),
        }
        return {
            split: MatmulAxes(*(tuple(a for a in axes if self.shape[a] > 1) for axes in row))
            for split, row in table.items()
        }

    def count(self, axes: Axes) -> int:
        """The number of shards that `axes` make."""
        return math.prod(self.shape[axis] for axis in axes)

    def shard(self, size: int, axes: Axes, unit: int = 1) -> DimSharding:
        """Shard one dimension, in the simplest form, so that equal shardings compare equal."""
        if not axes:
            return DimSharding(size)
        even = size % (unit * self.count(axes)) == 0
        return DimSharding(size, axes, 1 if even else unit)

    def tokens(self, leading: Sequence[int], axes: Axes) -> Layout:
        """Shard the dimensions before the features: the sequence if asked, else the batch."""
        sharded = len(leading) - 1 if self.sequence_parallel else 0
        shardings = (
            DimSharding(size, axes if i == sharded else ()) for i, size in enumerate(leading)
        )
        return dtensor_compatible(tuple(shardings))

    def activation(self, shape: Sequence[int]) -> Layout:
        """The layout between blocks: what a column matmul takes and a row matmul gives."""
        if not shape:
            return ()
        axes = self.axes("column")
        tokens = self.tokens(shape[:-1], axes.tokens_in)
        return dtensor_compatible((*tokens, DimSharding(shape[-1], axes.features_in)))

    def weight(self, out_features: int, in_features: int, split: str) -> Layout:
        """The layout in which a weight is stored."""
        return dtensor_compatible(self._weight(out_features, in_features, split))

    def _weight(self, out_features: int, in_features: int, split: str) -> Layout:
        axes = self.axes(split)
        stored = (
            DimSharding(out_features, axes.weight_out),
            DimSharding(in_features, axes.weight_in),
        )
        if self.name != "3d" or split not in ("column", "row") or self.shape[0] == 1:
            return stored
        # Axis 0 should lie innermost, so that gathering along it yields a rank's block. DTensor
        # describes that only for even shards, so try it on each dimension. Outermost is always
        # possible, and costs each rank at most one more shard of traffic.
        block = [
            DimSharding(out_features, axes.features_out),
            DimSharding(in_features, axes.contracted),
        ]
        for dim in (0, 1) if split == "column" else (1, 0):
            size, nested = block[dim].size, (*block[dim].axes, 0)
            if size % self.count(nested) == 0:
                block[dim] = DimSharding(size, nested)
                return tuple(block)
        return tuple(
            DimSharding(sharding.size, tuple(sorted(sharding.axes))) for sharding in stored
        )

    def split_for(self, weight: Layout) -> str:
        """The split that a stored weight suits."""
        sizes = weight[0].size, weight[1].size
        return next((s for s in self._axes_by_split if self.weight(*sizes, s) == weight), "column")


def check_mode(mode: str | None, depth: int | None, sequence_parallel: bool) -> None:
    """Refuse a mode that does not exist, and options that belong to another."""
    one_of("mode", mode, tuple(AXIS_NAMES))
    if depth is not None and mode != "2.5d":
        raise ValueError(f"depth={depth} needs mode='2.5d', but mode={mode!r}; leave depth out")
    if sequence_parallel and mode != "1d":
        raise ValueError(
            f"sequence_parallel=True needs mode='1d', but mode={mode!r}; leave it out, as 2D, "
            "2.5D and 3D always shard their activations"
        )


def mesh_shape(mode: str, world_size: int, depth: int | None = None) -> tuple[int, ...]:
    """The most even mesh of `world_size` ranks for `mode`."""
    if mode == "1d":
        return (world_size,)
    if mode == "2d":
        return _most_even(world_size, 2)
    if mode == "3d":
        small, middle, large = _most_even(world_size, 3)
        # Axis 1 shards the hidden features of a column-row pair, where more ranks help most.
        return small, large, middle
    depth = 2 - world_size % 2 if depth is None else positive_int("depth", depth)
    if world_size % depth:
        divisors = [d for d in range(1, world_size + 1) if world_size % d == 0]
        raise ValueError(f"depth={depth} does not divide {world_size} ranks; use one of {divisors}")
    return depth, *_most_even(world_size // depth, 2)


def _most_even(number: int, factors: int) -> tuple[int, ...]:
    if factors == 1:
        return (number,)
    options = (
        tuple(sorted((first, *_most_even(number // first, factors - 1))))
        for first in range(1, math.isqrt(number) + 1)
        if number % first == 0
    )
    return min(options, key=sum)
