"""A private, functional copy of a model's graph, with its weights and its inputs described."""

from __future__ import annotations

import contextlib
import dataclasses
import warnings
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Graph, GraphModule, Node

from .._errors import TRAINING_MODE, Finding
from .._signature import Axis, Port, Signature, leaves_by_path
from .._torch_compat import (
    ValueRanges,
    bound_sympy,
    example_value,
    expression,
    graph_attribute,
    is_constraint_violation,
    pytree,
    shape_environment,
    size_oblivious,
)
from . import fusion, nodes, rewrites


@dataclasses.dataclass
class Program:
    """What a conversion reads.

    Attributes:
        graph: free of mutation; its outputs are flat.
        constants: the weight, or the subgraph, behind each node that is no input.
        inputs: the port of each tensor input, in order.
        fixed: the arguments that are no tensors, by path.
        guards: what tracing assumed of the dynamic sizes.
        written: for each input or buffer that the model changes in place, its final value.
        out_spec: how the model nests its outputs.
        ranges: the bounds of the dynamic sizes.
        keywords: the names of the last arguments, if the model was exported with them by name.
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

    @property
    def signature(self) -> Signature:
        return Signature(list(self.inputs.values()), [], self.fixed)

    def state_changes(self) -> list[Finding]:
        reason = "it changes the buffer {}, and an engine keeps no state. Pass it as an input, "
        reason += f"unless the model is {TRAINING_MODE}"
        return [
            nodes.finding(value, reason.format(target.name))
            for target, value in self.written.items()
            if target not in self.inputs
        ]


def export(model: Any, example_inputs: Any, dynamic_shapes: Any = None) -> ExportedProgram:
    is_exported = isinstance(model, ExportedProgram)
    if not is_exported and not isinstance(model, torch.nn.Module):
        raise TypeError(
            "model must be an nn.Module, an ExportedProgram or a GraphModule, not "
            f"{type(model).__name__}"
        )
    if not isinstance(example_inputs, tuple) and not (is_exported and example_inputs is None):
        raise TypeError(
            f"example_inputs must be a tuple of arguments, such as (x,), not "
            f"{type(example_inputs).__name__}"
        )
    if isinstance(model, ExportedProgram):
        if dynamic_shapes is not None:
            raise ValueError(
                "dynamic_shapes cannot change an ExportedProgram: give it to torch.export.export"
            )
        return model
    # Tracing takes a tensor given twice for one input, and would keep a view's odd strides.
    copies = pytree.tree_map_only(torch.Tensor, fresh_copy, example_inputs)
    try:
        with torch.no_grad():
            return _trace(model, copies, dynamic_shapes)
    except Exception as error:
        error.add_note(
            "torch.export could not trace the model. One from Transformers needs use_cache=False. "
            'For one that branches on values, use torch.compile(model, backend="pentad_trt").'
        )
        raise


def _trace(model: torch.nn.Module, inputs: tuple[Any, ...], dynamic_shapes: Any) -> ExportedProgram:
    try:
        return torch.export.export(model, inputs, dynamic_shapes=dynamic_shapes)
    except Exception as error:
        if not is_constraint_violation(error):
            raise
        # By default tracing assumes that sizes compare as the example's do: `x[:100]` keeps the
        # axis below 100, and an example of length 1 fixes it. This mode assumes less.
        with contextlib.suppress(RuntimeError), size_oblivious():
            return torch.export.export(model, inputs, dynamic_shapes=dynamic_shapes)
        raise


def fresh_copy(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.layout != torch.strided:
        raise TypeError(f"an input has layout {tensor.layout}; TensorRT takes dense tensors")
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def examples_of(exported: ExportedProgram, example_inputs: Any) -> tuple[Any, ...] | None:
    """The examples given, else those saved with the program. Keyword arguments come last."""
    if example_inputs is not None or exported.example_inputs is None:
        return example_inputs  # type: ignore[no-any-return]
    positional, named = exported.example_inputs
    return (*positional, *named.values())


def read(exported: ExportedProgram, example_inputs: Any = None) -> Program:
    """The program of `exported`, which is left as it was."""
    program = _copy(exported)
    if not rewrites.remove_mutation(program.graph):
        # Only a retrace follows writes through views. It is slow, so it is the last resort.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)  # torch's, of itself
            program = _copy(exported.run_decompositions({}))
        rewrites.remove_mutation(program.graph)
    rewrites.remove_dead_nodes(program.graph, keep=program.written.values())
    fusion.fuse(program.graph, program.constants)
    examples = examples_of(exported, example_inputs)
    if examples is not None:
        tensors = program.signature.bind(examples)
        for (node, port), tensor in zip(program.inputs.items(), tensors, strict=True):
            shape = [
                axis._replace(best=size) if isinstance(axis, Axis) else axis
                for axis, size in zip(port.shape, tensor.shape, strict=True)
            ]
            program.inputs[node] = dataclasses.replace(port, shape=tuple(shape))
    return program


def port_of(
    name: str, fake: torch.Tensor, ranges: dict[sympy.Symbol, ValueRanges[Any]], path: str = ""
) -> Port:
    return Port(name, fake.dtype, tuple(axis_of(size, ranges) for size in fake.shape), path)


def axis_of(size: Any, ranges: dict[sympy.Symbol, ValueRanges[Any]]) -> int | Axis:
    if isinstance(size, int) or expression(size).is_number:
        return int(size)
    formula = expression(size)
    bounds = bound_sympy(formula, {**shape_environment(size).var_to_range, **ranges})
    low = max(int(bounds.lower), 1) if bounds.lower.is_Integer else 1
    high = int(bounds.upper) if bounds.upper.is_Integer else None
    best = max(example_value(size) or low, low)
    return Axis(low, best if high is None else min(best, high), high, str(formula))


def _copy(exported: ExportedProgram) -> Program:
    graph, copies = Graph(), dict[Node, Node]()
    ranges = {
        symbol: _usable(bounds)
        for symbol, bounds in exported.range_constraints.items()
        if isinstance(symbol, sympy.Symbol)
    }
    program = Program(graph, {}, {}, out_spec=exported.call_spec.out_spec, ranges=ranges)
    program.keywords = tuple(exported.call_spec.in_spec.child(1).context)
    results = copy_graph(exported.graph_module, program, copies)

    signature = exported.graph_signature
    weights = {**exported.state_dict, **exported.constants}
    paths = iter(_input_paths(exported))
    by_target: dict[str, Node] = {}
    placeholders = exported.graph.find_nodes(op="placeholder")
    for original, spec in zip(placeholders, signature.input_specs, strict=True):
        node = by_target[spec.target or original.name] = copies[original]
        value = node.meta.get("val")
        if spec.kind != InputKind.USER_INPUT:
            program.constants[node] = weights.get(spec.target or "")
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
            opened[node] = copy_graph(inner, program, bound)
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


def _usable(bounds: ValueRanges[Any]) -> ValueRanges[Any]:
    """Tracing starts an axis with no stated bounds at 2, though the program runs on 1 as well."""
    unbounded = bounds.lower == 2 and not bounds.upper.is_Integer
    return ValueRanges(1, bounds.upper) if unbounded or bounds.lower == 0 else bounds


def _input_paths(exported: ExportedProgram) -> list[str]:
    spec = exported.call_spec.in_spec
    positional, named = pytree.tree_unflatten(range(spec.num_leaves), spec)
    return list(leaves_by_path((*positional, *named.values())))
