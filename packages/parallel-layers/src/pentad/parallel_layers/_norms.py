"""Layer and RMS normalisation."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
import torch.nn.functional as F

from . import _checks, init
from ._grid import Grid
from ._layer import Device, Layer
from ._layout import Axes, Cut, axes_of, whole
from ._mappings import Block, broadcast_to, first_order, reduced
from ._transport import Transport


class _Norm(Layer):
    _centred: ClassVar[bool]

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
        layout = (*whole(outer), Cut(last, self._grid._mode.roles("column").features_in))
        self.weight: torch.nn.Parameter | None
        self.bias: torch.nn.Parameter | None
        for name, wanted, fill in (("weight", weight, init.ones_()), ("bias", bias, init.zeros_())):
            arguments = name, layout, fill, (None, None), dtype, device
            self.register_parameter(name, self._new_parameter(*arguments) if wanted else None)
        self._finish()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Return the normalised input, in the layout that it came in."""
        _checks.tensor("the input", x)
        shape, transport = self.normalized_shape, self._grid._transport
        if x.shape[-len(shape) :] != shape:
            raise ValueError(
                f"the input has shape {list(x.shape)}, but normalized_shape={list(shape)}; pass a "
                "tensor that ends in those sizes"
            )
        local, layout = self._divided(x)
        weight, bias = (
            None if parameter is None else broadcast_to(transport, self._block(parameter), layout)
            for parameter in (self.weight, self.bias)
        )
        precise = torch.promote_types(local.dtype, torch.float32)
        eps = torch.finfo(precise).eps if self.eps is None else self.eps
        if local.is_cuda and torch.is_autocast_enabled("cuda"):
            local = local.to(precise)
        axes = axes_of(layout[-len(shape) :])
        if self._centred and not axes:
            y = F.layer_norm(local, shape, weight, bias, eps)
        elif self._grid.mesh is None:  # saves more than _Normalize, but has every derivative
            weight = None if weight is None else weight.to(precise)
            y = F.rms_norm(local.to(precise), shape, weight, eps).to(local.dtype)
        else:
            y = _Normalize.apply(local, weight, bias, transport, axes, shape, eps, self._centred)
        return self._output(Block(y, layout))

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

    _centred = True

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

    _centred = False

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


class _Normalize(torch.autograd.Function):
    """Works in at least float32, and saves only the input and two numbers for each token."""

    @staticmethod
    def forward(
        ctx: Any,
        x: torch.Tensor,
        weight: torch.Tensor | None,
        bias: torch.Tensor | None,
        transport: Transport,
        axes: Axes,
        shape: tuple[int, ...],
        eps: float,
        centred: bool,
    ) -> torch.Tensor:
        def means(*terms: torch.Tensor) -> tuple[torch.Tensor, ...]:
            dims = tuple(range(-len(shape), 0))
            sums = torch.stack([term.sum(dims, keepdim=True) for term in terms])
            return reduced(transport, sums, axes).div_(math.prod(shape)).unbind()

        y, mean = x.to(torch.promote_types(x.dtype, torch.float32)), None
        if centred:  # in two rounds, since mean(x**2) - mean**2 cancels on offset inputs
            (mean,) = means(y)
            y = y - mean
        scale = means(y * y)[0].add(eps).rsqrt_()
        ctx.save_for_backward(x, weight, mean, scale)
        ctx.means = means
        y = y * scale
        if weight is not None:
            y *= weight
        if bias is not None:
            y += bias
        return y.to(x.dtype)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        x, weight, mean, scale = ctx.saved_tensors
        need_x, need_weight, need_bias = ctx.needs_input_grad[:3]
        unit = (x if mean is None else x - mean) * scale
        grad, dx = grad.to(unit.dtype), None
        if need_x:
            scaled = grad if weight is None else grad * weight
            if mean is None:
                (along,) = ctx.means(scaled * unit)
            else:
                along, shift = ctx.means(scaled * unit, scaled)
                scaled = scaled - shift
            dx = torch.addcmul(scaled, unit, along, value=-1).mul_(scale)
        d_weight = (grad * unit).sum_to_size(weight.shape) if need_weight else None
        d_bias = grad.sum_to_size(weight.shape) if need_bias else None
        return dx, d_weight, d_bias, *(None,) * 5
