"""What a forward and backward pass of each layer costs every rank, from its layouts alone."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._sharding import (
    Axes,
    DimSharding,
    Layout,
    Mode,
    WeightSpec,
    axes_of,
    dtensor_compatible,
    matmul_schedule,
    replicated,
    shape_of,
)
from ._traffic import PerRank, sent_to_all_reduce, sent_to_redistribute, shard_elements


class _Projection(NamedTuple):
    """The output features of one weight, which are sharded at multiples of `unit`."""

    features: int
    unit: int = 1


class _Operand(NamedTuple):
    """A matmul's input or weight: as stored, as multiplied, and where its gradient is summed."""

    stored: Layout
    block: Layout
    summed: Axes


class Costs:
    """Running totals. Each method follows the layer of its name, and returns its output's layout.

    Attributes:
        sent: Bytes that each rank sends.
        kept: Bytes of parameters, gradients and saved activations.
        working: The most bytes that one layer needs on top of those, for a moment.
        operations: Floating-point operations in matmuls.
        rounds: The number of exchanges.
    """

    def __init__(self, mode: Mode, itemsize: int) -> None:
        self._mode, self._size = mode, itemsize
        self._precise = max(itemsize, 4)  # norms and losses work in at least float32
        self.sent, self.kept, self.working = (np.zeros(mode.shape, np.int64) for _ in range(3))
        self.operations = np.zeros(mode.shape)
        self.rounds = 0

    def repeat(self, times: int) -> None:
        """Count everything so far `times` times."""
        self.sent, self.kept = self.sent * times, self.kept * times
        self.operations, self.rounds = self.operations * times, self.rounds * times

    def layer_norm(self, x: Layout) -> Layout:
        """With weight and bias."""
        tokens, features = x[:-1], x[-1:]
        for numbers in (1, 1, 2):
            self._all_reduce(numbers * self._elements(tokens), features[0].axes, self._precise)
        for _ in ("weight", "bias"):
            self._all_reduce(self._elements(features), axes_of(tokens), self._size)
            self._keep(features, 2)
        self._keep(x)
        self.kept += 2 * self._elements(tokens) * self._precise
        return x

    def mlp(self, x: Layout, hidden_dim: int, gated: bool) -> Layout:
        """With biases."""
        hidden, *_ = self._matmul("column", x, [_Projection(hidden_dim)] * (1 + gated))
        self._keep(hidden, 3 if gated else 1)
        return self._output(*self._matmul("row", hidden, [_Projection(x[-1].size)]))

    def attention(self, x: Layout, num_heads: int, num_kv_heads: int) -> Layout:
        """With biases, and a fused kernel that saves no scores."""
        dim, length = x[-1].size, x[-2].size
        size = dim // num_heads
        unit, keys = dim // num_kv_heads, _Projection(num_kv_heads * size, size)
        query, key, _ = self._matmul("column", x, [_Projection(dim, unit), keys, keys])
        self._keep(query)
        self._keep(key, 2)
        self.kept += self._elements(query) // size * self._precise
        self.operations += 12.0 * length * self._elements(query)
        return self._output(*self._matmul("row", query, [_Projection(dim)], unit))

    def embedding(self, x: Layout, rows: int) -> Layout:
        """Whose output is laid out as `x`."""
        table = self._mode.weight(rows, x[-1].size, "column")
        partial = (*replicated(shape_of(x[:-1])), table[1])
        self._redistribute(partial, x, table[0].axes)
        self._redistribute(x, partial)
        self._keep(table, 2)
        self._work(self._elements(partial) * self._size)
        return x

    def classifier_and_loss(self, x: Layout, classes: int) -> None:
        """With sharded classes, no bias and a weight of its own; then a mean cross entropy."""
        logits = self._output(*self._matmul("column", x, [_Projection(classes)], bias=False))
        for _ in range(3):
            self._all_reduce(self._elements(logits[:-1]), logits[-1].axes, self._precise)
        self._all_reduce(self._elements(()), axes_of(logits), self._precise)
        self.kept += self._elements(logits) * self._precise
        self._work(2 * self._elements(logits) * self._precise)

    def _matmul(
        self,
        split: str,
        x: Layout,
        outputs: Sequence[_Projection],
        unit: int = 1,
        bias: bool = True,
    ) -> tuple[Layout, ...]:
        mode, inputs = self._mode, x[-1].size
        specs = tuple(WeightSpec(mode.weight(y.features, inputs, split), y.unit) for y in outputs)
        plan = matmul_schedule(mode, split, shape_of(x), unit, specs)
        axes, panels = plan.axes, len(plan.panels)
        self._redistribute_and_back(x, plan.x)
        self._keep(plan.x)
        operands = [_Operand(plan.x, plan.x_block(), axes.features_out)]
        results = np.zeros_like(self.sent)
        for index, (weight, y) in enumerate(zip(plan.weights, plan.ys, strict=True)):
            operands.append(_Operand(weight, plan.weight_block(index), axes.block_tokens))
            self._keep(weight, 2)
            self._redistribute(plan.y_block(index), y, axes.contracted)
            self._redistribute(y, plan.y_block(index))
            results += self._elements(plan.y_block(index))
            self.operations += 6.0 * self._elements((*plan.y_block(index), plan.inner))
            if bias:
                stored = dtensor_compatible((DimSharding(y[-1].size, axes.features_out),))
                self._keep(stored, 2)
                self._redistribute_and_back(stored, y[-1:])
                self._redistribute(y[-1:], y[-1:], axes.tokens_out)
        gathered = np.zeros_like(self.sent)
        for stored, block, summed in operands:
            self._redistribute(stored, block, times=2, panels=panels)
            self._redistribute(block, stored, summed, panels=panels)
            # A gathered block and its partial gradient; in SUMMA, two panels of each.
            gathered += 2 * self._elements(block) * min(2, panels) // panels * (stored != block)
        self._work((results + gathered + self._elements(plan.x)) * self._size)
        return plan.ys

    def _output(self, y: Layout) -> Layout:
        self._redistribute_and_back(y, dtensor_compatible(y))
        return dtensor_compatible(y)

    def _redistribute_and_back(self, source: Layout, target: Layout) -> None:
        self._redistribute(source, target)
        self._redistribute(target, source)

    def _redistribute(
        self, source: Layout, target: Layout, summed: Axes = (), times: int = 1, panels: int = 1
    ) -> None:
        if source != target or summed:
            elements = sent_to_redistribute(self._mode.shape, source, target, summed)
            self.sent += times * elements * self._size
            self.rounds += times * panels * bool(elements.any())

    def _all_reduce(self, elements: PerRank, axes: Axes, itemsize: int) -> None:
        self.sent += sent_to_all_reduce(self._mode.shape, elements, axes) * itemsize
        self.rounds += bool(axes)

    def _elements(self, layout: Layout) -> PerRank:
        return shard_elements(self._mode.shape, layout)

    def _keep(self, layout: Layout, copies: int = 1) -> None:
        self.kept += copies * self._elements(layout) * self._size

    def _work(self, size: PerRank) -> None:
        self.working = np.maximum(self.working, size)
