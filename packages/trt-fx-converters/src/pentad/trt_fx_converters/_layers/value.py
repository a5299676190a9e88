"""A tensor of a network under construction, with the operators that make formulas readable."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import torch

from .. import _trt
from .._errors import Refusal
from .._network import Network
from .._trt import ILayer, ITensor, trt

Operand: TypeAlias = "Value | bool | int | float"
Size: TypeAlias = "Value | int"  # a length; one that is dynamic is an int64 scalar


class Value:
    """A TensorRT tensor, or a constant that gets its layer only when one is needed.

    Casts and reshapes of a constant are done at once, so a weight reaches TensorRT in its final
    form. Operators broadcast and promote as torch's do, except that `/` on integers truncates.
    """

    __slots__ = ("_shape", "_tensor", "constant", "dtype", "network", "source")

    def __init__(self, network: Network, source: ITensor | torch.Tensor) -> None:
        self.network = network
        self.constant = source if isinstance(source, torch.Tensor) else None
        self.source: torch.Tensor | None = None  # the 8-bit weight that a constant was made from
        self._tensor: ITensor = source if self.constant is None else None
        self._shape = None if self.constant is None else tuple(source.shape)
        self.dtype: torch.dtype = (
            _trt.TO_TORCH[source.dtype] if self.constant is None else source.dtype
        )

    @property
    def trt(self) -> ITensor:
        if self._tensor is None:
            assert self.constant is not None
            if self.dtype not in _trt.TO_TRT:
                raise Refusal(f"TensorRT has no {self.dtype}")
            check_rank(self.rank)
            self._tensor = self.network._shared_constant(self.constant)
        return self._tensor

    @property
    def shape(self) -> tuple[int, ...]:
        """The lengths known while building; -1 for the others."""
        if self._shape is None:
            self._shape = _trt.shape_of(self._tensor)
            if self._shape is None:
                raise Refusal("TensorRT rejects its layers")
        return self._shape

    @shape.setter
    def shape(self, known: tuple[int, ...]) -> None:
        self._shape = known

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_static(self) -> bool:
        return -1 not in self.shape

    def size(self, axis: int) -> Size:
        if self.shape[axis] >= 0:
            return self.shape[axis]
        axis %= self.rank

        def measure() -> Value:
            definition = self.network.trt
            shape = self.shared("shape", lambda: self.result(definition.add_shape(self.trt)))
            index = self.scalar(axis, torch.int32)
            return self.result(definition.add_gather(shape.trt, index.trt, 0))

        return self.shared(("size", axis), measure)

    def sizes(self) -> list[Size]:
        return [self.size(axis) for axis in range(self.rank)]

    def shared(self, what: Hashable, make: Callable[[], Value]) -> Value:
        """`make()`, computed once for this tensor."""
        key, known = (self.trt, what), self.network._shared
        if key not in known:
            known[key] = make()
        result: Value = known[key]
        return result

    def result(self, layer: ILayer, index: int = 0) -> Value:
        return result_of(self.network, layer, index)

    def scalar(self, number: Operand, dtype: torch.dtype | None = None) -> Value:
        """`number` as a value of the same network, and by default of the same dtype."""
        return as_value(self.network, number, dtype or self.dtype)

    def to(self, dtype: torch.dtype) -> Value:
        if dtype == self.dtype:
            return self
        if self.constant is not None:
            return Value(self.network, self.constant.to(dtype))
        if dtype not in _trt.TO_TRT:
            raise Refusal(f"TensorRT has no {dtype}")
        ends = (self.dtype, dtype)
        if torch.uint8 in ends and torch.float32 not in ends:  # the only cast that uint8 has
            return self.to(torch.float32).to(dtype)
        add_cast = self.network.trt.add_cast
        return self.shared(dtype, lambda: self.result(add_cast(self.trt, _trt.TO_TRT[dtype])))

    def reshape(self, sizes: Sequence[Size]) -> Value:
        check_rank(len(sizes))
        static = static_sizes(sizes)
        if static is not None:
            if self.constant is not None:
                return Value(self.network, self.constant.reshape(static))
            if self.is_static and static == self.shape:
                return self
        layer = self.network.trt.add_shuffle(self.trt)
        layer.zero_is_placeholder = False
        if static is None:
            layer.set_input(1, vector(self.network, sizes).trt)
        else:
            layer.reshape_dims = static
        return self.result(layer)

    def permute(self, order: Sequence[int]) -> Value:
        order = [axis % self.rank for axis in order]
        if order == sorted(order):
            return self
        if self.constant is not None:
            return Value(self.network, self.constant.permute(order))
        layer = self.network.trt.add_shuffle(self.trt)
        layer.first_transpose = order
        return self.result(layer)

    def move(self, source: int, destination: int) -> Value:
        order = list(range(self.rank))
        order.insert(destination % self.rank, order.pop(source))
        return self.permute(order)

    def unsqueeze(self, *axes: int) -> Value:
        """Inserts axes of length 1, at these positions of the result."""
        if not axes:
            return self
        rank = self.rank + len(axes)
        check_rank(rank)
        places = tuple(sorted(axis % rank for axis in axes))
        sizes = list(self.shape)
        for axis in places:
            sizes.insert(axis, 1)
        if self.constant is not None:
            return self.reshape(sizes)

        def insert() -> Value:
            if self.is_static:
                return self.reshape(sizes)
            where = vector(self.network, places).trt
            return self.result(self.network.trt.add_unsqueeze(self.trt, where))

        return self.shared(("unsqueeze", places), insert)

    def squeeze(self, *axes: int) -> Value:
        if not axes:
            return self
        places = sorted(axis % self.rank for axis in axes)
        if self.is_static:
            return self.reshape([n for axis, n in enumerate(self.shape) if axis not in places])
        where = vector(self.network, places).trt
        return self.result(self.network.trt.add_squeeze(self.trt, where))

    def with_rank(self, rank: int) -> Value:
        """With leading axes of length 1, as broadcasting would add them."""
        return self.unsqueeze(*range(rank - self.rank))

    def unary(self, operation: str) -> Value:
        kind = getattr(trt.UnaryOperation, operation)
        return self.result(self.network.trt.add_unary(self.trt, kind))

    def activation(self, kind: str, alpha: float = 0.0, beta: float = 0.0) -> Value:
        layer = self.network.trt.add_activation(self.trt, getattr(trt.ActivationType, kind))
        result = self.result(layer)
        layer.alpha, layer.beta = alpha, beta
        return result

    def eq(self, other: Operand) -> Value:
        return elementwise("EQUAL", self, other)

    def __add__(self, other: Operand) -> Value:
        return self if _is(other, 0) else elementwise("SUM", self, other)

    def __sub__(self, other: Operand) -> Value:
        return self if _is(other, 0) else elementwise("SUB", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return elementwise("SUB", other, self)

    def __mul__(self, other: Operand) -> Value:
        return self if _is(other, 1) else elementwise("PROD", self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __truediv__(self, other: Operand) -> Value:
        return self if _is(other, 1) else elementwise("DIV", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return elementwise("DIV", other, self)

    def __floordiv__(self, other: Operand) -> Value:
        return elementwise("FLOOR_DIV", self, other)

    def __rfloordiv__(self, other: Operand) -> Value:
        return elementwise("FLOOR_DIV", other, self)

    def __mod__(self, other: Operand) -> Value:
        return self - self // other * other

    def __lt__(self, other: Operand) -> Value:
        return elementwise("LESS", self, other)

    def __gt__(self, other: Operand) -> Value:
        return elementwise("GREATER", self, other)

    def __le__(self, other: Operand) -> Value:
        return (self < other) | self.eq(other)

    def __ge__(self, other: Operand) -> Value:
        return (self > other) | self.eq(other)

    def __and__(self, other: Operand) -> Value:
        return elementwise("AND", self, other)

    def __or__(self, other: Operand) -> Value:
        return elementwise("OR", self, other)

    def __xor__(self, other: Operand) -> Value:
        return elementwise("XOR", self, other)

    def __invert__(self) -> Value:
        return self.unary("NOT")

    def __neg__(self) -> Value:
        return self.unary("NEG")

    def __abs__(self) -> Value:
        return self.unary("ABS")

    def __bool__(self) -> bool:
        raise Refusal("an argument that must be fixed is known only when the engine runs")


def result_of(network: Network, layer: ILayer, index: int = 0) -> Value:
    if layer is None:
        raise Refusal("TensorRT rejects its layers")
    return Value(network, layer.get_output(index))


def as_value(network: Network, operand: Operand, dtype: torch.dtype) -> Value:
    if isinstance(operand, Value):
        return operand.to(dtype)
    if isinstance(operand, complex):
        raise Refusal("TensorRT has no complex numbers")
    exact = torch.float64 if isinstance(operand, float) else torch.int64
    return Value(network, torch.tensor(operand, dtype=exact, device="cpu").to(dtype))


def aligned(*operands: Operand) -> list[Value]:
    """The operands with one dtype and one rank, as TensorRT's elementwise layers need them."""
    values = [each for each in operands if isinstance(each, Value)]
    dtype = values[0].dtype
    for value in values[1:]:
        dtype = torch.promote_types(dtype, value.dtype)
    if not dtype.is_floating_point and any(isinstance(each, float) for each in operands):
        dtype = torch.float32
    rank = max(value.rank for value in values)
    return [as_value(values[0].network, each, dtype).with_rank(rank) for each in operands]


