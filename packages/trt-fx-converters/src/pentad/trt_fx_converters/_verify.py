"""Compares a network with PyTorch, node by node and as a whole."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_aggregate

from . import _convert, _quality
from ._convert import Calibration, Model
from ._errors import Finding
from ._evaluator import Evaluator
from ._graph import eager, nodes
from ._graph.tracing import Examples
from ._layers.value import Value
from ._lowering.walk import Lowering
from ._precision import Precision, quality_limit, quantization_of
from ._report import Report
from ._torch_compat import pytree
from ._trt import ITensor

_TOLERANCES = {torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 6e-2}
_REDUCED_TOLERANCES = {"fp16": 1e-2, "bf16": 6e-2, "int8": 0.2, "fp8": 0.2, "int4": 0.4}
_ROWS_SHOWN = 10
_CALLS_WITH_STATE = 3


def verify(
    model: Model,
    example_inputs: Examples | None = None,
    *,
    dynamic_shapes: Any = None,
    precision: Precision = None,
    calibration: Calibration | None = None,
    truncate_double: bool = False,
    tolerance: float | None = None,
    metric: Callable[[Any, Any], Any] | None = None,
) -> Report:
    """Converts a model, evaluates the network on the example inputs, and compares it with PyTorch.

    Each node is computed by torch from the operands that the network gave it, so an error is
    attributed to the node that made it, and not to those after. The outputs are compared with the
    eager model's. An error is the largest difference over the largest expected magnitude; when
    quantized, which clips outliers on purpose, it is the ratio of their root mean squares. For
    integers and booleans it is the share of elements that differ. A model that changes its buffers
    is called three times in a row, or until it raises itself.

    Under any reduced precision, each output must also keep the model's quality. Its *centred*
    error, taken after the mean of each row is removed, may be 0.15, or 0.3 with INT4 weights. The
    share of rows whose *top class* is not PyTorch's, near ties aside, may be as much. Both mean
    most on real inputs.

    The arguments are those of `convert`, and:

    Args:
        tolerance: the largest error allowed, of every kind. By default 1e-4 in float32, 1e-2 in
            float16, 6e-2 in bfloat16, 0.2 when quantized and 0.4 with INT4 weights. Integers and
            booleans must be equal at every node.
        metric: a check of your own, called as `metric(actual, expected)` with the network's and
            the model's output, or tuples of them if there are several. It returns whether the
            network is good enough, or an error, which is held to the same limit as the centred one.

    Returns:
        A report, whose first finding is the first node that differs.

    Raises:
        UnsupportedError: as `convert` does.

    Examples:
        >>> import torch
        >>> import pentad.trt_fx_converters as tfc
        >>> tfc.verify(torch.nn.Softplus(beta=2), (torch.randn(5),)).ok
        True
    """
    _convert.check_options(precision, calibration)
    if tolerance is not None and not tolerance >= 0:
        raise ValueError(f"tolerance={tolerance} must be 0 or more")
    if metric is not None and not callable(metric):
        raise TypeError(f"metric must be a function of (actual, expected), not {metric!r}")
    program = _convert.program_of(model, example_inputs, dynamic_shapes, truncate_double)
    if program.examples is None:
        raise ValueError("this ExportedProgram holds no example inputs: pass example_inputs")
    _convert.check_keep(program, precision)
    results: dict[Node, Any] = {}
    lowering = _convert.lower(program, precision, calibration, results.__setitem__)
    comparison = _Comparison(lowering, results, precision, tolerance)
    answers = eager.calls(model, program, example_inputs)
    for call in range(_CALLS_WITH_STATE if program.state else 1):
        try:
            expected = next(answers)
        except (IndexError, RuntimeError):
            if not call:
                raise
            break  # Its cache is full.
        outputs = comparison.evaluate(program.examples)
        for node in results:
            comparison.check_node(node)
        comparison.check_outputs(outputs, expected)
    if metric is not None:
        sides = [each[0] if len(each) == 1 else tuple(each) for each in (outputs, expected)]
        comparison.check_metric(metric(*sides))
    return comparison.report()


class _Comparison:
    def __init__(
        self,
        lowering: Lowering,
        results: dict[Node, Any],
        precision: Precision,
        tolerance: float | None,
    ) -> None:
        self.lowering, self.results, self.tolerance = lowering, results, tolerance
        self.quantization = quantization_of(precision)
        self.precision = self.quantization.weights if self.quantization else str(precision or "")
        self.limit = quality_limit(self.quantization) if tolerance is None else tolerance
        self.quality: dict[str, float] = {}
        self.values: dict[ITensor, torch.Tensor] = {}
        self.errors: dict[str, float] = {}
        self.findings: list[Finding] = []
        self.state: list[torch.Tensor] | None = None
        self.symbols: dict[Any, Any] = {}

    def evaluate(self, examples: list[torch.Tensor]) -> list[torch.Tensor]:
        live = _values_in(list(self.results.values()))
        watched = dict.fromkeys(value.trt for value in live if value.constant is None)

        def keep(tensor: ITensor, value: torch.Tensor) -> None:
            if tensor in watched:
                self.values[tensor] = value

        network = self.lowering.network
        if self.state is None:
            self.state = network._state.values()
        results = Evaluator(network, watched, with_state=True).run([*examples, *self.state], keep)
        count = len(results) - len(self.state)
        self.state = results[count:]
        return results[:count]

    def actual(self, result: Any, fake: Any) -> Any:
        """What the network computed for a node, in the types that the graph declares."""
        if isinstance(fake, list | tuple):
            return [self.actual(*pair) for pair in zip(result, fake, strict=True)]
        if not isinstance(result, Value):
            return result
        if result.constant is not None:
            return result.constant
        value = self.values[result.trt].contiguous()
        return torch.view_as_complex(value) if fake.is_complex() else value.to(fake.dtype)

    def check_node(self, node: Node) -> None:
        fake, op = node.meta.get("val"), node.target
        if node.op != "call_function" or fake is None or not callable(op):
            return

        def operand(leaf: Any) -> Any:
            if isinstance(leaf, Node):
                if leaf in self.symbols:
                    return self.symbols[leaf]
                return self.actual(self.results[leaf], leaf.meta.get("val"))
            return torch.device("cpu") if isinstance(leaf, torch.device) else leaf

        args: Any
        args, kwargs = map_aggregate((node.args, node.kwargs), operand)
        if isinstance(fake, nodes.SYMBOLIC):
            self.symbols[node] = op(*args, **kwargs)
            return
        is_live = any(value.constant is None for value in _values_in(self.results[node]))
        if nodes.is_item(node) or not is_live or _is_unpredictable(node):
            return
        try:
            with torch.no_grad():
                expected = op(*args, **kwargs)
        except NotImplementedError:  # no CPU kernel; the outputs still check it
            return
        except (RuntimeError, IndexError):
            if self.findings:  # an earlier node has handed it nonsense
                return
            raise
        found = _as_list(self.actual(self.results[node], fake))
        pairs = list(zip(found, _as_list(expected), strict=True))
        if nodes.short_name(node).startswith(("sort.", "topk.", "argsort.")) and args[0].dim():
            # The order of equal values is free, so indices are judged by what they point at.
            axis, indices = nodes.arguments(node)["dim"], pairs[-1]
            if indices[0] is not None:
                pairs[-1] = args[0].gather(axis, indices[0]), args[0].gather(axis, indices[1])
        operands = nodes.tensors_in(args)
        reduced = node.name in self.lowering.inexact
        for actual, wanted in pairs:
            if actual is not None:
                self.compare(node, node.name, actual, wanted, reduced, _floor(operands))

    def check_outputs(self, outputs: list[torch.Tensor], expected: list[torch.Tensor]) -> None:
        last = self.lowering.program.graph.output_node()
        sources: Any = last.args[0]
        kept = [source for source in sources if source is not None]
        for index, (source, actual, wanted) in enumerate(zip(kept, outputs, expected, strict=True)):
            node = source if isinstance(source, Node) else last
            label = f"output {index}"
            self.compare(node, label, actual, wanted, True, 0.0)
            if self.precision and wanted.is_floating_point() and actual.shape == wanted.shape:
                centred = _quality.ratio(*_quality.centred_squares(actual, wanted))
                self.judge(node, f"{label}, centred error", centred)
                if (agreement := _quality.agreement(actual, wanted)) is not None:
                    self.judge(node, f"{label}, top class differs", 1 - agreement)

    def check_metric(self, verdict: Any) -> None:
        verdict = verdict.item() if hasattr(verdict, "item") else verdict
        if not isinstance(verdict, int | float):
            raise TypeError(f"metric must return a bool or a number, but gave {verdict!r}")
        error = (0.0 if verdict else math.inf) if isinstance(verdict, bool) else verdict
        self.judge(self.lowering.program.graph.output_node(), "metric", error)

    def judge(self, node: Node, label: str, error: float) -> None:
        known = self.quality.get(label, 0.0)
        self.quality[label] = known if error < known else error
        if not error <= self.limit and known <= self.limit:
            reason = f"quality is lost: {label} is {error:.3g}, where {self.limit:g} is allowed"
            self.findings.append(nodes.finding(node, reason))

    def compare(
        self,
        node: Node,
        label: str,
        actual: torch.Tensor,
        expected: torch.Tensor,
        reduced: bool,
        floor: float,
    ) -> None:
        allowed = _TOLERANCES.get(expected.real.dtype, 0.0)
        if reduced and self.precision:
            allowed = max(allowed, _REDUCED_TOLERANCES[self.precision])
        if self.tolerance is not None and allowed:
            allowed = self.tolerance
        error = _error(actual, expected, floor, reduced and self.quantization is not None)
        self.errors[label] = max(error, self.errors.get(label, 0.0))
        if error > allowed and all(each.node != node.name for each in self.findings):
            subject = "it" if label == node.name else f"as {label}, it"
            reason = f"{subject} differs from PyTorch by {error:.3g}, where {allowed:g} is allowed"
            self.findings.append(nodes.finding(node, reason))

    def report(self) -> Report:
        if self.findings:
            lines = ["The network differs from PyTorch, first at:"]
            lines += [f"  {each}" for each in self.findings[:_ROWS_SHOWN]]
        else:
            lines = ["The network agrees with PyTorch."]
        worst = sorted(self.errors.items(), key=lambda row: -row[1])[:_ROWS_SHOWN]
        width = max(len(name) for name, _ in worst)
        lines += ["Largest relative errors:", *(f"  {n:<{width}}  {e:.2e}" for n, e in worst)]
        lines += ["Quality:"] * bool(self.quality) + [
            f"  {n}: {e:.3g}" for n, e in self.quality.items()
        ]
        network = self.lowering.network
        lines += [_convert.describe_layers(network)] * bool(self.quantization)
        errors = self.errors | self.quality
        return Report(
            tuple(self.findings), errors, "\n".join(lines), network.quantized, network.kept
        )


def _values_in(result: Any) -> Iterator[Value]:
    return (leaf for leaf in pytree.tree_leaves(result) if isinstance(leaf, Value))


def _as_list(result: Any) -> list[Any]:
    return list(result) if isinstance(result, list | tuple) else [result]


def _is_unpredictable(node: Node) -> bool:
    """Random or uninitialised, or reading memory whose layout the network does not keep."""
    return nodes.short_name(node).startswith(("rand", "empty", "new_empty", "as_strided"))


def _floor(operands: list[torch.Tensor]) -> float:
    """The least scale that a result is held to: one that cancels to nothing is all rounding."""
    floats = [each for each in operands[:1] if each.is_floating_point() and each.numel()]
    return 0.01 * min(float(floats[0].abs().nan_to_num(0.0).max()), 1.0) if floats else 0.0


def _error(actual: torch.Tensor, expected: torch.Tensor, floor: float, on_average: bool) -> float:
    if actual.shape != expected.shape:
        return math.inf
    if expected.is_complex():
        actual, expected = (torch.view_as_real(x.resolve_conj()) for x in (actual, expected))
    if not expected.is_floating_point():  # the share of elements that differ
        return float((actual != expected).sum()) / max(expected.numel(), 1)
    finite = expected.isfinite()
    actual, expected = actual.double(), expected.double()
    if not finite.all():
        if not torch.allclose(actual[~finite], expected[~finite], equal_nan=True):
            return math.inf
        actual, expected = actual[finite], expected[finite]
    if not expected.numel():
        return 0.0
    difference, scale = (
        float(x.square().mean().sqrt() if on_average else x.abs().max())
        for x in (actual - expected, expected)
    )
    if difference == 0:
        return 0.0
    return difference / max(scale, floor, 1e-30) if math.isfinite(difference) else math.inf
