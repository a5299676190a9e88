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

from .. import _compile
from .._graph import fusion, nodes, tracing
from .._graph import program as programs
from .._partitioning import profile
from .._partitioning.module import CompiledModule, overlaps
from .._precision import quantization_of
from .._torch_compat import expression, shape_environment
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
    """One compilation, with the weights that are built in and their fingerprints."""

    module: CompiledModule
    weights: dict[int, tuple[torch.Tensor, Hashable]]
    live: list[int]
    numbers: dict[int, Any]

    def is_stale(self) -> bool:
        return any(fingerprint(weight) != built for weight, built in self.weights.values())

    def is_for(self, args: Sequence[Any]) -> bool:
        return all(args[index] is weight for index, (weight, _) in self.weights.items())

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
        self._graph, self._options = graph, options
        self._variants: list[_Variant] = []
        self._lock = threading.Lock()
        inputs = graph.graph.find_nodes(op="placeholder")
        fakes: list[Any] = [node.meta.get("example_value") for node in inputs]
        self._dynamic = {
            index: {axis: _dim(n) for axis, n in enumerate(fake.shape) if nodes.symbols(n)}
            for index, fake in enumerate(fakes)
            if isinstance(fake, torch.Tensor)
        }
        self._weights = [
            index
            for index, node in enumerate(inputs)
            if isinstance(fakes[index], torch.nn.Parameter)
            or node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
        ]
        # Dynamo passes the length of each dynamic axis as an argument of its own.
        axes = {
            expression(fakes[index].shape[axis]): (index, axis)
            for index, dynamic in self._dynamic.items()
            for axis in dynamic
        }
        self._lengths = {
            index: axes[expression(fake)]
            for index, fake in enumerate(fakes)
            if isinstance(fake, torch.SymInt) and expression(fake) in axes
        }

    def __call__(self, *args: Any) -> Any:
        with self._lock:
            variant = self._find(args)
        for written in (variant.live[index] for index in variant.module._written):
            if overlaps(args[written], [args[i] for i in self._dynamic if i != written]):
                return self._graph(*args)  # only torch shows a write through another input
        if torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in args):
            return _NoGradient.apply(variant, *args)  # type: ignore[no-untyped-call]
        return variant.module(*(args[index] for index in variant.live))

    def _find(self, args: Sequence[Any]) -> _Variant:
        own = [each for each in self._variants if each.is_for(args)]
        for variant in reversed(own):
            if not variant.is_stale() and variant.takes(args):
                return variant
        oldest = own[0] if len(own) >= _VARIANTS_OF_ONE_INSTANCE else None
        self._variants = [v for v in self._variants if v is not oldest and not v.is_stale()]
        self._variants.append(self._compile(args))
        return self._variants[-1]

    def _compile(self, args: Sequence[Any]) -> _Variant:
        places = list(self._dynamic)
        numbers = {
            index: value
            for index, value in enumerate(args)
            if index not in self._dynamic and index not in self._lengths
        }
        tensors = tuple(args[index] for index in places)
        wrapper = _OnTensors(self._graph, places, numbers, self._lengths)
        shapes = (tuple(self._dynamic.values()),) if places else None
        program = programs.read(
            tracing.export(wrapper, tensors, shapes), None, self._options.truncate_double
        )

        weights = {}
        for index, node in zip(places, list(program.inputs), strict=True):
            changes = node in program.written or self._dynamic[index]
            if index in self._weights and not changes:
                program.constants[node] = args[index]
                del program.inputs[node]
                weights[index] = (args[index], fingerprint(args[index]))
        fusion.fuse(program.graph, program.constants)
        live = [index for index in places if index not in weights]
        program.examples = [args[index].detach() for index in live]
        profile.close_bounds(program, [args[index].shape for index in live])
        module = _compile.compile_program(program, self._options)
        logging.getLogger(__package__).info("%s", module)
        return _Variant(module, weights, live, numbers)


def _dim(size: Any) -> Any:
    """An axis with the upper bound, if any, that `mark_dynamic` or the model gave it."""
    upper = shape_environment(size).bound_sympy(expression(size)).upper
    return torch.export.Dim.AUTO(max=int(upper) if upper.is_Integer else None)


class _OnTensors(torch.nn.Module):
    """A graph as a function of its tensors alone."""

    def __init__(
        self,
        graph: GraphModule,
        places: list[int],
        numbers: dict[int, Any],
        lengths: dict[int, tuple[int, int]],
    ) -> None:
        super().__init__()
        self.graph, self.places, self.numbers, self.lengths = graph, places, numbers, lengths

    def forward(self, *tensors: torch.Tensor) -> Any:
        args = dict(zip(self.places, tensors, strict=True)) | self.numbers
        args |= {index: args[source].shape[axis] for index, (source, axis) in self.lengths.items()}
        # The interpreter keeps each node's source line.
        with torch.fx.traceback.preserve_node_meta():
            return torch.fx.Interpreter(self.graph).run(*(args[index] for index in sorted(args)))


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
