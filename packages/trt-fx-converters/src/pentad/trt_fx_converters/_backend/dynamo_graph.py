"""What a graph of Dynamo's says of its arguments and results, and its export."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from .._graph import nodes, tracing
from .._torch_compat import expression, is_alias_of, shape_environment


class Alias(NamedTuple):
    """A result that shares its memory with an argument."""

    result: int
    argument: int
    is_whole: bool


class DynamoGraph:
    """Arguments are known by their positions.

    Attributes:
        tensors: for each tensor, its dynamic axes.
        weights: those that are parameters or buffers.
        floats: those that carry a Python float, which Dynamo wraps so that it may vary.
        lengths: for each argument that is the length of a dynamic axis, that tensor and axis.
    """

    def __init__(self, module: GraphModule) -> None:
        self.module = module
        inputs = module.graph.find_nodes(op="placeholder")
        fakes: list[Any] = [_fake(node) for node in inputs]
        self.tensors = {
            index: {axis: _dim(n) for axis, n in enumerate(fake.shape) if nodes.symbols(n)}
            for index, fake in enumerate(fakes)
            if isinstance(fake, torch.Tensor)
        }
        self.weights = [
            index
            for index, node in enumerate(inputs)
            if isinstance(fakes[index], torch.nn.Parameter)
            or node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
        ]
        self.floats = {
            index
            for index in self.tensors
            if fakes[index].dtype == torch.float64
            and fakes[index].device.type == "cpu"
            and {user.target for user in inputs[index].users} == {"item"}
        }
        axes = {
            expression(fakes[index].shape[axis]): (index, axis)
            for index, dynamic in self.tensors.items()
            for axis in dynamic
        }
        self.lengths = {
            index: axes[expression(fake)]
            for index, fake in enumerate(fakes)
            if isinstance(fake, torch.SymInt) and expression(fake) in axes
        }
        results: Any = module.graph.output_node().args[0]
        self.aliases = [
            Alias(place, index, _layout(result) == _layout(fakes[index]))
            for place, result in enumerate(map(_fake, results))
            if isinstance(result, torch.Tensor)
            for index in self.tensors
            if is_alias_of(result, fakes[index])
        ]

    def numbers(self, args: Sequence[Any], varying: set[int]) -> dict[int, Any]:
        """The arguments that a compilation fixes: all numbers but the `varying` floats."""
        live = {*self.tensors, *self.lengths} - (self.floats - varying)
        return {
            index: value.item() if index in self.floats else value
            for index, value in enumerate(args)
            if index not in live
        }

    def export(self, tensors: dict[int, torch.Tensor], numbers: dict[int, Any]) -> ExportedProgram:
        wrapper = _OnTensors(self.module, list(tensors), numbers, self.lengths)
        shapes = (tuple(self.tensors[index] for index in tensors),) if tensors else None
        return tracing.export(wrapper, tuple(tensors.values()), shapes)


def _fake(node: Any) -> Any:
    return node.meta.get("example_value") if isinstance(node, Node) else node


def _layout(fake: torch.Tensor) -> str:
    return str((fake.dtype, fake.shape, fake.stride(), fake.storage_offset()))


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
            return _Interpreter(self.graph).run(*(args[index] for index in sorted(args)))


class _Interpreter(torch.fx.Interpreter):
    """Takes a float where Dynamo would pass it as a tensor."""

    def call_method(self, target: Any, args: Any, kwargs: Any) -> Any:
        if target == "item" and isinstance(args[0], float):
            return args[0]
        return super().call_method(target, args, kwargs)
