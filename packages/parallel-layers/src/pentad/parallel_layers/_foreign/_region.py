"""Runs one call of a pair, handing the model's code this rank's share of the hidden features."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from .. import _random
from .._attend import attend
from .._dropout import drop
from .._grid import Grid
from .._layout import Axes, Cut, Layout, axes_of, whole
from .._mappings import Block, relayout
from .._product import Factor, product
from ._recognise import Pair, is_transposed, out_features


class Region:
    """The stretch between a pair's columns and its row.

    Attributes:
        pair: The layers.
        hidden: The layout of the row's input, from the first column until the row; else None.
    """

    def __init__(self, grid: Grid, pair: Pair) -> None:
        self.pair = pair
        self.hidden: Layout | None = None
        self._grid = grid
        self._outputs: dict[nn.Module, torch.Tensor] = {}
        self._heads = Cut(pair.groups, grid._mode.roles("heads").n)
        # Models cannot reshape zero heads, so a rank without any runs one group of zeros.
        self._idle = bool(pair.head_dim) and not grid._transport.place.span(self._heads)

    @property
    def axes(self) -> Axes:
        """The mesh axes along which ranks now work on different data."""
        return axes_of(self.hidden or ())

    def width(self, column: nn.Module) -> int:
        """The features of each projection that attention sees on this rank."""
        return max(len(self._grid._transport.place.span(self._heads)), 1) * self._unit(column)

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
        grid, pair = self._grid, self.pair
        hidden, self.hidden = Block(x[..., :0] if self._idle else x, self.hidden), None
        unit = self._unit(pair.columns[0]) if self._moves_weights(x) else 1
        factor = _factor(grid, pair.row)
        (y,) = product(grid._mode, grid._transport, pair.splits[1], hidden, [factor], unit)
        return grid._edges.whole(y)

    def dropout(
        self, input: torch.Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
    ) -> torch.Tensor:
        """`F.dropout` on hidden features or attention weights, by position in the whole tensor."""
        if not training or p == 0:
            return input
        key, layout = _random.draw_seed(), self.hidden
        assert layout is not None
        if self._idle:
            return input
        if self.pair.head_dim:
            batch, heads, *rest = input.shape
            group = heads // len(self._grid._transport.place.span(self._heads))
            layout = (
                Cut(batch),
                Cut(self.pair.groups * group, self._heads.axes, group),
                *whole(rest),
            )
        return drop(Block(input, layout), self._grid._transport.place, key, p)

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
        grid, pair = self._grid, self.pair
        mode, transport, split = grid._mode, grid._transport, pair.splits[0]
        cuts = [(self._unit(column), pair.parts) for column in pair.columns]
        factors = [_factor(grid, column) for column in pair.columns]
        if self._moves_weights(x):
            factors = [Factor(*factor[:2], *cut) for factor, cut in zip(factors, cuts, strict=True)]
        outputs = []
        for y, cut in zip(
            product(mode, transport, split, grid._edges.unwrap(x), factors), cuts, strict=True
        ):
            features = mode.cut(y.layout[-1].size, mode.roles(split).n, *cut)
            outputs.append(relayout(transport, y, (*y.layout[:-1], features)))
        *tokens, first = outputs[0].layout
        self.hidden = (*tokens, mode.cut(first.size // pair.parts, first.axes, cuts[0][0]))
        return [y.local for y in outputs]

    def _unit(self, column: nn.Module) -> int:
        """The features that one key-value head has in one of a column's projections."""
        return (
            out_features(column) // self.pair.parts // self.pair.groups if self.pair.head_dim else 1
        )

    def _moves_weights(self, x: torch.Tensor) -> bool:
        """Where a stored shard ends inside a head, the cheaper of weight and features travels."""
        return math.prod(x.shape[:-1]) >= out_features(self.pair.row)


def _factor(grid: Grid, module: Any) -> Factor:
    weight = grid._edges.unwrap(module.weight)
    bias = None if module.bias is None else grid._edges.unwrap(module.bias)
    return Factor(weight.transposed() if is_transposed(module) else weight, bias)
