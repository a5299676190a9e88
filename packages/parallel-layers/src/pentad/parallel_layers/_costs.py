"""What a forward and backward pass of each layer costs every rank, from its layouts alone."""

from collections.abc import Sequence

import numpy as np

from ._layout import Axes, Cut, Layout, axes_of, describable, shape_of, whole
from ._modes import Mode
from ._product import schedule
from ._traffic import PerRank, all_reduced, held, moved


class Costs:
    """Running totals. Each method follows the layer of its name, and returns its output's layout.

    Attributes:
        sent: Bytes that each rank sends.
        kept: Bytes of parameters, gradients and saved activations.
        working: The most bytes that one layer needs on top of those, for a moment.
        operations: Floating-point operations in products.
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
            self._sum(numbers * self._held(tokens), features[0].axes, self._precise)
        for _ in ("weight", "bias"):
            self._sum(self._held(features), axes_of(tokens), self._size)
            self._keep(features, 2)
        self._keep(x)
        self.kept += 2 * self._held(tokens) * self._precise
        return x

    def mlp(self, x: Layout, hidden_dim: int, gated: bool) -> Layout:
        """With biases."""
        hidden, *_ = self._product("column", x, [(hidden_dim, 1)] * (1 + gated))
        self._keep(hidden, 3 if gated else 1)
        return self._output(*self._product("row", hidden, [(x[-1].size, 1)]))

    def attention(self, x: Layout, num_heads: int, num_kv_heads: int) -> Layout:
        """With biases, and a fused kernel that saves no scores."""
        dim, length = x[-1].size, x[-2].size
        size = dim // num_heads
        unit, keys = dim // num_kv_heads, (num_kv_heads * size, size)
        query, key, _ = self._product("column", x, [(dim, unit), keys, keys])
        self._keep(query)
        self._keep(key, 2)
        self.kept += self._held(query) // size * self._precise
        self.operations += 12.0 * length * self._held(query)
        return self._output(*self._product("row", query, [(dim, 1)], unit))

    def embedding(self, x: Layout, rows: int) -> Layout:
        """Whose output is laid out as `x`."""
        table = self._mode.weight(rows, x[-1].size, "column")
        partial = (*whole(shape_of(x[:-1])), table[1])
        self._move(partial, x, table[0].axes)
        self._move(x, partial)
        self._keep(table, 2)
        self._work(self._held(partial) * self._size)
        return x

    def classifier_and_loss(self, x: Layout, classes: int) -> None:
        """With divided classes, no bias and a weight of its own; then a mean cross entropy."""
        logits = self._output(*self._product("column", x, [(classes, 1)], bias=False))
        for _ in range(3):
            self._sum(self._held(logits[:-1]), logits[-1].axes, self._precise)
        self._sum(self._held(()), axes_of(logits), self._precise)
        self.kept += self._held(logits) * self._precise
        self._work(2 * self._held(logits) * self._precise)

    def _product(
        self,
        split: str,
        x: Layout,
        outputs: Sequence[tuple[int, int]],
        unit: int = 1,
        bias: bool = True,
    ) -> tuple[Layout, ...]:
        mode, inputs = self._mode, x[-1].size
        cuts = tuple((mode.weight(size, inputs, split), each, 1) for size, each in outputs)
        plan = schedule(mode, split, shape_of(x), unit, cuts)
        roles, panels = plan.roles, len(plan.windows)
        self._there_and_back(x, plan.x)
        self._keep(plan.x)
        operands = [(plan.x, plan.x_block(), roles.n)]
        results = np.zeros_like(self.sent)
        for index, (weight, y) in enumerate(zip(plan.weights, plan.ys, strict=True)):
            operands.append((weight, plan.weight_block(index), roles.a))
            self._keep(weight, 2)
            self._move(plan.y_block(index), y, roles.k)
            self._move(y, plan.y_block(index))
            results += self._held(plan.y_block(index))
            self.operations += 6.0 * self._held((*plan.y_block(index), plan.inner))
            if bias:
                stored = describable((Cut(y[-1].size, roles.n),))
                self._keep(stored, 2)
                self._there_and_back(stored, y[-1:])
                self._move(y[-1:], y[-1:], roles.tokens_out)
        gathered = np.zeros_like(self.sent)
        for stored, block, summed in operands:
            self._move(stored, block, times=2, panels=panels)
            self._move(block, stored, summed, panels=panels)
            # A gathered block and its partial gradient; in SUMMA, two panels of each.
            gathered += 2 * self._held(block) * min(2, panels) // panels * (stored != block)
        self._work((results + gathered + self._held(plan.x)) * self._size)
        return plan.ys

    def _output(self, y: Layout) -> Layout:
        self._there_and_back(y, describable(y))
        return describable(y)

    def _there_and_back(self, source: Layout, target: Layout) -> None:
        self._move(source, target)
        self._move(target, source)

    def _move(
        self, source: Layout, target: Layout, summed: Axes = (), times: int = 1, panels: int = 1
    ) -> None:
        if source != target or summed:
            elements = moved(self._mode.shape, source, target, summed)
            self.sent += times * elements * self._size
            self.rounds += times * panels * bool(elements.any())

    def _sum(self, elements: PerRank, axes: Axes, itemsize: int) -> None:
        self.sent += all_reduced(self._mode.shape, elements, axes) * itemsize
        self.rounds += bool(axes)

    def _held(self, layout: Layout) -> PerRank:
        return held(self._mode.shape, layout)

    def _keep(self, layout: Layout, copies: int = 1) -> None:
        self.kept += copies * self._held(layout) * self._size

    def _work(self, size: PerRank) -> None:
        self.working = np.maximum(self.working, size)
