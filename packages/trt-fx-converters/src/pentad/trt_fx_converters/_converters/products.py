"""Matrix products and distances."""

from __future__ import annotations

import torch

from .._layers.arithmetic import matrix_product, reduce, vector_norm
from .._layers.movement import flatten, take
from .._layers.value import Operand, Value, fixed
from .._lowering.call import Call
from .._lowering.registry import Kind, converts

_INTEGERS = "Integer operands are multiplied elementwise and summed, which takes m*k*n memory."


def _product(call: Call, a: Value, b: Value, transpose_b: bool = False) -> Value:
    """`torch.matmul`, in the network's precision."""
    is_row, is_column = a.rank == 1, b.rank == 1
    if is_column:
        b, transpose_b = b.unsqueeze(0), True
    rank = max(a.rank, b.rank, 2)
    # Constants take their rank first, so that nothing stands between a dequantize and its product.
    a, b = (
        call.operand(a.with_rank(rank)),
        call.operand(b.with_rank(rank), -2 if transpose_b else -1),
    )
    if call.dtype.is_floating_point:
        result = matrix_product(a, b, transpose_b)
    else:
        b = b if transpose_b else b.move(-1, -2)
        result = reduce(a.unsqueeze(-2) * b.unsqueeze(-3), "SUM", [-1])
    return result.squeeze(*([-2] if is_row else []), *([-1] if is_column else []))


@converts("matmul", "mm", "bmm", "mv", "dot", kind=Kind.PRODUCT, limits=_INTEGERS)
def matmul(call: Call, a: Value, b: Value) -> Value:
    return _product(call, a, b)


@converts("linear", kind=Kind.PRODUCT)
def linear(call: Call, x: Value, weight: Value, bias: Value | None) -> Value:
    result = _product(call, x, weight, transpose_b=True)
    return result if bias is None else result + call.value(bias)


@converts("addmm", "baddbmm", "addmv", kind=Kind.PRODUCT, limits=_INTEGERS)
def addmm(call: Call, bias: Value, a: Value, b: Value, *, beta: Operand, alpha: Operand) -> Value:
    def scaled(x: Value, factor: Operand) -> Value:
        return x if factor == 1 else x * call.value(factor)

    result = scaled(_product(call, a, b), alpha)
    # With beta = 0 torch does not read the bias, not even a NaN in it.
    return result if beta == 0 else result + scaled(call.value(bias), beta)


@converts("_cdist_forward", "cdist", limits="Takes m*n*d memory.")
def cdist(call: Call, a: Value, b: Value, order: float, _algorithm: int | None) -> Value:
    return vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), order, [-1])


@converts("_pdist_forward", "pdist", limits="The number of rows is static.")
def pdist(call: Call, x: Value, order: float) -> Value:
    rows = fixed(x.size(0), "the number of rows")
    first, second = (take(x, 0, call.constant(i)) for i in torch.triu_indices(rows, rows, 1))
    return vector_norm(first - second, order, [-1])


@converts("bilinear", kind=Kind.PRODUCT)
def bilinear(call: Call, a: Value, b: Value, weight: Value, bias: Value | None) -> Value:
    pairs = flatten(call.value(a).unsqueeze(-1) * call.value(b).unsqueeze(-2), -2)
    return linear(call, pairs, flatten(weight, 1), bias)


@converts("outer", kind=Kind.SIMPLE)
def outer(call: Call, a: Value, b: Value) -> Value:
    return call.value(a).unsqueeze(1) * call.value(b)
