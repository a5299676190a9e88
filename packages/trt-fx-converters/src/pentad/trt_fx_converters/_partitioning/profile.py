"""The dynamic sizes of a program: their bounds, and whether a call's sizes are allowed."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import sympy
import torch
from torch.fx import Node

from .._graph import nodes
from .._graph.program import Program, is_about_strides, port_of
from .._signature import Axis
from .._torch_compat import ValueRanges, bound_sympy, expression

Shapes = Sequence[Sequence[int]]
Values = dict[sympy.Symbol, sympy.Integer]


@dataclasses.dataclass
class ShapeConstraints:
    """What a program assumes of its inputs' sizes, beyond the bounds of each.

    Attributes:
        axes: for each dynamic axis, its input's position, its own, and its length as a formula.
    """

    axes: list[tuple[int, int, sympy.Expr]]
    conditions: list[sympy.Basic]

    @classmethod
    def of(cls, program: Program) -> ShapeConstraints:
        axes = [
            (index, axis, expression(size))
            for index, node in enumerate(program.inputs)
            for axis, size in enumerate(node.meta["val"].shape)
            if nodes.symbols(size)
        ]
        asserted = program.graph.find_nodes(
            op="call_function", target=torch.ops.aten._assert_scalar.default
        )
        claims = [nodes.example(node.args[0]) for node in asserted]
        conditions = program.guards + [expression(each) for each in claims if nodes.symbols(each)]
        return cls(axes, [each for each in dict.fromkeys(conditions) if not is_about_strides(each)])

    def solve(self, shapes: Shapes) -> Values:
        """The symbols, from inputs of these shapes. An axis is `s`, or such as `2*s + 1`."""
        values: Values = {}
        for index, axis, formula in self.axes:
            offset, rest = formula.as_coeff_Add()
            factor, symbol = rest.as_coeff_Mul()
            if symbol.is_Symbol and (formula is symbol or symbol not in values):
                values[symbol] = (shapes[index][axis] - offset) // factor
        return values

    def broken_by(self, shapes: Shapes) -> sympy.Basic | None:
        values = self.solve(shapes)
        for index, axis, formula in self.axes:
            if formula.xreplace(values) != shapes[index][axis]:
                return sympy.Eq(formula, shapes[index][axis])
        return self.broken_at(values)

    def broken_at(self, values: Values) -> sympy.Basic | None:
        for condition in self.conditions:
            try:
                if condition.xreplace(values) in (sympy.false, False):
                    return condition
            except ZeroDivisionError:
                return condition
        return None


class Profile:
    """The least, best and greatest value of each symbol, from which those of any size follow."""

    def __init__(self, program: Program) -> None:
        program.signature.check_bounded()
        self.constraints = ShapeConstraints.of(program)
        self._corners = [self.constraints.solve(_corner(program, index)) for index in range(3)]
        low, _, high = self._corners
        self._ranges = {symbol: ValueRanges(low[symbol], high[symbol]) for symbol in low}
        self._inputs = list(program.inputs)

    def axis(self, size: Any) -> int | Axis | None:
        """None if the size is not least and greatest where the inputs are, as TensorRT assumes."""
        if not nodes.symbols(size):
            return int(size)
        formula = expression(size)
        if not formula.free_symbols <= self._ranges.keys():
            return None
        low, best, high = (int(formula.xreplace(corner)) for corner in self._corners)
        bounds = bound_sympy(formula, self._ranges)
        if low < 0 or max(bounds.lower, 0) != low or bounds.upper != high:
            return None
        return Axis(low, best, high, str(formula))

    def sources(self, symbols: set[sympy.Symbol]) -> Iterator[tuple[Node, int]]:
        """For each of these symbols, an input and an axis of it that determine it."""
        wanted = set(symbols)
        for index, axis, formula in self.constraints.axes:
            if len(formula.free_symbols) == 1 and formula.free_symbols <= wanted:
                wanted -= formula.free_symbols
                yield self._inputs[index], axis


def _corner(program: Program, index: int) -> Shapes:
    shapes: Any = [
        [axis[index] if isinstance(axis, Axis) else axis for axis in port.shape]
        for port in program.inputs.values()
    ]
    return shapes  # type: ignore[no-any-return]


def close_bounds(program: Program, shapes: Shapes) -> None:
    """Bounds the open axes of `program` around `shapes`, as widely as its constraints allow."""
    constraints = ShapeConstraints.of(program)
    seen = constraints.solve(shapes)
    low, high = dict(seen), dict(seen)
    for symbol, size in seen.items():
        stated = program.ranges[symbol]
        top = stated.upper if stated.upper.is_Integer else 4 * size
        choices = ((low, (stated.lower, size // 4, size // 2)), (high, (top, 2 * size)))
        for corner, candidates in choices:
            allowed = (n for n in candidates if stated.lower <= n <= top)
            valid = (n for n in allowed if constraints.broken_at({**corner, symbol: n}) is None)
            corner[symbol] = next(valid, size)
    program.ranges = {symbol: ValueRanges(low[symbol], high[symbol]) for symbol in seen}
    for node, port in program.inputs.items():
        program.inputs[node] = port_of(port.name, node.meta["val"], program.ranges, port.path)
