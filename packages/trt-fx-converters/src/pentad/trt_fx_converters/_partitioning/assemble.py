"""Joins engines and the nodes that stay in torch into one module."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_aggregate, map_arg

from .._graph.program import Program
from .partition import Region, closure


class Assembly:
    """A graph from the program's input tensors, to which steps are added in the order they run.

    With `moves`, a program that was traced on the CPU makes its tensors where its inputs are.
    """

    def __init__(self, program: Program, moves: bool) -> None:
        self._program, self._graph, self._root = program, Graph(), torch.nn.Module()
        self._values = {node: self._graph.placeholder(node.name) for node in program.inputs}
        self._first = next(iter(self._values.values()), None)
        self._moves = moves and not any(node.meta["val"].is_cuda for node in program.inputs)

    def value(self, wanted: Node) -> Node:
        """Has torch compute `wanted`, and whatever it needs that no earlier step gave."""
        for node in closure([wanted], lambda each: each not in self._values):
            if node in self._values:
                continue
            if node in self._program.constants:
                self._values[node] = self._constant(node)
            else:
                args, kwargs = map_aggregate((node.args, node.kwargs), self._argument)
                self._values[node] = self._graph.create_node(
                    node.op, node.target, args, kwargs, node.name
                )
        return self._values[wanted]

    def inputs_of(self, region: Region) -> list[Node]:
        sizes = [
            self._graph.call_function(size_carrier, (self._values[source], axis))
            for source, axis in region.sizes
        ]
        return [*map(self.value, region.tensors), *sizes]

    def add_engine(self, name: str, engine: torch.nn.Module, region: Region) -> None:
        self._root.add_module(name, engine)
        call = self._graph.call_module(name, tuple(self.inputs_of(region)))
        if len(region.results) == 1:
            self._values[region.results[0]] = call
            return
        for index, node in enumerate(region.results):
            self._values[node] = self._graph.call_function(operator.getitem, (call, index))

    def finish(self, results: Any) -> GraphModule:
        self._graph.output(results)
        return GraphModule(self._root, self._graph, "Steps")

    def _argument(self, leaf: Any) -> Any:
        if isinstance(leaf, torch.device) and self._moves and self._first is not None:
            return self._graph.call_function(getattr, (self._first, "device"))
        return self._values[leaf] if isinstance(leaf, Node) else leaf

    def _constant(self, node: Node) -> Any:
        found, name = self._program.constants[node], f"held_{node.name}"
        if isinstance(found, torch.Tensor):
            self._root.register_buffer(name, found.detach().clone())
        elif isinstance(found, torch.nn.Module):
            self._root.add_module(name, found)
        else:
            return found
        return self._graph.get_attr(name)


def size_carrier(tensor: torch.Tensor, axis: int) -> torch.Tensor:
    return tensor.new_empty((tensor.shape[axis], 0), dtype=torch.float32)


def join(
    program: Program, steps: Sequence[Node | Region], engines: Sequence[torch.nn.Module]
) -> GraphModule:
    """A module that gives the flat outputs, and the final value of each input that is written."""
    assembly, numbered = Assembly(program, moves=True), enumerate(engines)
    for step in steps:
        if isinstance(step, Region):
            index, engine = next(numbered)
            assembly.add_engine(f"engine_{index}", engine, step)
        else:
            assembly.value(step)
    ends = (program.graph.output_node().args[0], tuple(program.written.values()))
    return assembly.finish(map_arg(ends, assembly.value))


def feeder(program: Program, region: Region) -> Callable[..., Any]:
    """Computes a region's inputs from the program's, all in torch."""
    assembly = Assembly(program, moves=False)
    return assembly.finish(tuple(assembly.inputs_of(region)))
