"""Walks a program. Each node is folded, converted or decomposed; failing that, it is listed."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_aggregate, map_arg

from .. import _trt
from .._errors import Finding, Refusal
from .._graph import decompose, nodes
from .._graph.program import Program
from .._layers.value import Value, check_rank
from .._network import Network
from .._torch_compat import OpOverload, expression
from . import boundary, dtypes, folding, range_rules, registry, results
from .call import Call
from .quantizer import Quantizer, Site
from .registry import Converter, Kind
from .sizes import Sizes

Operands = dict[Node, Any]  # the value of each node that a node reads

aten = torch.ops.aten
_DEEPEST_DECOMPOSITION = 8
_SIZE_QUERIES = ("sym_size", "sym_numel", "sym_stride", "sym_storage_offset", "sym_is_contiguous")


@dataclasses.dataclass
class Lowering:
    """One conversion.

    Attributes:
        watch: is given each top-level node with its result.
        findings: the nodes that were refused.
        used: the operators whose converters ran.
        inexact: the top-level nodes that computed in a reduced precision.
    """

    program: Program
    network: Network
    quantizer: Quantizer | None = None
    watch: Callable[[Node, Any], None] = lambda node, result: None
    findings: list[Finding] = dataclasses.field(default_factory=list)
    used: set[str] = dataclasses.field(default_factory=set)
    inexact: set[str] = dataclasses.field(default_factory=set)

    def run(self) -> Network:
        self.sizes = Sizes(self.network, self.program.ranges)
        self._depth = 0
        self._convolutions: dict[Any, Site] = {}
        graph = self.program.graph
        with _trt.logged_errors() as self._errors:
            values = boundary.add_inputs(self.program, self.network, self.sizes, self.findings)
            for node, value in values.items():
                self._finish(node, value)
            finals = [each.final for each in self.program.state.values()]
            weights = self.program.constants.__getitem__
            outputs, *state = self._walk(graph, values, weights, self._top_level, finals)
            if not self.findings:
                boundary.add_outputs(graph, outputs, self.network, self.sizes, self.findings)
                boundary.add_next_state(self.program, state, self.network)
        # These point back at the network, whose weights would then wait for the collector.
        self.network._shared.clear()
        return self.network

    def _walk(
        self,
        graph: Graph,
        values: dict[Node, Any],
        attribute: Callable[[Node], Any],
        convert: Callable[[Node, Operands], Any],
        also: Sequence[Node] = (),
    ) -> Any:
        """The graph's result, and then the values of the nodes in `also`."""
        readers = {node: len(node.users) for node in graph.nodes}
        readers.update((node, readers[node] + 1) for node in also)

        def value_of(node: Node) -> Any:
            if node not in values:  # weights come to the CPU one at a time
                found = attribute(node)
                is_tensor = isinstance(found, torch.Tensor)
                values[node] = Value(self.network, found.detach().cpu()) if is_tensor else found
                if not self._depth:
                    self.watch(node, values[node])
            return values[node]

        for node in graph.nodes:
            if node.op == "call_function":
                operands = {source: value_of(source) for source in node.all_input_nodes}
                values[node] = convert(node, operands)
                for source in operands:
                    readers[source] -= 1
                    if not readers[source]:
                        del values[source]
        return map_arg((graph.output_node().args[0], *also), value_of)

    def _top_level(self, node: Node, operands: Operands) -> Any:
        definition = self.network.trt
        first = definition.num_layers
        self._name, self._top = node.name, node
        self._errors.clear()
        try:
            result = self._convert(node, operands)
            if self._errors:
                raise Refusal("TensorRT rejects its layers")
        except Refusal as refusal:
            reason = f"{refusal}: {self._errors[0]}" if self._errors else str(refusal)
            self.findings.append(nodes.finding(node, reason))
            result = results.stand_in(self.network, node.name, node.meta.get("val"))
            self._learn(node.meta.get("val"), result)
        except Exception as error:
            error.add_note(f"While converting {nodes.finding(node, 'its converter raised')}")
            raise
        for index in range(first, definition.num_layers):
            layer = definition.get_layer(index)
            layer.name = f"{node.name}/{index - first}"
            layer.metadata = node.name
        self._finish(node, result)
        return result

    def _finish(self, node: Node, result: Any) -> None:
        plan = self.quantizer.plan if self.quantizer else None
        if plan and node.name in plan.ranges and self.network.range_of(result.trt) is None:
            self.network.set_range(result.trt, *plan.ranges[node.name])
        self.watch(node, result)

    def _convert(self, node: Node, operands: Operands) -> Any:
        op, fake = node.target, node.meta.get("val")
        args: Any = map_arg(node.args, operands.__getitem__)
        if nodes.is_item(node):
            return args[0][args[1]]
        if op is aten._assert_scalar.default:
            return boundary.assume(self.sizes, args[0])
        is_operator = isinstance(op, OpOverload)
        if isinstance(fake, (*nodes.SYMBOLIC, int, float)) and (
            not is_operator or op.overloadpacket.__name__ in _SIZE_QUERIES  # type: ignore[union-attr]
        ):
            self.used.add(registry.key_of(op))
            return fake
        result = folding.fold(self.network, node, operands)
        if result is None:
            if nodes.data_symbols(nodes.tensors_in(fake)) - nodes.data_symbols(
                nodes.tensors_in(nodes.example((node.args, node.kwargs)))
            ):
                raise Refusal("the shape of its result depends on the values of a tensor")
            result = self._dispatch(node, operands)
        if isinstance(fake, nodes.SYMBOLIC):
            self.sizes.learn(expression(fake), lambda: result)
            return fake
        self._learn(fake, result)
        return result

    def _learn(self, fake: Any, result: Any) -> None:
        if isinstance(fake, list | tuple):
            for pair in zip(fake, result, strict=True):
                self._learn(*pair)
        elif isinstance(fake, torch.Tensor) and result is not None and result.rank >= fake.dim():
            self.sizes.learn_shape(fake, result)

    def _dispatch(self, node: Node, operands: Operands) -> Any:
        key = registry.key_of(node.target)
        refusal = None
        for entry in reversed(registry.CONVERTERS.get(key, [])):
            if entry.is_users and (declined := _declines(entry, node)):
                refusal = refusal or declined
                continue
            result = self._apply(entry, node, operands)
            if result is not NotImplemented:
                self.used.add(key)
                return result
        function = decompose.decomposition_of(node.target)
        if function is None or self._depth >= _DEEPEST_DECOMPOSITION:
            raise refusal or Refusal("there is no converter for it")
        if "decomposed" not in node.meta:  # kept for the second walk of a quantized conversion
            node.meta["decomposed"] = decompose.trace(node, function)
        module = node.meta["decomposed"]
        if any(inner.target is node.target for inner in module.graph.nodes) and self._depth > 1:
            raise refusal or Refusal("there is no converter for it")
        result = self._inline(module, list(operands.values()))
        self.used.add(key)
        return _map_results(self._declared, result, node.meta.get("val"))

    def _inline(self, module: GraphModule, operands: Sequence[Any]) -> Any:
        def convert(node: Node, operands: Operands) -> Any:
            try:
                return self._convert(node, operands)
            except Refusal as refusal:
                if str(refusal).startswith("it needs aten") or self._depth > 1:
                    raise
                name = nodes.operator_name(node.target)
                raise Refusal(f"it needs {name}, and {refusal}") from None

        values = dict(zip(module.graph.find_nodes(op="placeholder"), operands, strict=True))
        self._depth += 1
        try:
            return self._walk(
                module.graph, values, lambda n: getattr(module, str(n.target)), convert
            )[0]
        finally:
            self._depth -= 1

    def _apply(self, entry: Converter, node: Node, operands: Operands) -> Any:
        op, fake = node.target, node.meta.get("val")
        fakes = nodes.tensors_in(fake)
        for each in fakes:
            dtypes.check(each.dtype, entry.takes_complex)
            check_rank(each.dim())
        declared = fakes[0].dtype if fakes else torch.float32
        leaves: list[Any] = []
        map_aggregate((node.args, node.kwargs), lambda x: leaves.append(_lookup(x, operands)))
        precision, quantizer = self.network.precision, self.quantizer
        if nodes.keeps_its_dtype(self._top) or nodes.is_outer_product(node):
            precision = quantizer = None
        floats = dtypes.float_type(entry.kind, precision, declared, leaves)
        is_site = quantizer and entry.kind is Kind.PRODUCT and declared.is_floating_point
        if quantizer and is_site:
            floats = quantizer.begin(self._site(node, declared, leaves))
        dtype = (floats if declared.is_floating_point else None) or dtypes.held_as(declared)
        if dtype != declared or is_site:
            self.inexact.add(self._name)

        prepare = functools.partial(self._prepare, entry, floats, operands)
        call = Call(self.network, node, self._name, dtype, quantizer, self.sizes, self._inline)
        if not isinstance(op, OpOverload):
            return entry.function(call, *map_arg(node.args, prepare))
        given: Any = dict(map_arg(nodes.arguments(node), prepare))
        if quantizer and op is aten.add.Tensor and not entry.is_users:
            # By the nodes, since both walks must find the same sites, whatever they have cast.
            follows = [self._convolutions.get(each) for each in node.args[:2]]
            pair = given["self"], given["other"]
            if any(follows) and all(isinstance(x, Value) and x.constant is None for x in pair):
                given["self"], given["other"] = quantizer.residual(
                    nodes.names(self._top), pair, follows
                )
                self.inexact.add(self._name)
        if entry.is_users:
            given = map_aggregate(given, lambda x: x.trt if isinstance(x, Value) else x)
        positional, named = registry.bind(entry.function, op, given, 1, strict=False)
        result = entry.function(self.network if entry.is_users else call, *positional, **named)
        if entry.is_users:
            result = results.from_user(self.network, result, fake)
        elif result is NotImplemented:
            return result

        def settle(value: Value, expected: torch.Tensor) -> Value:
            reduced = expected.dtype == declared == torch.float32
            value = value.to(dtype if reduced else dtypes.held_as(expected.dtype))
            if entry.kind is not Kind.MOVES and op.namespace != "quantized_decomposed":
                value = dtypes.wrap(value, expected.dtype)
            results.check_shape(value, expected)
            return value

        result = _map_results(settle, result, fake)
        if quantizer and is_site:
            site = quantizer.sites[-1]
            site.tensors.append(result)
            if site.weight is not None and site.axes.inner is None:
                self._convolutions[node] = site
        if self.network._ranges and not entry.is_users and op.namespace == "aten":
            self._flow_range(op.overloadpacket.__name__, list(given.values()), result)
        return result

    def _site(self, node: Node, declared: torch.dtype, leaves: list[Any]) -> Site:
        is_attention = node.target is aten.scaled_dot_product_attention.default
        floats = [x for x in leaves if isinstance(x, Value) and x.dtype.is_floating_point]
        # An attention's converter narrows its mask safely, whatever that holds.
        return Site(nodes.names(self._top), declared, floats[:3], is_attention)

    def _prepare(
        self, entry: Converter, floats: torch.dtype | None, operands: Operands, source: Node
    ) -> Any:
        """An argument as its converter wants it."""
        value, fake = operands[source], source.meta.get("val")
        if isinstance(value, nodes.SYMBOLIC):
            return self.sizes.value(expression(value))
        if not isinstance(value, Value) or not isinstance(fake, torch.Tensor):
            return value
        if value.constant is None:
            dtypes.check(fake.dtype, entry.takes_complex)
            check_rank(fake.dim())
        elif value.constant.is_complex():
            dtypes.check(torch.complex64, entry.takes_complex)
            return Value(self.network, torch.view_as_real(value.constant.resolve_conj()).float())
        if not value.dtype.is_floating_point:
            return value.to(dtypes.held_as(value.dtype))
        if entry.kind is Kind.PRODUCT or fake.dtype == torch.float8_e4m3fn:
            return value
        return value.to(floats or (fake.dtype if fake.dtype in _trt.TO_TRT else torch.float32))

    def _declared(self, value: Value, expected: torch.Tensor) -> Value:
        if value.constant is None:
            dtypes.check(expected.dtype, takes_complex=True)
            if not (expected.dtype == torch.float32 and value.dtype in dtypes.HALVES.values()):
                value = value.to(dtypes.held_as(expected.dtype))
        results.check_shape(value, expected)
        return value

    def _flow_range(self, name: str, arguments: list[Any], result: Any) -> None:
        if not isinstance(result, Value) or result.constant is not None:
            return
        if result.dtype.is_floating_point and self.network.range_of(result.trt) is None:
            interval = range_rules.range_of_result(name, arguments)
            if interval is not None:
                self.network.set_range(result.trt, *interval)


def _declines(entry: Converter, node: Node) -> Refusal | None:
    examples = nodes.example(nodes.arguments(node))
    try:
        registry.bind(entry.function, node.target, examples, 1)
    except Refusal as refusal:
        return refusal
    if entry.accepts is None:
        return None
    args, kwargs = registry.bind(entry.accepts, node.target, examples, strict=False)
    verdict = entry.accepts(*args, **kwargs)
    if isinstance(verdict, str):
        return Refusal(verdict)
    return None if verdict else Refusal("its converter does not accept these arguments")


def _lookup(leaf: Any, operands: Operands) -> Any:
    return operands[leaf] if isinstance(leaf, Node) else leaf


def _map_results(function: Callable[[Value, torch.Tensor], Value], result: Any, fake: Any) -> Any:
    """A converter gives None for a result that nothing reads."""
    if isinstance(fake, list | tuple):
        return [_map_results(function, *pair) for pair in zip(result, fake, strict=True)]
    if result is None or not isinstance(fake, torch.Tensor):
        return result
    return function(result, fake)