def elementwise(operation: str, first: Operand, second: Operand) -> Value:
    a, b = aligned(first, second)
    if a.dtype == torch.bool and operation not in ("AND", "OR", "XOR"):
        result = elementwise(operation, a.to(torch.int32), b.to(torch.int32))
        return result.to(torch.bool)
    kind = getattr(trt.ElementWiseOperation, operation)
    return a.result(a.network.trt.add_elementwise(a.trt, b.trt, kind))


def vector(network: Network, sizes: Sequence[Size]) -> Value:
    """The lengths as one int64 shape tensor."""
    static = static_sizes(sizes)
    if static is not None:
        return Value(network, torch.tensor(static, dtype=torch.int64, device="cpu"))
    key = ("vector", *(size.trt if isinstance(size, Value) else size for size in sizes))
    if key not in network._shared:
        parts = [as_value(network, size, torch.int64).with_rank(1).trt for size in sizes]
        layer = network.trt.add_concatenation(parts)
        layer.axis = 0
        network._shared[key] = result_of(network, layer)
    result: Value = network._shared[key]
    return result


def static_sizes(sizes: Sequence[Size]) -> tuple[int, ...] | None:
    static = tuple([size for size in sizes if not isinstance(size, Value)])
    return static if len(static) == len(sizes) else None


def product(sizes: Sequence[Size]) -> Size:
    total: Size = math.prod(size for size in sizes if not isinstance(size, Value))
    for size in sizes:
        if isinstance(size, Value):
            total = size * total
    return total


def fixed(size: Any, what: str) -> Any:
    """`size`, which TensorRT needs to know while building."""
    if isinstance(size, Value):
        raise Refusal(f"{what} must not be dynamic")
    return size


def check_rank(rank: int) -> None:
    if rank > _trt.MAX_RANK:
        raise Refusal(f"it needs a tensor of rank {rank}, and TensorRT allows {_trt.MAX_RANK}")


def _is(operand: Operand, number: int) -> bool:
    return type(operand) is int and operand == number
