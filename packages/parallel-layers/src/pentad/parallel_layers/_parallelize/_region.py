"""Runs one call of a pair, handing the model's code this rank's share of the hidden features."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from .._grid import GridContext
from .._ops import LocalShard, Projection, apply_dropout, attend, redistribute, sharded_matmul
from .._rng import draw_seed
from .._sharding import Axes, DimSharding, Layout, axes_of, replicated
from ._pairs import Pair, is_transposed, out_features


class Region:
    """A tensor-parallel region: from a pair's column-parallel layers to its row-parallel one.

    Attributes:
        pair: The layers.
        hidden: The layout of the row's input, from the first column until the row; else None.
    """

    def __init__(self, context: GridContext, pair: Pair) -> None:
        self.pair = pair
        self.hidden: Layout | None = None
        self._context = context
        self._outputs: dict[nn.Module, torch.Tensor] = {}
        self._heads = DimSharding(pair.groups, context.mode.axes("heads").features_out)
        # Models cannot reshape zero heads, so a rank without any runs one group of zeros.
        self._idle = bool(pair.head_dim) and not context.transport.position.span(self._heads)

    @property
    def axes(self) -> Axes:
        """The mesh axes along which ranks now work on different data."""
        return axes_of(self.hidden or ())

    def width(self, column: nn.Module) -> int:
        """The features of each projection that attention sees on this rank."""
        return max(len(self._context.transport.position.span(self._heads)), 1) * self._unit(column)

    def column(self, module: nn.Module, x: torch.Tensor) -> torch.Tensor:
        """One column's output. The first call computes them all, to share the input's traffic."""
        if not self._outputs:
            self._outputs = dict(zip(self.pair.columns, self._columns(x), strict=True))
        output = self._outputs.pop(module)
        if self._idle:
            output = F.pad(output, (0, self.width(module) * self.pair.parts))
        return output

    def row(self, x: torch.Tensor) -> torch.Tensor:
        """The row's whole output."""
        assert self.hidden is not None
        context, pair = self._context, self.pair
        hidden, self.hidden = LocalShard(x[..., :0] if self._idle else x, self.hidden), None
        unit = self._unit(pair.columns[0]) if self._moves_weights(x) else 1
        projection = _projection(context, pair.row)
        (y,) = sharded_matmul(
            context.mode, context.transport, pair.splits[1], hidden, [projection], unit
        )
        return context.converter.all_gather(y)

    def dropout(
        self, input: torch.Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
    ) -> torch.Tensor:
        """`F.dropout` on hidden features or attention weights, by position in the whole tensor."""
        if not training or p == 0:
            return input
        key, layout = draw_seed(), self.hidden
        assert layout is not None
        if self._idle:
            return input
        if self.pair.head_dim:
            batch, heads, *rest = input.shape
            group = heads // len(self._context.transport.position.span(self._heads))
            layout = (
                DimSharding(batch),
                DimSharding(self.pair.groups * group, self._heads.axes, group),
                *replicated(rest),
            )
        return apply_dropout(LocalShard(input, layout), self._context.transport.position, key, p)

    def attention(
        self,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        attn_mask: torch.Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        *,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> torch.Tensor:
        """`F.scaled_dot_product_attention`, with the dropout above."""
        dropout = (lambda weights: self.dropout(weights, dropout_p)) if dropout_p else None
        return attend(query, key, value, attn_mask, is_causal, dropout, scale)

    def _columns(self, x: torch.Tensor) -> list[torch.Tensor]:
        context, pair = self._context, self.pair
        mode, transport, split = context.mode, context.transport, pair.splits[0]
        units = [self._unit(column) for column in pair.columns]
        projections = [_projection(context, column) for column in pair.columns]
        if self._moves_weights(x):
            projections = [
                projection._replace(unit=unit, parts=pair.parts)
                for projection, unit in zip(projections, units, strict=True)
            ]
        outputs = []
        for y, unit in zip(
            sharded_matmul(mode, transport, split, context.converter.to_local(x), projections),
            units,
            strict=True,
        ):
            features = mode.shard(
                y.layout[-1].size, mode.axes(split).features_out, unit, pair.parts
            )
            outputs.append(redistribute(transport, y, (*y.layout[:-1], features)))
        *tokens, first = outputs[0].layout
        self.hidden = (*tokens, mode.shard(first.size // pair.parts, first.axes, units[0]))
        return [y.local for y in outputs]

    def _unit(self, column: nn.Module) -> int:
        """The features that one key-value head has in one of a column's projections."""
        return (
            out_features(column) // self.pair.parts // self.pair.groups if self.pair.head_dim else 1
        )

    def _moves_weights(self, x: torch.Tensor) -> bool:
        """Where a stored shard ends inside a head, the cheaper of weight and features travels."""
        return math.prod(x.shape[:-1]) >= out_features(self.pair.row)


def _projection(context: GridContext, module: Any) -> Projection:
    weight = context.converter.to_local(module.weight)
    bias = None if module.bias is None else context.converter.to_local(module.bias)
    return Projection(weight.transposed() if is_transposed(module) else weight, bias)
