"""The state that the modules of a parallelized model share during a forward pass."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from torch import nn

from .._grid import Grid, context_of
from .._ops import share_generators
from .._rng import seeded
from .._torch_compat import in_backward
from ._function_mode import ShardedFunctionMode


class Runtime:
    """What the modules of one model share. `operators` is set while any of them runs."""

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self.operators: ShardedFunctionMode | None = None
        self._stream = context_of(grid).rng.new_stream()

    @contextmanager
    def running(self, module: nn.Module, whole_heads: bool, inputs: object) -> Iterator[None]:
        """Surround the outermost call, which under activation checkpointing may be a block's."""
        context = context_of(self.grid)
        context.consistency.verify()
        context.converter.inputs.always(context.transport, type(module).__name__, inputs)
        key = context.rng.forward_key(self._stream) if module.training else None
        if self.grid.world_size > 1 and not in_backward():
            share_generators(context.transport)  # so that all ranks sample the same tokens
        operators = self.operators = ShardedFunctionMode(context, whole_heads)
        try:
            with nullcontext() if key is None else seeded(key, self.grid.device), operators:
                yield
            operators.write_back()
        finally:
            self.operators = None
