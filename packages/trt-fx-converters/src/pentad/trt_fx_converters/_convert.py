"""From a model to a network."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from . import _converters  # noqa: F401 (importing registers the converters)
from ._errors import UnsupportedError
from ._graph import nodes, tracing
from ._graph import program as programs
from ._graph.program import Program
from ._graph.tracing import Examples
from ._layers.value import Value
from ._lowering.quantizer import Plan, Quantizer
from ._lowering.walk import Lowering
from ._network import Network
from ._precision import Precision, Quantization, quantization_of
from ._quantization import data, planning
from ._report import Report
from ._trt import ITensor

Model: TypeAlias = torch.nn.Module | ExportedProgram
Calibration: TypeAlias = Iterable[Sequence[Any] | Mapping[str, Any]]


def convert(
    model: Model,
    example_inputs: Examples | None = None,
    *,
    dynamic_shapes: Any = None,
    precision: Precision = None,
    calibration: Calibration | None = None,
    output_names: Sequence[str] | None = None,
    truncate_double: bool = False,
) -> Network:
    """Converts a model to a TensorRT network. No GPU is needed.

    The model is not changed, and the network holds its own copy of the weights. The buffers that
    the model changes become the network's state, starting from their present values.

    Args:
        model: an `nn.Module`, a `torch.fx.GraphModule` or an `ExportedProgram`.
        example_inputs: a tuple of arguments, or a dict of keyword arguments. Their sizes are those
            that the engine is tuned for. An `ExportedProgram` may do without.
        dynamic_shapes: as in `torch.export.export`. Its bounds become the optimization profile.
        precision: None keeps the model's dtypes. "fp16" and "bf16" run products in that type.
            "int8", "fp8" and a `Quantization` quantize those with weights, but for the layers that
            would harm the model most, which the network's `kept` lists. Reductions and
            normalisations stay in float32, and inputs and outputs keep their dtypes.
        calibration: for quantizing, an iterable of argument tuples or dicts. It is read once, and
            run on the CPU.
        output_names: the names of the engine's outputs, one for each.
        truncate_double: computes float64, which TensorRT lacks, in float32. Inputs and outputs too.

    Raises:
        UnsupportedError: lists every node that cannot be converted.

    Examples:
        >>> import torch
        >>> import pentad.trt_fx_converters as tfc
        >>> model, x = torch.nn.Linear(4, 2), torch.randn(3, 4)
        >>> (y,) = tfc.evaluate(tfc.convert(model, (x,)), x)
        >>> torch.allclose(y, model(x), atol=1e-6)
        True
    """
    check_options(precision, calibration)
    program = program_of(model, example_inputs, dynamic_shapes, truncate_double)
    check_keep(program, precision)
    network = lower(program, precision, calibration).network
    if output_names is not None:
        network._name_outputs(output_names)
    if program.written:
        names = ", ".join(node.name for node in program.written)
        warnings.warn(
            f"the model writes to its input {names}. The outputs take that into account, but an "
            "engine leaves the caller's tensor as it was; compile() writes it back.",
            stacklevel=2,
        )
    return network


def support(
    model: Model,
    example_inputs: Examples | None = None,
    *,
    dynamic_shapes: Any = None,
    truncate_double: bool = False,
) -> Report:
    """Lists every node that `convert` would refuse, with its reason and its source line.

    The arguments are those of `convert`.

    Examples:
        >>> import torch
        >>> import pentad.trt_fx_converters as tfc
        >>> class Inverse(torch.nn.Module):
        ...     def forward(self, x):
        ...         return torch.linalg.matrix_exp(x).relu()
        >>> [each.operator for each in tfc.support(Inverse(), (torch.eye(2),)).findings]
        ['aten.linalg_matrix_exp.default']
    """
    program = program_of(model, example_inputs, dynamic_shapes, truncate_double)
    try:
        lower(program)
    except UnsupportedError as error:
        return Report(error.findings, {}, str(error))
    return Report((), {}, "Every node can be converted.")


def program_of(
    model: Model, examples: Any, dynamic_shapes: Any, truncate_double: bool, whole: bool = True
) -> Program:
    """Unless it will be converted `whole`, it gets no layers that write to its state."""
    exported = tracing.export(model, examples, dynamic_shapes)
    return programs.read(exported, examples, truncate_double, whole=whole)


def check_options(precision: Precision, calibration: Calibration | None) -> None:
    data.check(quantization_of(precision), precision, calibration)


def check_keep(program: Program, precision: Precision) -> None:
    names = [nodes.names(node) for node in program.graph.nodes if node.op == "call_function"]
    for pattern in precision.keep if isinstance(precision, Quantization) else ():
        if not any(planning.matches(each, pattern) for each in names):
            last = ", ".join(list(dict.fromkeys(name for name, _ in names))[-4:])
            raise ValueError(
                f"keep has {pattern!r}, which names no layer. The last ones are {last}"
            )


def lower(
    program: Program,
    precision: Precision = None,
    calibration: Calibration | None = None,
    watch: Callable[[Node, Any], None] = lambda node, result: None,
    carries_state: bool = True,
) -> Lowering:
    """Unless it `carries_state`, each item of `calibration` starts from the initial state."""
    settings = quantization_of(precision)
    if settings is None:
        assert not isinstance(precision, Quantization)
        return _complete(Lowering(program, Network(precision), None, watch))
    plan = _plan(program, settings, calibration, carries_state)
    network, quantizer = Network(), Quantizer(plan)
    network.precision = str(settings)
    lowering = _complete(Lowering(program, network, quantizer, watch))
    pairs = zip(quantizer.sites, plan.recipes, strict=True)
    layers = [
        (site.names[0], recipe.weight is None) for site, recipe in pairs if site.weight is not None
    ]
    network.quantized = tuple(name for name, is_kept in layers if not is_kept)
    network.kept = tuple(name for name, is_kept in layers if is_kept)
    logging.getLogger(__package__).info("%s", describe_layers(network))
    return lowering


def describe_layers(network: Network) -> str:
    count = f"{len(network.quantized)} of {len(network.quantized) + len(network.kept)}"
    kept = f" Kept in float: {', '.join(network.kept)}." if network.kept else ""
    return f"Quantized {count} layers with weights ({network.precision}).{kept}"


def _complete(lowering: Lowering) -> Lowering:
    lowering.run()
    if lowering.findings:
        raise UnsupportedError(lowering.findings)
    return lowering


def _plan(
    program: Program, settings: Quantization, calibration: Calibration | None, carries_state: bool
) -> Plan:
    """Converts once in float, to measure the very tensors that will be quantized."""
    results: dict[str, ITensor] = {}

    def note(node: Node, result: Any) -> None:
        if isinstance(result, Value) and result.constant is None and result.dtype.is_floating_point:
            results[node.name] = result.trt

    lister = Quantizer()
    network = _complete(Lowering(program, Network(), lister, note)).network
    pieces: list[Sequence[torch.Tensor]] = [program.examples] if program.examples else []
    if calibration is not None:
        pieces = list(data.fitted(network._signature(), calibration))
    pieces = list(data.with_state(network, pieces, carries_state))
    return planning.Planner(settings, network, lister.sites, results, pieces).plan()
