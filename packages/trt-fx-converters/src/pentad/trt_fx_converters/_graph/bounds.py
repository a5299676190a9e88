"""The least length of each dynamic axis, which torch's own record understates or overstates."""

from __future__ import annotations

import contextlib
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.fx import Graph

from .._torch_compat import ValueRanges, expression, named_symbols
from . import nodes
from .tracing import MINIMUMS

# The operators that have a result where an operand has no elements. Most others, such as `x[-1]` or
# a maximum, raise in torch and would be undefined in an engine.
_TAKE_NOTHING = set(
    """
    addmm all any bmm cat constant_pad_nd count_nonzero getitem linear matmul mean mm new_full
    new_ones new_zeros pad prod sum
    """.split()  # noqa: SIM905
)


def stated(exported: ExportedProgram) -> dict[sympy.Symbol, ValueRanges[Any]]:
    """Tracing starts an axis at 2 unless a named `Dim` says otherwise, though it runs on less."""
    minimums = exported.graph_module.meta.get(MINIMUMS)
    fakes = nodes.tensors_in(
        [n.meta.get("val") for n in exported.graph.find_nodes(op="placeholder")]
    )
    named = named_symbols([n for fake in fakes for n in fake.shape if isinstance(n, torch.SymInt)])
    ranges = {}
    for symbol, bounds in exported.range_constraints.items():
        if isinstance(symbol, sympy.Symbol):
            # A program from elsewhere has lost what was stated, and torch lets it take 1.
            unstated = not bounds.upper.is_Integer or (minimums is None and symbol not in named)
            least = (minimums or {}).get(symbol, 1 if unstated else 2)
            ranges[symbol] = ValueRanges(least, bounds.upper) if bounds.lower == 2 else bounds
    return ranges


def may_be_empty(
    graph: Graph, guards: list[sympy.Basic], ranges: dict[sympy.Symbol, ValueRanges[Any]]
) -> set[sympy.Symbol]:
    """The symbols whose `min` is 0, as by default, and at which the graph still has a value."""
    corner = {symbol: max(span.lower, sympy.Integer(1)) for symbol, span in ranges.items()}
    for symbol in (symbol for symbol, span in ranges.items() if span.lower == 0):
        empty = {**corner, symbol: sympy.Integer(0)}
        with contextlib.suppress(ZeroDivisionError):
            own = [each for each in guards if symbol in each.free_symbols]
            if all(each.xreplace(empty) not in (sympy.false, False) for each in own) and _holds(
                graph, empty
            ):
                corner = empty
    return {symbol for symbol, least in corner.items() if least == 0}


def _holds(graph: Graph, lengths: dict[sympy.Symbol, Any]) -> bool:
    def shortest(value: Any) -> Any:
        sizes = [
            n for fake in nodes.tensors_in(value) for n in fake.shape if isinstance(n, torch.SymInt)
        ]
        found = [sympy.S(expression(n).xreplace(lengths)) for n in sizes]
        return min((each for each in found if each.is_number), default=1)

    least = {node: shortest(node.meta.get("val")) for node in graph.nodes}
    for node in graph.nodes:
        loses_it = least[node] > 0 and any(least[each] == 0 for each in node.all_input_nodes)
        is_total = nodes.short_name(node).partition(".")[0] in _TAKE_NOTHING
        if least[node] < 0 or (
            loses_it and nodes.tensors_in(node.meta.get("val")) and not is_total
        ):
            return False
    return True
