"""The modes, as data: a mesh shape, and the axes that each tensor of a product lies on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ._checks import one_of, positive_int
from ._layout import Axes, Cut, Layout, describable

AXIS_NAMES = {
    None: (),
    "1d": ("tensor",),
    "2d": ("row", "column"),
    "2.5d": ("depth", "row", "column"),
    "3d": ("x", "y", "z"),
}


class Roles(NamedTuple):
    """The mesh axes that divide each dimension in `y = x @ weight.T`.

    `x` arrives as [tokens_in, features_in] and `y` leaves as [tokens_out, n]. In between, a rank
    multiplies a block [a, k] of `x` by a block [n, k] of the weight, which is stored as
    [weight_out, weight_in].
    """

    tokens_in: Axes = ()
    features_in: Axes = ()
    a: Axes = ()
    k: Axes = ()
    n: Axes = ()
    tokens_out: Axes = ()
    weight_out: Axes = ()
    weight_in: Axes = ()


def _table(mode: str | None, sequence_parallel: bool) -> dict[str, Roles]:
    """The roles of a "column" product, a "row" product, and one that keeps its outputs "whole"."""
    if mode is None:
        column = row = unsplit = Roles()
    elif mode == "1d":
        tokens = (0,) if sequence_parallel else ()
        column = Roles(tokens_in=tokens, n=(0,), weight_out=(0,))
        row = unsplit = Roles(features_in=(0,), k=(0,), tokens_out=tokens, weight_in=(0,))
    elif mode == "3d":
        column = Roles((0, 1), (2,), (0,), (2,), (1,), (0, 2), (1, 0), (2,))
        row = Roles((0, 2), (1,), (0,), (1,), (2,), (0, 1), (2,), (1, 0))
        unsplit = Roles((0, 1), (2,), (0, 1), (2,), (), (0, 1), (), (0, 1, 2))
    else:
        batch, rows, columns = ((0,), (0,), (1,)) if mode == "2d" else ((0, 1), (1,), (2,))
        column = row = Roles(batch, columns, batch, (), columns, batch, columns, rows)
        unsplit = Roles(batch, columns, batch, columns, (), batch, (), rows + columns)
    return {"column": column, "row": row, "whole": unsplit}


@dataclass(frozen=True)
class Mode:
    """A mode on a mesh of a given shape."""

    name: str | None
    shape: tuple[int, ...]
    sequence_parallel: bool = False

    def roles(self, split: str) -> Roles:
        """Look up a split in the table.

        Two more serve attention inside foreign models, whose masks and caches need the whole
        batch: "heads" divides the outputs over every axis, and "merge" the inputs.
        """
        return self._roles[split]

    @cached_property
    def _roles(self) -> dict[str, Roles]:
        every = tuple(range(len(self.shape)))
        table = _table(self.name, self.sequence_parallel) | {
            "heads": Roles(n=every, weight_out=every),
            "merge": Roles(features_in=every, k=every, weight_in=every),
        }
        return {
            split: Roles(*(tuple(a for a in axes if self.shape[a] > 1) for axes in roles))
            for split, roles in table.items()
        }

    def count(self, axes: Axes) -> int:
        """The number of shards that `axes` make."""
        return math.prod(self.shape[axis] for axis in axes)

    def cut(self, size: int, axes: Axes, unit: int = 1, parts: int = 1) -> Cut:
        """Make a cut in its simplest form, so that equal divisions compare equal."""
        if not axes:
            return Cut(size)
        even = size % (parts * unit * self.count(axes)) == 0
        return Cut(size, axes, 1 if even else unit, parts)

    def tokens(self, leading: Sequence[int], axes: Axes) -> Layout:
        """Divide the dimensions before the features: the sequence if asked, else the batch."""
        divided = len(leading) - 1 if self.sequence_parallel else 0
        cuts = (Cut(size, axes if i == divided else ()) for i, size in enumerate(leading))
        return describable(tuple(cuts))

    def activation(self, shape: Sequence[int]) -> Layout:
        """The layout between blocks: what a column product takes and a row product gives."""
        if not shape:
            return ()
        roles = self.roles("column")
        tokens = self.tokens(shape[:-1], roles.tokens_in)
        return describable((*tokens, Cut(shape[-1], roles.features_in)))

    def weight(self, out_features: int, in_features: int, split: str) -> Layout:
        """The layout in which a weight is stored."""
        return describable(self._weight(out_features, in_features, split))

    def _weight(self, out_features: int, in_features: int, split: str) -> Layout:
        roles = self.roles(split)
        stored = (Cut(out_features, roles.weight_out), Cut(in_features, roles.weight_in))
        if self.name != "3d" or split not in ("column", "row") or self.shape[0] == 1:
            return stored
        # Axis 0 should lie innermost, so that gathering along it yields a rank's block. DTensor
        # describes that only for even shards, so try it on each dimension. Outermost is always
        # possible, and costs each rank at most one more shard of traffic.
        block = [Cut(out_features, roles.n), Cut(in_features, roles.k)]
        for dim in (0, 1) if split == "column" else (1, 0):
            size, axes = block[dim].size, (*block[dim].axes, 0)
            if size % self.count(axes) == 0:
                block[dim] = Cut(size, axes)
                return tuple(block)
        return tuple(Cut(cut.size, tuple(sorted(cut.axes))) for cut in stored)

    def split_for(self, weight: Layout) -> str:
        """The split that a stored weight suits."""
        sizes = weight[0].size, weight[1].size
        return next((s for s in self._roles if self.weight(*sizes, s) == weight), "column")


def check_mode(mode: str | None, depth: int | None, sequence_parallel: bool) -> None:
    """Refuse a mode that does not exist, and options that belong to another."""
    one_of("mode", mode, tuple(AXIS_NAMES))
    if depth is not None and mode != "2.5d":
        raise ValueError(f"depth={depth} needs mode='2.5d', but mode={mode!r}; leave depth out")
    if sequence_parallel and mode != "1d":
        raise ValueError(
            f"sequence_parallel=True needs mode='1d', but mode={mode!r}; leave it out, as 2D, "
            "2.5D and 3D always divide their activations"
        )


def mesh_shape(mode: str, world_size: int, depth: int | None = None) -> tuple[int, ...]:
    """The most even mesh of `world_size` ranks for `mode`."""
    if mode == "1d":
        return (world_size,)
    if mode == "2d":
        return _most_even(world_size, 2)
    if mode == "3d":
        small, middle, large = _most_even(world_size, 3)
        # Axis 1 divides the hidden features of a column-row pair, where more ranks help most.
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
