"""Matrix products and distances."""

from __future__ import annotations

import torch

from .._errors import Refusal
from .._layers.arithmetic import matrix_product, reduce, vector_norm, where
from .._layers.movement import flatten, iota, take
from .._layers.quantization import Axes
from .._layers.value import Operand, Value, fixed
from .._lowering.call import Call
from .._lowering.registry import Kind, converts

_INTEGERS = "Integer operands are multiplied elementwise and summed, which takes m*k*n memory."


def _product(call: Call, a: Value, b: Value, transpose_b: bool = False) -> Value:
    """`torch.matmul`, in the network's precision."""
    is_row, is_column, given = a.rank == 1, b.rank == 1, (a, b)
    if is_column:
        b, transpose_b = b.unsqueeze(0), True
    rank = max(a.rank, b.rank, 2)
    # Constants take their rank first, so that nothing stands between a dequantize and its product.
    a, b, inner = a.with_rank(rank), b.with_rank(rank), -1 if transpose_b else -2
    if a.constant is None:
        a, b = call.operands(a, b, Axes(-3 - inner, inner, -1), given[1])
    else:
        b, a = call.operands(b, a, Axes(-2, -1, inner), given[0])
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


@converts(
    "_grouped_mm",
    "transformers::grouped_mm_fallback",
    kind=Kind.PRODUCT,
    limits="A matrix by a stack of matrices. Every row is multiplied by all of them.",
)
def grouped_mm(
    call: Call, x: Value, weights: Value, ends: Value, bias: Value | None = None
) -> Value:
    """A mixture of experts: the rows up to each of `ends` take the next matrix."""
    if (x.rank, weights.rank) != (2, 3) or ends is None or bias is not None:
        raise Refusal("only a matrix times a stack of matrices converts, with offsets and no bias")
    rows, ends = iota(call.network, x.size(0)).unsqueeze(1), ends.to(torch.int64).unsqueeze(0)
    expert = reduce((rows >= ends).to(torch.int32), "SUM", [1], keep=True)
    is_own = iota(call.network, weights.size(0)).unsqueeze(1, 2).eq(expert)
    return reduce(where(is_own, _product(call, x, weights), 0), "SUM", [0])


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
