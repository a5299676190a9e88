"""From a model to a module of engines, with torch for the rest."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import torch
from torch.fx import Node

from . import _convert
from ._convert import Calibration, Model
from ._engine.build import build, check_settings
from ._engine.evaluated import EvaluatedEngine, check_runtime
from ._engine.targets import Target
from ._errors import TRAINING_MODE, Finding, UnsupportedError
from ._graph import nodes
from ._graph.program import Program
from ._graph.tracing import Examples
from ._lowering import dtypes
from ._network import Network
from ._partitioning import assemble
from ._partitioning.module import CompiledModule
from ._partitioning.partition import Partition, Region
from ._precision import Precision, quantization_of
from ._quantization import data
from ._torch_compat import OpOverload, OpOverloadPacket


@dataclasses.dataclass(frozen=True)
class Options:
    """The arguments of `compile` that the `torch.compile` backend takes too."""

    precision: Precision = None
    keep_in_torch: Collection[OpOverload | OpOverloadPacket] = ()
    min_region_nodes: int = 1
    timing_cache: str | os.PathLike[str] | None = None
    progress: bool = False
    workspace: int | None = None
    optimization_level: int | None = None
    target: Target = None
    runtime: str = "tensorrt"
    truncate_double: bool = False

    def __post_init__(self) -> None:
        kept = self.keep_in_torch
        if not isinstance(kept, list | tuple | set | frozenset) or not all(
            isinstance(op, OpOverload | OpOverloadPacket) for op in kept
        ):
            raise TypeError(
                f"keep_in_torch must list operators, as in [torch.ops.aten.gelu], but is {kept!r}"
            )
        if not isinstance(self.min_region_nodes, int) or self.min_region_nodes < 1:
            raise ValueError(f"min_region_nodes={self.min_region_nodes!r} must be 1 or more")
        check_settings(self.workspace, self.optimization_level, self.target)
        check_runtime(self.runtime)


def compile(
    model: Model,
    example_inputs: Examples | None = None,
    *,
    dynamic_shapes: Any = None,
    precision: Precision = None,
    calibration: Calibration | None = None,
    keep_in_torch: Collection[OpOverload | OpOverloadPacket] = (),
    min_region_nodes: int = 1,
    timing_cache: str | os.PathLike[str] | None = None,
    progress: bool = False,
    workspace: int | None = None,
    optimization_level: int | None = None,
    target: Target = None,
    runtime: str = "tensorrt",
    truncate_double: bool = False,
) -> CompiledModule:
    """Builds the supported regions of a model into engines, and leaves the rest in torch.

    Compiling needs no GPU with `tensorrt-rtx`; calling the result does. The model is not changed.
    The arguments are those of `convert` and `build`, and:

    Args:
        keep_in_torch: operators to leave in torch although they have a converter.
        min_region_nodes: a region of fewer nodes stays in torch.
        runtime: "evaluator" builds each engine, but computes its network on the CPU, so that the
            result can be tried without a GPU. It is far slower.

    Raises:
        UnsupportedError: the model is in training mode, or changes one of its buffers.

    Examples:
        >>> import torch
        >>> import pentad.trt_fx_converters as tfc
        >>> class Model(torch.nn.Module):
        ...     def forward(self, x):
        ...         return torch.linalg.matrix_exp(x.tanh()).relu()
        >>> compiled = tfc.compile(Model(), (torch.eye(2),))
        >>> len(compiled.engines), [each.operator for each in compiled.findings]
        (2, ['aten.linalg_matrix_exp.default'])
    """
    _convert.check_options(precision, calibration)
    options = Options(
        precision,
        keep_in_torch,
        min_region_nodes,
        timing_cache,
        progress,
        workspace,
        optimization_level,
        target,
        runtime,
        truncate_double,
    )
    program = _convert.program_of(
        model, example_inputs, dynamic_shapes, truncate_double, whole=False
    )
    _convert.check_keep(program, precision)
    return compile_program(program, options, calibration)


def compile_program(
    program: Program, options: Options, calibration: Calibration | None = None
) -> CompiledModule:
    whole, program = program, _with_state_as_inputs(program)
    if whole.state and quantization_of(options.precision) is not None:
        raise ValueError(
            "compile() cannot quantize a model that changes its buffers: use convert()"
        )
    partition = Partition(program, dtypes.SUPPORTED, options.min_region_nodes)
    for node in program.graph.nodes:
        called = node.meta.get("written_as", node.target)
        names = {node.target, called, getattr(node.target, "overloadpacket", None)}
        if not names.isdisjoint(options.keep_in_torch):
            partition.keep(node, "keep_in_torch names it")
    is_quantized = quantization_of(options.precision) is not None
    steps, networks = _settle(partition, None if is_quantized else options.precision)

    # Each region reads the data anew, so that only its own inputs are held.
    batches = None if calibration is None else list(data.fitted(program.signature, calibration))
    engines, kept = [], list[str]()
    for region in (step for step in steps if isinstance(step, Region)):
        network = networks.pop(0)
        if is_quantized:
            fed = None if batches is None else _region_batches(program, region, batches)
            if fed is None and program.examples is not None:
                region.program.examples = next(_region_batches(program, region, [program.examples]))
            network = _convert.lower(region.program, options.precision, fed).network
            kept += network.kept
        engine = build(
            network,
            timing_cache=options.timing_cache,
            progress=options.progress,
            workspace=options.workspace,
            optimization_level=options.optimization_level,
            target=options.target,
        )
        engines.append(
            engine if options.runtime == "tensorrt" else EvaluatedEngine(engine, network)
        )
    findings = [nodes.finding(node, why) for node, why in sorted(partition.in_torch.items())]
    return CompiledModule(whole, assemble.join(program, steps, engines), findings, kept)


def _with_state_as_inputs(program: Program) -> Program:
    """Regions share the state, so the module holds it, and hands it to them."""
    inputs = program.inputs | {node: each.port for node, each in program.state.items()}
    written = program.written | {node: each.final for node, each in program.state.items()}
    return dataclasses.replace(program, inputs=inputs, written=written, state={})


def _settle(
    partition: Partition, precision: Precision
) -> tuple[list[Node | Region], list[Network]]:
    """Moves what is refused to torch, until every region converts."""
    by_name = {node.name: node for node in partition.program.graph.nodes}
    while True:
        steps, networks, refused = partition.steps(), [], list[Finding]()
        for step in steps:
            try:
                if isinstance(step, Region):
                    networks.append(_convert.lower(step.program, precision).network)
            except UnsupportedError as error:
                refused += error.findings
        if not refused:
            return steps, networks
        if training := [each for each in refused if TRAINING_MODE in each.reason]:
            raise UnsupportedError(training)
        before = len(partition.in_torch)
        for each in refused:
            partition.keep(by_name[each.node], each.reason)
        if len(partition.in_torch) == before:
            raise UnsupportedError(refused)


def _region_batches(program: Program, region: Region, batches: Sequence[Any]) -> Iterator[Any]:
    feed = assemble.feeder(program, region)
    devices = [node.meta["val"].device for node in program.inputs]
    for piece in batches:
        with torch.no_grad():
            inputs = feed(*(x.to(d).contiguous() for x, d in zip(piece, devices, strict=True)))
        yield inputs
