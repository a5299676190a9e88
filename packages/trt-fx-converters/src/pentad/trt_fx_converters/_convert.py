"""From a model to a network."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from . import _calibration, _converters  # noqa: F401 (importing registers the converters)
from ._errors import UnsupportedError
from ._graph import program as programs
from ._graph.program import Program
from ._layers.value import Value
from ._lowering.quantizer import Quantizer
from ._lowering.walk import Lowering
from ._network import Network, check_precision
from ._report import Report
from ._trt import ITensor

Model: TypeAlias = torch.nn.Module | ExportedProgram
Calibration: TypeAlias = Iterable[Sequence[Any]]


def convert(
    model: Model,
    example_inputs: tuple[Any, ...] | None = None,
    *,
    dynamic_shapes: Any = None,
    precision: str | None = None,
    calibration: Calibration | None = None,
) -> Network:
    """Converts a model to a TensorRT network. No GPU is needed.

    The model is not changed, and the network holds its own copy of the weights.

    Args:
        model: an `nn.Module`, a `torch.fx.GraphModule` or an `ExportedProgram`.
        example_inputs: a tuple of arguments. Their sizes are those that the engine is tuned for.
            An `ExportedProgram` may do without.
        dynamic_shapes: as in `torch.export.export`. Its bounds become the optimization profile.
        precision: None keeps the model's dtypes. "fp16" and "bf16" run products in that type;
            "int8" and "fp8" quantize their operands. Reductions and normalisations stay in
            float32, and inputs and outputs keep their dtypes.
        calibration: for "int8" and "fp8", an iterable of argument tuples, which is read once and
            run on the CPU.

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
    program = programs.read(programs.export(model, example_inputs, dynamic_shapes), example_inputs)
    network = lower(program, precision, calibration).network
    if program.written:
        names = ", ".join(node.name for node in program.written)
        warnings.warn(
            f"the model writes to its input {names}. The outputs take that into account, but an "
            "engine leaves the caller's tensor as it was; compile() writes it back.",
            stacklevel=2,
        )
    return network


def support(
    model: Model, example_inputs: tuple[Any, ...] | None = None, *, dynamic_shapes: Any = None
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
    program = programs.read(programs.export(model, example_inputs, dynamic_shapes), example_inputs)
    try:
        lower(program)
    except UnsupportedError as error:
        return Report(error.findings, {}, str(error))
    return Report((), {}, "Every node can be converted.")


def check_options(precision: str | None, calibration: Calibration | None) -> None:
    check_precision(precision)
    _calibration.check_options(precision, calibration)


def lower(
    program: Program,
    precision: str | None = None,
    calibration: Calibration | None = None,
    watch: Callable[[Node, Any], None] = lambda node, result: None,
) -> Lowering:
    quantizer = None
    if precision is not None and calibration is not None:
        quantizer = _calibrated(program, precision, calibration)
    return _complete(Lowering(program, Network(precision), quantizer, watch))


def _complete(lowering: Lowering) -> Lowering:
    lowering.run()
    refused = {each.node for each in lowering.findings}
    stateful = [each for each in lowering.program.state_changes() if each.node not in refused]
    if lowering.findings or stateful:
        raise UnsupportedError([*lowering.findings, *stateful])
    return lowering


def _calibrated(program: Program, precision: str, calibration: Calibration) -> Quantizer:
    """Converts once in float, to measure the very tensors that will be quantized."""
    results: dict[str, ITensor] = {}

    def note(node: Node, result: Any) -> None:
        if isinstance(result, Value) and result.constant is None and result.dtype.is_floating_point:
            results[node.name] = result.trt

    lister = Quantizer(precision)
    network = _complete(Lowering(program, Network(precision), lister, note)).network
    return Quantizer(precision, _calibration.observe(network, results, lister.sites, calibration))
