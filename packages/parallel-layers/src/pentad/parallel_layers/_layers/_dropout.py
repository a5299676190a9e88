"""Dropout, with masks that no split can change."""

import torch
from torch.distributed.tensor import DTensor

from .. import _checks
from .._grid import Grid
from .._ops import LocalShard, apply_dropout
from ._base import Layer, collective


class Dropout(Layer):
    """In training, zeroes each element with probability `p` and scales the rest by `1 / (1 - p)`.

    The mask depends on the grid's seed, the layer, its call count and each element's position in
    the whole tensor, so it is the same in every mode, and under activation checkpointing. Each rank
    draws only its shard of the mask, where `nn.Dropout` draws the whole.

    Args:
        p: The probability of zeroing an element.
        grid: By default the enclosing `with grid:`, else none.

    Examples:
        >>> import torch, pentad.parallel_layers as pl
        >>> pl.Dropout(0.75)(torch.ones(1000)).unique().tolist()
        [0.0, 4.0]
    """

    def __init__(self, p: float = 0.5, *, grid: Grid | None = None) -> None:
        super().__init__(grid)
        self.p = _checks.probability("p", p)
        self._stream = self._context.rng.new_stream()
        self._finish()

    @collective
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Return `x` with elements dropped, or unchanged outside training."""
        _checks.tensor("the input", x)
        if isinstance(x, DTensor) and not self._active:
            return x
        return self._output(self._drop(self._sharded_local(x)))

    def extra_repr(self) -> str:
        """The probability."""
        return self._describe("p")

    @property
    def _active(self) -> bool:
        return self.training and self.p > 0

    def _drop(self, x: LocalShard) -> LocalShard:
        if not self._active:
            return x
        key, call = self._context.rng.mask_key(self._stream)
        y = apply_dropout(x, self._context.transport.position, key, self.p)
        if y.grad_fn is not None:
            y.grad_fn.register_hook(call.close)
        return LocalShard(y, x.layout)
