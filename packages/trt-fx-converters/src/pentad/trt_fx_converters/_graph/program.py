"""A private, functional copy of a model's graph, with its weights and its inputs described."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Graph, GraphModule, Node

from .._signature import STATE, Axis, Port, Signature, leaves_by_path
from .._torch_compat import (
    ValueRanges,
    bound_sympy,
    example_value,
    expression,
    graph_attribute,
    pytree,
    shape_environment,
)
from . import bounds, functional, fusion, kv_cache, nodes, rewrites
from .tracing import MINIMUMS


class StateTensor(NamedTuple):
    """A tensor that lasts from one call to the next. An `initial` of None stands for zeros."""

    port: Port
    initial: torch.Tensor | None
    final: Node


@dataclasses.dataclass
class Program:
    """What a conversion reads.

    Attributes:
        graph: free of mutation; its outputs are flat.
        constants: the weight, or the subgraph, behind each node that is no input.
        inputs: the port of each tensor input, in order.
        fixed: the arguments that are no tensors, by path.
        guards: what tracing assumed of the dynamic sizes.
        written: for each input that the model changes in place, its final value.
        state: the buffers that it changes.
        out_spec: how the model nests its outputs.
        ranges: the bounds of the dynamic sizes.
        keywords: this and the next two are as in `Signature`.
        doubles: whether each output is float64 in the model, if that was truncated.
        examples: the example's input tensors, if there is one.
    """

    graph: Graph
    constants: dict[Node, Any]
    inputs: dict[Node, Port]
    fixed: dict[str, str] = dataclasses.field(default_factory=dict)
    guards: list[sympy.Basic] = dataclasses.field(default_factory=list)
    written: dict[Node, Node] = dataclasses.field(default_factory=dict)
    out_spec: pytree.TreeSpec | None = None
    ranges: dict[sympy.Symbol, ValueRanges[Any]] = dataclasses.field(default_factory=dict)
    keywords: tuple[str, ...] = ()
    keywords_in_order: bool = True
    truncates: bool = False
    doubles: list[bool] = dataclasses.field(default_factory=list)
    examples: list[torch.Tensor] | None = None
    state: dict[Node, StateTensor] = dataclasses.field(default_factory=dict)

    @property
    def signature(self) -> Signature:
        return Signature(
            list(self.inputs.values()),
            [],
            self.fixed,
            self.keywords,
            self.keywords_in_order,
            self.truncates,
            tuple(each.port for each in self.state.values()),
            tuple(
                each.port.name
                for each in self.state.values()
                if each.final.target is kv_cache.UPDATE_CACHE
            ),
        )

    @property
    def finals(self) -> list[Node]:
        return [*self.written.values(), *(each.final for each in self.state.values())]


def read(
    exported: ExportedProgram,
    example_inputs: Any = None,
    truncate_double: bool = False,
    returned_state: Sequence[str] = (),
    whole: bool = True,
) -> Program:
    """The program of `exported`, which is left as it was.

    `returned_state` names the last inputs, if the last outputs are their next values.
    """
    ranges = bounds.stated(exported)
    program = _copy(exported, ranges)
    if not rewrites.remove_mutation(program.graph):
        # Only a retrace follows writes through views. It is slow, so it is the last resort.
        program = _copy(functional.retraced(exported), ranges)
        rewrites.mark_retraced_without_autocast(program.graph, exported.graph_module)
        rewrites.remove_mutation(program.graph)
    program.keywords_in_order = MINIMUMS in exported.graph_module.meta or len(program.keywords) < 2
    rewrites.remove_dead_nodes(program.graph, keep=program.written.values())
    if truncate_double:
        _truncate_double(program)
    _find_state(program)
    finals = {node: each.final for node, each in program.state.items()}
    if returned_state:
        outputs: Any = program.graph.output_node().args[0]
        count = len(returned_state)
        finals.update(zip(list(program.inputs)[-count:], outputs[-count:], strict=True))
    if finals and whole:
        kv_cache.fuse(program.graph, finals, program.constants)
        rewrites.remove_dead_nodes(program.graph, keep=program.finals)
    fusion.fuse(program.graph, program.constants)
    _allow_empty_axes(program, bounds.may_be_empty(program.graph, program.guards, ranges))
    if isinstance(example_inputs, Mapping):
        example_inputs = program.signature.positional((), example_inputs)
    elif example_inputs is None and exported.example_inputs is not None:
        positional, named = exported.example_inputs
        example_inputs = (*positional, *(named[name] for name in program.keywords))
    if example_inputs is not None:
        program.examples = program.signature.bind(example_inputs)
        _tune_for_examples(program, program.examples)
    if returned_state:
        _keep_last_inputs(program, returned_state)
    return program


def _find_state(program: Program) -> None:
    for node in [each for each in program.written if each not in program.inputs]:
        value = program.constants.pop(node).detach()
        port = Port(STATE + node.meta["weight_name"], value.dtype, tuple(value.shape))
        initial = value.to("cpu", copy=True).contiguous() if value.any() else None
        program.state[node] = StateTensor(port, initial, program.written.pop(node))


def _keep_last_inputs(program: Program, names: Sequence[str]) -> None:
    output, count = program.graph.output_node(), len(names)
    results: Any = output.args[0]
    output.args = (results[:-count],)
    for node, name, final in zip(
        list(program.inputs)[-count:], names, results[-count:], strict=True
    ):
        port = program.inputs.pop(node)
        program.state[node] = StateTensor(Port(STATE + name, port.dtype, port.shape), None, final)
    program.examples = program.examples and program.examples[:-count]


def _truncate_double(program: Program) -> None:
    program.truncates = True
    program.doubles = [
        getattr(each, "dtype", None) == torch.float64
        for each in nodes.example(program.graph.output_node().args[0])
    ]
    rewrites.truncate_double(program.graph, program.constants)
    for node, port in program.inputs.items():
        program.inputs[node] = dataclasses.replace(port, dtype=node.meta["val"].dtype)


def _allow_empty_axes(program: Program, symbols: set[sympy.Symbol]) -> None:
    names = set(map(str, symbols))
    for node, port in program.inputs.items():
        program.inputs[node] = port.with_axes(
            lambda _, __, axis: axis._replace(low=0) if axis.name in names else axis
        )


def _tune_for_examples(program: Program, examples: list[torch.Tensor]) -> None:
    shapes = dict(zip(program.inputs.values(), (each.shape for each in examples), strict=True))
    for node, port in program.inputs.items():
        program.inputs[node] = port.with_axes(
            lambda own, index, axis: axis._replace(best=max(shapes[own][index], 1))
        )


def port_of(
    name: str, fake: torch.Tensor, ranges: dict[sympy.Symbol, ValueRanges[Any]], path: str = ""
) -> Port:
    return Port(name, fake.dtype, tuple(axis_of(size, ranges) for size in fake.shape), path)


def axis_of(size: Any, ranges: dict[sympy.Symbol, ValueRanges[Any]]) -> int | Axis:
    if isinstance(size, int) or expression(size).is_number:
        return int(size)
    formula = expression(size)
    span = bound_sympy(formula, {**shape_environment(size).var_to_range, **ranges})
    low = max(int(span.lower), 1) if span.lower.is_Integer else 1
    high = int(span.upper) if span.upper.is_Integer else None
    best = max(example_value(size) or low, low)
    return Axis(low, best if high is None else min(best, high), high, str(formula))


def _copy(exported: ExportedProgram, stated: dict[sympy.Symbol, ValueRanges[Any]]) -> Program:
    graph, copies = Graph(), dict[Node, Node]()
    ranges = {
        symbol: ValueRanges(1, span.upper) if span.lower == 0 else span
        for symbol, span in (bounds.stated(exported) | stated).items()
    }
    program = Program(graph, {}, {}, out_spec=exported.call_spec.out_spec, ranges=ranges)
    program.keywords = tuple(exported.call_spec.in_spec.child(1).context)
    results = copy_graph(exported.graph_module, program, copies)

    signature = exported.graph_signature
    weights = {**exported.state_dict, **exported.constants}
    paths = iter(input_paths(exported))
    by_target: dict[str, Node] = {}
    placeholders = exported.graph.find_nodes(op="placeholder")
    for original, spec in zip(placeholders, signature.input_specs, strict=True):
        node = by_target[spec.target or original.name] = copies[original]
        value = node.meta.get("val")
        if spec.kind != InputKind.USER_INPUT:
            program.constants[node] = weights.get(spec.target or "")
            node.meta["weight_name"] = spec.target
            if getattr(program.constants[node], "is_meta", False):
                raise ValueError(f"{spec.target} is on the meta device: load the weights first")
        elif isinstance(value, torch.Tensor):
            program.inputs[node] = port_of(original.name, value, ranges, next(paths))
        elif isinstance(value, nodes.SYMBOLIC):
            raise ValueError(f"input {original.name!r} is a dynamic number: pass it as a tensor")
        else:
            program.constants[node] = getattr(spec.arg, "value", None)
            program.fixed[next(paths)] = repr(program.constants[node])

    outputs = []
    for result, output in zip(results, signature.output_specs, strict=True):
        if output.kind == OutputKind.USER_OUTPUT:
            outputs.append(result)
        elif output.target in by_target:
            program.written[by_target[output.target]] = result
    graph.output(tuple(outputs))
    program.guards = guards_of([node.meta["val"] for node in program.inputs])
    return program


def copy_graph(module: GraphModule, program: Program, copies: dict[Node, Node]) -> list[Any]:
    """Appends the nodes of `module`, opening the blocks that only switch gradients or autocast."""
    opened: dict[Node, list[Any]] = {}
    for node in module.graph.nodes:
        if node in copies:
            continue
        if node.op == "output":
            return pytree.tree_leaves(torch.fx.node.map_arg(node.args[0], copies.__getitem__))
        if (block := rewrites.transparent_block(node)) is not None:
            inner: Any = module.get_submodule(str(block[0].target))
            operands: Any = torch.fx.node.map_arg(block[1:], copies.__getitem__)
            bound = dict(zip(inner.graph.find_nodes(op="placeholder"), operands, strict=True))
            before = len(program.graph.nodes)
            opened[node] = copy_graph(inner, program, bound)
            if rewrites.disables_autocast(node):
                for made in itertools.islice(
                    reversed(program.graph.nodes), len(program.graph.nodes) - before
                ):
                    made.meta["without_autocast"] = True
        elif nodes.is_item(node) and node.args[0] in opened:
            copies[node] = opened[node.args[0]][node.args[1]]
        else:
            copies[node] = program.graph.node_copy(node, copies.__getitem__)
            if node.op == "get_attr":
                program.constants[copies[node]] = graph_attribute(module, node.target)
    return []


def guards_of(fakes: list[Any]) -> list[sympy.Basic]:
    sizes = [size for fake in nodes.tensors_in(fakes) for size in fake.shape]
    symbolic: list[Any] = [size for size in sizes if isinstance(size, torch.SymInt)]
    if not symbolic:
        return []
    environment = shape_environment(symbolic[0])
    return [environment.replace(guard.expr) for guard in environment.guards]


def is_about_strides(guard: sympy.Basic) -> bool:
    """Tracing asks whether an axis is 1 only to choose strides, on which no result depends."""
    return isinstance(guard, sympy.Ne) and guard.rhs == 1


def input_paths(exported: ExportedProgram) -> list[str]:
    spec = exported.call_spec.in_spec
    positional, named = pytree.tree_unflatten(range(spec.num_leaves), spec)
    return list(leaves_by_path((*positional, *named.values())))
