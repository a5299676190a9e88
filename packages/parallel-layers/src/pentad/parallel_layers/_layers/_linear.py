"""The linear layer."""

import math
from typing import Any

import torch

from .. import _checks, init
from .._grid import Grid
from .._initializers import Initializer
from .._ops import Projection, sharded_matmul
from .._sharding import DimSharding
from ._base import Device, Fans, Layer, collective

# Together these draw from the same distributions as torch.nn.Linear.
WEIGHT_INITIALIZER = init.kaiming_uniform_(a=math.sqrt(5))
BIAS_INITIALIZER = init.xavier_uniform_(a=1, scale=1)


class Linear(Layer):
    """`y = x @ weight.T + bias`, from `[..., in_features]` to `[..., out_features]`.

    The input is a plain tensor that is the same on every rank, or a DTensor in any layout. On a
    grid, the output and the parameters are DTensors with the full shape.

    Args:
        in_features: The size of the input's last axis.
        out_features: The size of the output's last axis.
        bias: Whether to learn a bias.
        dtype: Of the parameters.
        weight_initializer: Fills `weight`, of shape `[out_features, in_features]`.
        bias_initializer: Fills `bias`, of shape `[out_features]`.
        gather_output: Return the whole output as a plain tensor.
        skip_bias_add: Return `(y, bias)`, with `y + bias` the full result.
        split: `"column"` or `"row"`, a hint about speed only: a column-parallel layer feeds a
            row-parallel one with no communication in between. By default, the opposite of the
            previous `Linear`.
        device: Of the parameters; by default the grid's.
        grid: By default the enclosing `with grid:`, else none.

    Examples:
        >>> import torch, pentad.parallel_layers as pl
        >>> pl.Linear(4, 5)(torch.ones(2, 3, 4)).shape
        torch.Size([2, 3, 5])
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        dtype: torch.dtype | None = None,
        weight_initializer: Initializer = WEIGHT_INITIALIZER,
        bias_initializer: Initializer = BIAS_INITIALIZER,
        *,
        gather_output: bool = False,
        skip_bias_add: bool = False,
        split: str | None = None,
        device: Device = None,
        grid: Grid | None = None,
    ) -> None:
        super().__init__(grid)
        self.in_features = _checks.positive_int("in_features", in_features)
        self.out_features = _checks.positive_int("out_features", out_features)
        _checks.one_of("split", split, (None, "column", "row"))
        self.gather_output = gather_output
        self.skip_bias_add = skip_bias_add
        self.split = split or self._context.next_split
        self._context.next_split = "row" if self.split == "column" else "column"

        mode, fans = self._context.mode, Fans(self.in_features, self.out_features)
        layout = mode.weight(self.out_features, self.in_features, self.split)
        self.weight = self._new_parameter("weight", layout, weight_initializer, fans, dtype, device)
        outputs = DimSharding(self.out_features, mode.axes(self.split).features_out)
        self.bias = self._new_bias(bias, outputs, bias_initializer, self.in_features, dtype, device)
        self._finish()

    @collective
    def forward(self, x: torch.Tensor) -> Any:
        """Return `y`, or `(y, bias)` with `skip_bias_add`."""
        _checks.features(x, "in_features", self.in_features)
        inputs, projection = self._local(x), self._projection()
        bias = projection.bias
        if self.skip_bias_add:
            projection = projection._replace(bias=None)
        (y,) = sharded_matmul(
            self._context.mode, self._context.transport, self.split, inputs, [projection]
        )
        output = self._output(y, self.gather_output)
        if not self.skip_bias_add:
            return output
        return output, None if bias is None else self._output(bias, self.gather_output)

    def extra_repr(self) -> str:
        """The sizes and options."""
        options = "bias", "split", "gather_output", "skip_bias_add"
        return self._describe("in_features", "out_features", *options)

    def _projection(self, unit: int = 1) -> Projection:
        """The local parameters, for a matmul that shards its outputs at multiples of `unit`."""
        return Projection(self._local(self.weight), self._optional_local(self.bias), unit)
