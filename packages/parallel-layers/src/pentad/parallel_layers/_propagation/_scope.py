"""What the rules know of the model that is running."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

from .._grid import Grid, GridContext, context_of
from .._sharding import Layout
from .._torch_compat import checkpoint_marker


@dataclass(eq=False)
class Trace:
    """What happened while one module ran.

    Attributes:
        gathered_by: The last function that all-gathered a sharded value, for want of a rule.
    """

    gathered_by: str | None = None


@dataclass(eq=False)
class Scope:
    """The state of a parallelized model that its sharded values share.

    Attributes:
        grid: Its grid.
        trace: That of the innermost running module.
        in_pair: A column-parallel layer has run, and its row-parallel one has not.
        checkpoint: The `checkpoint_marker` with which the innermost module was called.
        inputs: The last inputs of column-parallel layers, for others that take the same.
        tokens: How the last such input's tokens were sharded, for the row-parallel output.
    """

    grid: Grid
    trace: Trace = field(default_factory=Trace)
    in_pair: bool = False
    checkpoint: object = None
    inputs: deque[Any] = field(default_factory=lambda: deque(maxlen=4))
    tokens: Layout = ()

    @property
    def context(self) -> GridContext:
        """The parts of the grid."""
        return context_of(self.grid)

    def draws_by_position(self) -> bool:
        """Whether dropout draws only this rank's shard of its mask, as it then does in every mode.

        Not in a checkpointed function that is no module: its recomputation could not tell.
        """
        return self.in_pair and self.checkpoint == checkpoint_marker()
