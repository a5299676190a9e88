"""Compiles the graphs that Dynamo hands over.

Their weights are inputs, and their dynamic axes have no bounds. An engine wants its weights built
in and its axes bounded, so each graph is compiled when it is called, for those weights and for
sizes around those.
"""

from __future__ import annotations

import dataclasses
import logging
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from .. import _compile
from .._graph import fusion
from .._graph import program as programs
from .._partitioning import profile
from .._partitioning.module import CompiledModule, overlaps
from .._precision import quantization_of
from .dynamo_graph import DynamoGraph
from .fingerprint import fingerprint

# Counted by instance, since Dynamo runs one graph for all that are of one class.
_VARIANTS_OF_ONE_INSTANCE = 8


def backend(
    graph: GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    if mode not in (None, "default"):
        raise ValueError(f"the pentad_trt backend has no mode {mode!r}: use options")
    known = [field.name for field in dataclasses.fields(_compile.Options)]
    if unknown := [name for name in options or {} if name not in known]:
        raise TypeError(f"the pentad_trt backend has no option {unknown}, only {', '.join(known)}")
    settings = _compile.Options(**(options or {}))
    quantization = quantization_of(settings.precision)
    if quantization and (quantization.activations or quantization.keep):
        raise ValueError(
            f"precision={settings.precision!r} needs calibration or the layers' names, which "
            "torch.compile cannot pass to each graph: use pentad.trt_fx_converters.compile"
        )
    return _Graph(graph, settings)


@dataclasses.dataclass
class _Variant:
    """One compilation, with the weights that are built in and their fingerprint."""

    module: CompiledModule
    weights: dict[int, torch.Tensor]
    built_with: Hashable
    live: list[int]
    numbers: dict[int, Any]

    def is_stale(self) -> bool:
        return fingerprint(self.weights.values()) != self.built_with

    def is_for(self, args: Sequence[Any]) -> bool:
        return all(args[index] is weight for index, weight in self.weights.items())

    def takes(self, args: Sequence[Any]) -> bool:
        if any(args[index] != number for index, number in self.numbers.items()):
            return False
        try:
            self.module._bind([args[index] for index in self.live])
        except ValueError:
            return False
        return True


class _Graph:
    def __init__(self, graph: GraphModule, options: _compile.Options) -> None:
        self._graph, self._options = DynamoGraph(graph), options
        self._variants: list[_Variant] = []
        self._never_varying: list[set[int]] = []
        self._lock = threading.Lock()

    def __call__(self, *args: Any) -> Any:
        with self._lock:
            variant = self._find(args)
        graph, written = self._graph, [variant.live[index] for index in variant.module._written]
        aliases = [each for each in graph.aliases if each.argument in written]
        if not all(each.is_whole for each in aliases) or any(
            overlaps(args[index], [args[i] for i in graph.tensors if i != index])
            for index in written
        ):
            return graph.module(*args)  # only torch shows a write through another tensor
        if torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in args):
            results = list(_NoGradient.apply(variant, *args))  # type: ignore[no-untyped-call]
        else:
            results = list(variant.module(*(args[index] for index in variant.live)))
        for each in aliases:  # After `self.count += 1`, Dynamo stores this result in the module.
            results[each.result] = args[each.argument]
        return tuple(results)

    def _find(self, args: Sequence[Any]) -> _Variant:
        own = [each for each in self._variants if each.is_for(args)]
        for variant in reversed(own):
            if not variant.is_stale() and variant.takes(args):
                return variant
        oldest = own[0] if len(own) >= _VARIANTS_OF_ONE_INSTANCE else None
        self._variants = [v for v in self._variants if v is not oldest and not v.is_stale()]
        # A float is built in, as an `eps` must be, until it is seen to change.
        varying = {
            index
            for index in self._graph.floats
            if any(each.numbers.get(index) != args[index].item() for each in own)
        }
        made = None
        if varying and varying not in self._never_varying:
            try:
                made = self._compile(args, varying)
            except GuardOnDataDependentSymNode:
                self._never_varying.append(varying)
        self._variants.append(made or self._compile(args, set()))
        return self._variants[-1]

    def _compile(self, args: Sequence[Any], varying: set[int]) -> _Variant:
        graph, numbers = self._graph, self._graph.numbers(args, varying)
        tensors = {index: args[index] for index in graph.tensors if index not in numbers}
        program = programs.read(graph.export(tensors, numbers), None, self._options.truncate_double)

        weights = {}
        for index, node in zip(tensors, list(program.inputs), strict=True):
            changes = node in program.written or graph.tensors[index]
            if index in graph.weights and not changes:
                program.constants[node] = args[index]
                del program.inputs[node]
                weights[index] = args[index]
        built_with = fingerprint(weights.values())
        fusion.fuse(program.graph, program.constants)
        live = [index for index in tensors if index not in weights]
        program.examples = [args[index].detach() for index in live]
        profile.close_bounds(program, [args[index].shape for index in live])
        module = _compile.compile_program(program, self._options)
        logging.getLogger(__package__).info("%s", module)
        return _Variant(module, weights, built_with, live, numbers)


class _NoGradient(torch.autograd.Function):
    """Makes a backward pass fail, where it would otherwise leave out part of the model."""

    @staticmethod
    def forward(context: Any, variant: _Variant, *args: Any) -> Any:
        return tuple(variant.module(*(args[index] for index in variant.live)))

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        raise RuntimeError(
            "the pentad_trt backend is for inference, and an engine has no gradient: train the "
            "model without it"
        )
