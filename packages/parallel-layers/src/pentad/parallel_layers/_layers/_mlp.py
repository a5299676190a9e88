"""The feed-forward block."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F

from .. import _checks
from .._grid import Grid
from .._initializers import Initializer
from .._ops import LocalShard
from .._sharding import DimSharding
from ._base import Device, Layer, collective
from ._linear import BIAS_INITIALIZER, WEIGHT_INITIALIZER, Linear
from ._sublayers import project

ACTIVATIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
    "silu": F.silu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
}


class MLP(Layer):
    """`down(activation(up(x)))`, or `down(activation(gate(x)) * up(x))`, on `[..., dim]`.

    `up`, `gate` and `down` are `Linear` layers. The hidden features never leave their ranks.

    Args:
        dim: The size of the last axis of the input and the output.
        hidden_dim: The number of hidden features.
        activation: `"gelu"`, `"gelu_tanh"`, `"relu"`, `"silu"`, `"sigmoid"` or `"tanh"`.
        gated: Whether to learn `gate`. With `"silu"` this is SwiGLU.
        bias: Whether the layers learn biases.
        dtype: Of the parameters.
        weight_initializer: Fills each weight.
        bias_initializer: Fills each bias.
        gather_output: Return the whole output as a plain tensor.
        device: Of the parameters; by default the grid's.
        grid: By default the enclosing `with grid:`, else none.

    Examples:
        >>> import torch, pentad.parallel_layers as pl
        >>> pl.MLP(4, 10, "silu", gated=True)(torch.ones(3, 4)).shape
        torch.Size([3, 4])
    """

    def __init__(
        self,
        dim: int,
        hidden_dim: int,
        activation: str = "gelu",
        gated: bool = False,
        bias: bool = True,
        dtype: torch.dtype | None = None,
        weight_initializer: Initializer = WEIGHT_INITIALIZER,
        bias_initializer: Initializer = BIAS_INITIALIZER,
        *,
        gather_output: bool = False,
        device: Device = None,
        grid: Grid | None = None,
    ) -> None:
        super().__init__(grid)
        self.dim = _checks.positive_int("dim", dim)
        self.hidden_dim = _checks.positive_int("hidden_dim", hidden_dim)
        _checks.one_of("activation", activation, tuple(ACTIVATIONS))
        self.activation = activation
        self.gather_output = gather_output
        options = bias, dtype, weight_initializer, bias_initializer
        linear = partial(Linear, device=device, grid=self._grid)
        self.gate = linear(dim, hidden_dim, *options, split="column") if gated else None
        self.up = linear(dim, hidden_dim, *options, split="column")
        self.down = linear(hidden_dim, dim, *options, split="row")
        self._finish()

    @collective
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Return a tensor of the same shape."""
        _checks.features(x, "dim", self.dim)
        columns = [layer for layer in (self.gate, self.up) if layer is not None]
        outputs = [DimSharding(self.hidden_dim)] * len(columns)
        first, *rest = project(self._context, "column", self._local(x), columns, outputs)
        hidden = ACTIVATIONS[self.activation](first.local)
        if rest:
            hidden = hidden * rest[0].local
        shard = LocalShard(hidden, first.layout)
        (y,) = project(self._context, "row", shard, [self.down], [DimSharding(self.dim)])
        return self._output(y, self.gather_output)

    def extra_repr(self) -> str:
        """The sizes and options."""
        return self._describe("dim", "hidden_dim", "activation", "gather_output")
