"""Layer and RMS normalization."""

from collections.abc import Sequence
from typing import ClassVar

import torch
import torch.nn.functional as F

from .. import _checks, init
from .._grid import Grid
from .._ops import LocalShard, ShardedNorm, broadcast_to
from .._sharding import DimSharding, axes_of, replicated
from ._base import Device, Fans, Layer, collective


class _Norm(Layer):
    _subtracts_mean: ClassVar[bool]

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None,
        weight: bool,
        bias: bool,
        dtype: torch.dtype | None,
        device: Device,
        grid: Grid | None,
    ) -> None:
        super().__init__(grid)
        sizes = normalized_shape if isinstance(normalized_shape, Sequence) else [normalized_shape]
        self.normalized_shape = tuple(_checks.positive_int("normalized_shape", n) for n in sizes)
        if not sizes:
            raise ValueError("normalized_shape is empty; pass the size of at least one axis")
        self.eps = None if eps is None else _checks.not_negative("eps", eps)
        *outer, last = self.normalized_shape
        layout = (
            *replicated(outer),
            DimSharding(last, self._context.mode.axes("column").features_in),
        )
        self.weight: torch.nn.Parameter | None
        self.bias: torch.nn.Parameter | None
        for name, wanted, initializer in (
            ("weight", weight, init.ones_()),
            ("bias", bias, init.zeros_()),
        ):
            arguments = name, layout, initializer, Fans(), dtype, device
            self.register_parameter(name, self._new_parameter(*arguments) if wanted else None)
        self._finish()

    @collective
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Return the normalized input, in the layout that it came in."""
        _checks.tensor("the input", x)
        shape, transport = self.normalized_shape, self._context.transport
        if x.shape[-len(shape) :] != shape:
            raise ValueError(
                f"the input has shape {list(x.shape)}, but normalized_shape={list(shape)}; pass a "
                "tensor that ends in those sizes"
            )
        local, layout = self._sharded_local(x)
        weight, bias = (
            None if parameter is None else broadcast_to(transport, self._local(parameter), layout)
            for parameter in (self.weight, self.bias)
        )
        precise = torch.promote_types(local.dtype, torch.float32)
        eps = torch.finfo(precise).eps if self.eps is None else self.eps
        if local.is_cuda and torch.is_autocast_enabled("cuda"):
            local = local.to(precise)
        axes = axes_of(layout[-len(shape) :])
        if self._subtracts_mean and not axes:
            y = F.layer_norm(local, shape, weight, bias, eps)
        elif self._grid.mesh is None:  # keeps more for backward, but has every derivative
            weight = None if weight is None else weight.to(precise)
            y = F.rms_norm(local.to(precise), shape, weight, eps).to(local.dtype)
        else:
            y = ShardedNorm.apply(
                local, weight, bias, transport, axes, shape, eps, self._subtracts_mean
            )
        return self._output(LocalShard(y, layout))

    def extra_repr(self) -> str:
        """The sizes and options."""
        return self._describe("normalized_shape", "eps", "weight", "bias")


class LayerNorm(_Norm):
    """`y = (x - mean) / sqrt(variance + eps) * weight + bias`, over the last axes.

    Args:
        normalized_shape: The size of the last axis, or of the last few.
        eps: Added to the variance.
        elementwise_affine: Whether to learn `weight` and `bias`.
        bias: Whether to learn `bias` beside `weight`.
        dtype: Of the parameters.
        device: Of the parameters; by default the grid's.
        grid: By default the enclosing `with grid:`, else none.

    Examples:
        >>> import torch, pentad.parallel_layers as pl
        >>> pl.LayerNorm(2, eps=0)(torch.tensor([1.0, 5.0])).tolist()
        [-1.0, 1.0]
    """

    _subtracts_mean = True

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: torch.dtype | None = None,
        device: Device = None,
        grid: Grid | None = None,
    ) -> None:
        eps, bias = _checks.real("eps", eps), elementwise_affine and bias
        super().__init__(normalized_shape, eps, elementwise_affine, bias, dtype, device, grid)


class RMSNorm(_Norm):
    """`y = x / sqrt(mean(x ** 2) + eps) * weight`, over the last axes.

    Args:
        normalized_shape: The size of the last axis, or of the last few.
        eps: Added to the mean square. By default the machine epsilon, as in `nn.RMSNorm`.
        elementwise_affine: Whether to learn `weight`.
        dtype: Of the weight.
        device: Of the weight; by default the grid's.
        grid: By default the enclosing `with grid:`, else none.

    Examples:
        >>> import torch, pentad.parallel_layers as pl
        >>> pl.RMSNorm(2, eps=0)(torch.tensor([2.0, -2.0])).tolist()
        [1.0, -1.0]
    """

    _subtracts_mean = False

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        *,
        dtype: torch.dtype | None = None,
        device: Device = None,
        grid: Grid | None = None,
    ) -> None:
        super().__init__(normalized_shape, eps, elementwise_affine, False, dtype, device, grid)
