"""The layouts of one matmul, which the layers run and the planner counts."""

import itertools
from functools import lru_cache
from typing import NamedTuple

from ._layout import DimSharding, Layout, MeshPosition, Panel, axes_of
from ._modes import MatmulAxes, Mode


class WeightSpec(NamedTuple):
    """A weight's layout, and the `unit` with which its outputs are sharded."""

    layout: Layout
    unit: int = 1


class MatmulSchedule(NamedTuple):
    """The layouts of one matmul, whose weights share an input."""

    axes: MatmulAxes
    x: Layout
    tokens: Layout  # of the multiplied block
    inner: DimSharding  # its input features
    panels: tuple[Panel, ...]
    weights: tuple[Layout, ...]
    ys: tuple[Layout, ...]

    def x_block(self, panel: Panel = None) -> Layout:
        """The part of `x` that a rank multiplies."""
        return (*self.tokens, self.inner._replace(panel=panel))

    def weight_block(self, index: int, panel: Panel = None) -> Layout:
        """The part of a weight that a rank multiplies."""
        return self.ys[index][-1], self.inner._replace(panel=panel)

    def y_block(self, index: int) -> Layout:
        """The partial sums that a rank computes."""
        return (*self.tokens, self.ys[index][-1])


@lru_cache(maxsize=4096)
def matmul_schedule(
    mode: Mode,
    split: str,
    shape: tuple[int, ...],
    unit: int,
    specs: tuple[WeightSpec, ...],
) -> MatmulSchedule:
    """Lay out a matmul for an input of `shape`, with features sharded at multiples of `unit`."""
    axes, leading, size = mode.axes(split), shape[:-1], shape[-1]
    # With a single token, all ranks take it.
    if not axes_of(mode.tokens(leading, axes.tokens_in + axes.tokens_out)):
        axes = axes._replace(tokens_in=(), block_tokens=(), tokens_out=())
    x = (*mode.tokens(leading, axes.tokens_in), mode.shard(size, axes.features_in, unit))
    tokens_out = mode.tokens(leading, axes.tokens_out)
    ys = tuple(
        (*tokens_out, mode.shard(spec.layout[0].size, axes.features_out, spec.unit))
        for spec in specs
    )
    weights = tuple(spec.layout for spec in specs)
    panels: tuple[Panel, ...] = (None,)
    if mode.name in ("2d", "2.5d") and split in ("column", "row"):
        origin = MeshPosition(mode.shape, (0,) * len(mode.shape))
        owned = [x[-1], *(weight[1] for weight in weights)]
        ends = {
            position.span(sharding).stop
            for sharding in owned
            for position in origin.along(sharding.axes)
        }
        if len(ends) > 1:
            panels = tuple(itertools.pairwise(sorted({0, *ends})))
    inner = mode.shard(size, axes.contracted, unit)
    return MatmulSchedule(
        axes, x, mode.tokens(leading, axes.block_tokens), inner, panels, weights, ys
    )
