"""Turns torch's symbolic sizes into TensorRT shape tensors."""

from __future__ import annotations

import fractions
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import sympy
import torch

from .._errors import Refusal
from .._graph.program import axis_of
from .._layers.arithmetic import maximum, minimum, power, trunc, where
from .._layers.value import Value
from .._network import Network
from .._torch_compat import ValueRanges, bound_sympy, expression

_MOST_LENGTHS_TRIED = 1 << 20


def _fold(operation: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *operands: functools.reduce(operation, operands)


def _float(x: Any) -> Any:
    return x.to(torch.float32) if isinstance(x, Value) else float(x)


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(exponent, int) and exponent > 0:
        return math.prod([base] * exponent)
    return power(_float(base), exponent)


def _equal(a: Any, b: Any) -> Any:
    return a.eq(b) if isinstance(a, Value) else b.eq(a)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": _fold(operator.add),
    "Mul": _fold(operator.mul),
    "Max": _fold(maximum),
    "Min": _fold(minimum),
    "And": _fold(operator.and_),
    "Or": _fold(operator.or_),
    "Not": operator.invert,
    "Abs": abs,
    "Identity": lambda x: x,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": lambda a, b: a - a // b * b,
    "PythonMod": lambda a, b: a - a // b * b,
    "Pow": _power,
    "PowByNatural": _power,
    "FloatPow": _power,
    "OpaqueUnaryFn_sqrt": lambda x: _float(x).unary("SQRT"),
    "ToFloat": _float,
    "IntTrueDiv": lambda a, b: _float(a) / _float(b),
    "FloatTrueDiv": lambda a, b: _float(a) / _float(b),
    "Where": where,
    "Equality": _equal,
    "Unequality": lambda a, b: ~_equal(a, b),
    "StrictLessThan": operator.lt,
    "LessThan": operator.le,
    "StrictGreaterThan": operator.gt,
    "GreaterThan": operator.ge,
}
_ROUNDINGS: dict[str, Callable[[Any, Any], Any]] = {
    "FloorToInt": operator.floordiv,
    "CeilToInt": lambda a, b: -(-a // b),
    "TruncToInt": lambda a, b: where(a < 0, -(-a // b), a // b),
}


class Sizes:
    """The symbols of one conversion. Each gets its layers once, and only if it is needed."""

    def __init__(self, network: Network, ranges: dict[sympy.Symbol, ValueRanges[Any]]) -> None:
        self._network, self._ranges = network, ranges
        self._sources: dict[sympy.Basic, Callable[[], Any]] = {}
        self._values: dict[sympy.Basic, Any] = {}

    def learn(self, formula: sympy.Basic, source: Callable[[], Any]) -> None:
        if not formula.is_number:
            self._sources.setdefault(formula, source)

    def learn_shape(self, fake: torch.Tensor, value: Value) -> None:
        for axis, size in enumerate(fake.shape):
            if isinstance(size, torch.SymInt):
                self.learn(expression(size), functools.partial(value.size, axis))

    def solve(self) -> list[sympy.Basic]:
        """Learns `s` from an input axis of `2*s + 1`. Gives the axes that are such formulas."""
        derived = [each for each in self._sources if not each.is_Symbol]
        for formula in derived:
            offset, rest = formula.as_coeff_Add()
            factor, symbol = rest.as_coeff_Mul()
            if symbol.is_Symbol and factor.is_Integer and factor > 0:
                solved = functools.partial(self._undo, formula, int(offset), int(factor))
                self.learn(symbol, solved)
        return [each for each in derived if self.knows(each)]

    def _undo(self, formula: sympy.Basic, offset: int, factor: int) -> Any:
        return (self.value(formula) - offset) // factor

    def greatest(self, size: int | torch.SymInt) -> int | None:
        """The most that a length can be within the profile; None if it has no bound."""
        axis = axis_of(size, self._ranges)
        return axis if isinstance(axis, int) else axis.high

    def knows(self, formula: sympy.Basic) -> bool:
        return bool(formula.free_symbols <= self._sources.keys())

    def value(self, formula: sympy.Basic) -> Any:
        """A number if it is fixed, else a scalar `Value`."""
        if formula not in self._values:
            source = self._sources.get(formula)
            self._values[formula] = source() if source else self.compute(formula)
        return self._values[formula]

    def compute(self, formula: sympy.Basic) -> Any:
        """The formula from its parts, even if it is the length of some axis."""
        if formula.is_Boolean and formula.is_Atom:
            return bool(formula)
        if formula.is_number:
            return int(formula) if formula.is_Integer else float(formula)
        name = type(formula).__name__
        if name in _ROUNDINGS:
            return self._round(name, formula.args[0])
        if name not in _FUNCTIONS:
            raise Refusal(f"TensorRT cannot compute the size {formula}")
        return _FUNCTIONS[name](*map(self.value, formula.args))

    def _round(self, name: str, real: sympy.Basic) -> Any:
        if real.is_Symbol:  # a float32 taken from a tensor
            x = self.value(real)
            whole = {"FloorToInt": "FLOOR", "CeilToInt": "CEIL"}.get(name)
            return (x.unary(whole) if whole else trunc(x)).to(torch.int64)
        return _ROUNDINGS[name](*(self._decimal(name, real) or self._ratio(real)))

    def _decimal(self, name: str, real: sympy.Basic) -> tuple[Any, int] | None:
        """`0.6 * n` as `3 * n` over 5, if that rounds as Python's does for every `n` allowed."""
        factor, rest = real.as_coeff_Mul()
        if type(rest).__name__ != "ToFloat" or not rest.free_symbols <= self._ranges.keys():
            return None
        bounds = bound_sympy(rest.args[0], self._ranges)
        if not 0 <= bounds.lower <= bounds.upper <= _MOST_LENGTHS_TRIED or factor <= 0:
            return None
        ratio = fractions.Fraction(float(factor)).limit_denominator(1 << 16)
        lengths = torch.arange(int(bounds.lower), int(bounds.upper) + 1, device="cpu")
        whole = torch.ceil if name == "CeilToInt" else torch.floor
        exact = (lengths * ratio.numerator).double() / ratio.denominator
        if not whole(exact).equal(whole(lengths.double() * float(factor))):
            return None
        return self.value(rest.args[0]) * ratio.numerator, ratio.denominator

    def _ratio(self, real: sympy.Basic) -> tuple[Any, Any]:
        """Integers whose quotient is `real`. In float32 a size could round the other way."""
        name = type(real).__name__
        if real.is_number:
            ratio = fractions.Fraction(float(real))
            if ratio.denominator <= 1 << 16:
                return ratio.numerator, ratio.denominator
        elif name == "ToFloat":
            return self.value(real.args[0]), 1
        elif name == "IntTrueDiv":
            return self.value(real.args[0]), self.value(real.args[1])
        elif name == "FloatTrueDiv":
            (a, b), (c, d) = map(self._ratio, real.args)
            return a * d, b * c
        elif name == "Mul":
            above, below = zip(*map(self._ratio, real.args), strict=True)
            return math.prod(above), math.prod(below)
        raise Refusal(f"a dynamic size is rounded from {real}, which TensorRT cannot do exactly")

    def require(self, condition: Any, message: str) -> None:
        """Makes the engine fail on inputs whose sizes break `condition`."""
        if isinstance(condition, Value):
            self._network.trt.add_assertion(condition.trt, f"input sizes must satisfy {message}")
