"""Logits that are not computed yet, and follow what a model does to them on the way to its loss.

Each operation is either rewritten exactly, on the linear layer's operands, or refused by name. So
the loss is the model's own, whatever its architecture.
"""

from __future__ import annotations

from typing import Any, Callable, NamedTuple, NoReturn

import torch
import torch.nn.functional as F
from torch import Tensor

from pentad.ipu_losses._fused_linear.losses import linear_cross_entropy

# torch's functions that have a method here. With a tensor first, `+` and `*` arrive as its methods.
_METHODS: dict[Any, str] = {
    F.cross_entropy: "cross_entropy",
    Tensor.add: "add",
    Tensor.mul: "mul",
    torch.add: "add",
    torch.div: "div",
    torch.mul: "mul",
    torch.reshape: "reshape",
    torch.tanh: "tanh",
}


class CannotFuse(ValueError):
    """What a model does that a fused loss cannot."""


def _refuse(use: str) -> NoReturn:
    raise CannotFuse(f"it uses {use} on its logits, which needs all of them")


class _Operands(NamedTuple):
    hidden: Tensor
    matrix: Tensor
    bias: Tensor | None
    scale: float = 1.0
    cap: float | None = None


class LazyLogits(_Operands):
    """`z = scale * (hidden @ matrix.T + bias)`, or with a `cap`, `cap * tanh(z)`.

    It is a tuple so that the hooks of FSDP and Accelerate find its tensors.
    """

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        name = _METHODS.get(function)
        if name in ("add", "mul") and not kwargs and isinstance(args[1], LazyLogits):
            args = args[::-1]
        if name is None or not args or not isinstance(args[0], LazyLogits):
            _refuse(function.__name__)
        return getattr(args[0], name)(*args[1:], **(kwargs or {}))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not callable(getattr(Tensor, name, None)):
            raise AttributeError(name)
        return lambda *args, **kwargs: _refuse(name)

    def __setitem__(self, index: Any, value: Any) -> None:
        _refuse("item assignment")

    def __sub__(self, other: Any) -> NoReturn:
        _refuse("subtraction")

    # Shapes, dtypes and devices.

    @property
    def shape(self) -> torch.Size:
        return torch.Size([*self.hidden.shape[:-1], self.matrix.shape[0]])

    @property
    def dtype(self) -> torch.dtype:
        return self.hidden.dtype

    @property
    def device(self) -> torch.device:
        return self.hidden.device

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def dim(self) -> int:
        return self.hidden.dim()

    ndim = property(dim)

    def to(self, *args: Any, **kwargs: Any) -> LazyLogits:
        """The loss is summed in at least float32 anyway, so only a device matters."""
        device = self.hidden.new_empty(0).to(*args, **kwargs).device
        bias = None if self.bias is None else self.bias.to(device)
        return self._replace(
            hidden=self.hidden.to(device), matrix=self.matrix.to(device), bias=bias
        )

    def contiguous(self) -> LazyLogits:
        return self

    def reshape(self, *shape: Any) -> LazyLogits:
        sizes = torch.empty(self.shape, device="meta").reshape(*shape).shape
        if sizes[-1] != self.matrix.shape[0]:
            _refuse(f"a reshape from {tuple(self.shape)} to {tuple(sizes)}")
        return self._replace(hidden=self.hidden.reshape(*sizes[:-1], self.hidden.shape[-1]))

    def __getitem__(self, index: Any) -> Any:
        parts = list(index) if isinstance(index, tuple) else [index]
        masks = [each for each in parts if isinstance(each, Tensor) and each.dtype == torch.bool]
        axes = sum(each is not None for each in parts) + sum(each.dim() - 1 for each in masks)
        if axes < self.dim() and not any(each is ... for each in parts):
            parts.append(...)
        classes = slice(None) if parts[-1] is ... else parts.pop()
        if not isinstance(classes, slice):
            _refuse("an index into the classes")
        rows = self._replace(hidden=self.hidden[(*parts, slice(None))])
        if classes == slice(None):
            return rows
        bias = None if self.bias is None else self.bias[classes]
        return rows._replace(matrix=self.matrix[classes], bias=bias)

    # Arithmetic.

    def mul(self, factor: Any) -> LazyLogits:
        if isinstance(factor, Tensor) and factor.numel() == 1 and self.cap is None:
            return self._scaled(factor.reshape(()))
        if not isinstance(factor, (int, float)):
            _refuse("a product with a tensor")
        if self.cap is None:
            return self._replace(scale=self.scale * factor)
        return self._replace(cap=self.cap * factor)

    def div(self, divisor: Any) -> LazyLogits:
        return self.mul(1 / divisor)

    def tanh(self) -> LazyLogits:
        return self._replace(cap=1.0) if self.cap is None else _refuse("tanh twice")

    def add(self, other: Any) -> LazyLogits:
        """A bias, or another layer's logits, such as a LoRA adapter's."""
        if self.cap is not None or getattr(other, "cap", None) is not None:
            _refuse("a sum after tanh")
        own = self._scaled(1.0)
        if isinstance(other, LazyLogits):
            other = other._scaled(1.0)
            hidden = torch.cat([own.hidden, other.hidden], -1)
            matrix = torch.cat([own.matrix, other.matrix], -1)
            own, other = own._replace(hidden=hidden, matrix=matrix), other.bias
        elif not isinstance(other, Tensor) or other.shape[-1:] != (other.numel(),):
            _refuse("a sum with something other than a bias")
        if other is None:
            return own
        bias = other.reshape(-1).expand(self.matrix.shape[0])
        return own._replace(bias=bias if own.bias is None else own.bias + bias)

    def _scaled(self, factor: Any) -> LazyLogits:
        """With `factor` and the scale moved into the operands."""
        factor = factor * self.scale
        if not isinstance(factor, Tensor) and factor == 1:
            return self._replace(scale=1.0)
        bias = None if self.bias is None else self.bias * factor
        return self._replace(hidden=self.hidden * factor, bias=bias, scale=1.0)

    def cross_entropy(
        self, target: Tensor, *, size_average: Any = None, reduce: Any = None, **options: Any
    ) -> Tensor:
        if self.dim() != 2 or size_average is not None or reduce is not None:
            _refuse("cross_entropy over another axis than the last")
        layer = self._scaled(1.0 if self.cap is None else self.cap)
        softcap = abs(self.cap) if self.cap else None
        return linear_cross_entropy(
            layer.hidden, layer.matrix, target, bias=layer.bias, softcap=softcap, **options
        )

    view, __truediv__ = reshape, div
    __mul__ = __rmul__ = mul
    __add__ = __radd__ = add
    float = contiguous
