"""The output layer."""

import torch
from torch import nn
from torch.distributed.tensor import DTensor

from .. import _checks
from .._grid import Grid
from .._initializers import Initializer
from .._ops import Projection, sharded_matmul
from .._sharding import DimSharding
from ._base import Device, Fans, Layer, collective
from ._linear import BIAS_INITIALIZER, WEIGHT_INITIALIZER


class Classifier(Layer):
    """`logits = x @ weight.T + bias`, from `[..., in_features]` to `[..., num_classes]`.

    Args:
        in_features: The size of the input's last axis.
        num_classes: The number of logits.
        weight: The `weight` of an `Embedding` on the same grid, to share. It keeps its layout and
            its values.
        bias: Whether to learn a bias.
        dtype: Of the parameters; by default that of a shared weight.
        weight_initializer: Fills `weight`, of shape `[num_classes, in_features]`.
        bias_initializer: Fills `bias`, of shape `[num_classes]`.
        vocab_parallel_limit: Above this many classes, the classes are sharded (vocabulary
            parallelism). At or below it they stay whole.
        gather_output: Return all logits as a plain tensor.
        device: Of the parameters; by default that of a shared weight, else the grid's.
        grid: By default the enclosing `with grid:`, else none.

    Examples:
        >>> import torch, pentad.parallel_layers as pl
        >>> pl.Classifier(8, 10)(torch.ones(3, 8)).shape
        torch.Size([3, 10])
    """

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        weight: nn.Parameter | None = None,
        bias: bool = True,
        dtype: torch.dtype | None = None,
        weight_initializer: Initializer = WEIGHT_INITIALIZER,
        bias_initializer: Initializer = BIAS_INITIALIZER,
        vocab_parallel_limit: int = 2048,
        *,
        gather_output: bool = False,
        device: Device = None,
        grid: Grid | None = None,
    ) -> None:
        super().__init__(grid)
        self.in_features = _checks.positive_int("in_features", in_features)
        self.num_classes = _checks.positive_int("num_classes", num_classes)
        self.vocab_parallel_limit = _checks.integer("vocab_parallel_limit", vocab_parallel_limit)
        self.gather_output = gather_output
        self._split = "column" if num_classes > vocab_parallel_limit else "whole"

        mode, fans = self._context.mode, Fans(self.in_features, self.num_classes)
        if weight is None:
            layout = mode.weight(self.num_classes, self.in_features, self._split)
            weight = self._new_parameter("weight", layout, weight_initializer, fans, dtype, device)
        else:
            self._check_shared(weight, weight_initializer, dtype, device)
            dtype, device = weight.dtype, weight.device
        self.weight = weight
        outputs = DimSharding(self.num_classes, mode.axes(self._split).features_out)
        self.bias = self._new_bias(bias, outputs, bias_initializer, self.in_features, dtype, device)
        self._finish()

    @collective
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Return the logits."""
        _checks.features(x, "in_features", self.in_features)
        inputs = self._local(x)
        projection = Projection(self._local(self.weight), self._optional_local(self.bias))
        (y,) = sharded_matmul(
            self._context.mode, self._context.transport, self._split, inputs, [projection]
        )
        return self._output(y, self.gather_output)

    def extra_repr(self) -> str:
        """The sizes and options."""
        options = "bias", "vocab_parallel_limit", "gather_output"
        return self._describe("in_features", "num_classes", *options)

    def _check_shared(
        self, weight: object, initializer: Initializer, dtype: torch.dtype | None, device: Device
    ) -> None:
        if not isinstance(weight, nn.Parameter):
            raise TypeError(f"weight is a {type(weight).__name__}; pass an Embedding's weight")
        expected = [self.num_classes, self.in_features]
        if list(weight.shape) != expected:
            raise ValueError(
                f"weight has shape {list(weight.shape)}, but [num_classes, in_features] is "
                f"{expected}; make them agree"
            )
        if (weight.device_mesh if isinstance(weight, DTensor) else None) != self._grid.mesh:
            raise ValueError(f"weight is not on {self._grid!r}; build both layers on one grid")
        conflicts = {
            "weight_initializer": initializer is not WEIGHT_INITIALIZER,
            "dtype": dtype not in (None, weight.dtype),
            "device": device is not None and torch.device(device).type != weight.device.type,
        }
        for name, conflict in conflicts.items():
            if conflict:
                raise ValueError(
                    f"{name} cannot change a shared weight; pass it to the layer that owns it"
                )
