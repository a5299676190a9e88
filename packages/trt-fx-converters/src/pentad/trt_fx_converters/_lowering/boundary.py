"""A network's inputs and outputs, and what it assumes of their sizes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch.fx import Graph, Node

from .._errors import Finding, Refusal
from .._graph import nodes
from .._graph.program import Program, is_about_strides
from .._layers.value import Value, as_value, check_rank
from .._network import Network
from .._signature import next_name
from .._state import State
from .._torch_compat import bound_sympy, expression
from . import dtypes, results
from .sizes import Sizes


def add_inputs(
    program: Program, network: Network, sizes: Sizes, findings: list[Finding]
) -> dict[Node, Any]:
    network._arguments = program.signature
    values: dict[Node, Any] = {}
    state = {node: each.port for node, each in program.state.items()}
    network._state = State(list(state.values()), [each.initial for each in program.state.values()])
    for node, port in (program.inputs | state).items():
        fake = node.meta["val"]
        try:
            dtypes.check(port.dtype)
            check_rank(len(port.shape))
            value = Value(network, network._add_input(port))
        except Refusal as refusal:
            findings.append(nodes.finding(node, str(refusal)))
            values[node] = results.stand_in(network, node.name, fake)
            continue
        if isinstance(fake, torch.Tensor):
            sizes.learn_shape(fake, value)
            values[node] = value.to(dtypes.held_as(port.dtype))
        else:  # a size, which travels as the length of an empty tensor
            sizes.learn(expression(fake), lambda value=value: value.size(0))  # type: ignore[misc]
            values[node] = fake
    for formula in sizes.solve():
        sizes.require(sizes.value(formula).eq(sizes.compute(formula)), f"length = {formula}")
    for guard in dict.fromkeys(program.guards):
        try:
            _assume(sizes, guard, program.ranges)
        except Refusal as refusal:
            source = next(n for n in values if nodes.symbols(n.meta["val"]) & guard.free_symbols)
            findings.append(nodes.finding(source, f"the graph assumes {guard}, and {refusal}"))
    return values


def assume(sizes: Sizes, condition: Any) -> None:
    """Checks an assertion about sizes. TensorRT cannot check one about values."""
    if isinstance(condition, torch.SymBool) and not nodes.data_symbols(condition):
        _assume(sizes, expression(condition), {})


def _assume(sizes: Sizes, condition: sympy.Basic, ranges: dict[Any, Any]) -> None:
    if is_about_strides(condition) or not condition.free_symbols or not sizes.knows(condition):
        return
    if ranges and bound_sympy(condition, ranges).lower is sympy.true:
        return
    sizes.require(sizes.value(condition), str(condition))


def add_outputs(
    graph: Graph, outputs: Sequence[Any], network: Network, sizes: Sizes, findings: list[Finding]
) -> None:
    """Marks each tensor and number. A None has no place among an engine's outputs."""
    sources: Any = graph.output_node().args[0]
    for source, output in zip(sources, outputs, strict=True):
        fake = nodes.example(source)
        if output is None:
            continue
        try:
            if isinstance(output, nodes.SYMBOLIC):
                output = sizes.value(expression(output))
            if isinstance(fake, torch.Tensor):
                dtypes.check(fake.dtype)
                value = output.to(fake.dtype)
            elif isinstance(output, Value):
                value = output
            elif isinstance(output, int | float):
                value = as_value(network, output, torch.tensor(output).dtype)
            else:
                raise Refusal(f"a {type(output).__name__} cannot be an output")
            known = output.constant is None if isinstance(output, Value) else False
            if known and (interval := network.range_of(output.trt)):
                network.set_range(value.trt, *interval)
            network._add_output(value.trt)
        except Refusal as refusal:
            node = source if isinstance(source, Node) else graph.output_node()
            findings.append(nodes.finding(node, f"it is an output, and {refusal}"))
    if not findings and not network.trt.num_outputs:
        findings.append(nodes.finding(graph.output_node(), "the model returns no tensor"))


def add_next_state(program: Program, values: Sequence[Value], network: Network) -> None:
    for state, value in zip(program.state.values(), values, strict=True):
        tensor = value.to(state.port.dtype).trt
        network._add_output(tensor)
        network.trt.get_output(network.trt.num_outputs - 1).name = next_name(state.port.name)
