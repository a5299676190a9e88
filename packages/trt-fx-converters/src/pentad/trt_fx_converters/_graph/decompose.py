"""Rewrites one node into simpler operators, with torch's own decompositions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx

from .._errors import Refusal
from .._torch_compat import (
    OpOverload,
    can_decompose,
    decomposition_table,
    fake_mode_of,
    functionalized,
)
from . import nodes, rewrites


def decomposition_of(op: Any) -> Callable[..., Any] | None:
    if not isinstance(op, OpOverload):
        return None
    if op.overloadpacket is torch.ops.aten.lstm:
        return functools.partial(_without_onednn, op)
    if can_decompose(op):
        return op.decompose
    if torch.Tag.nondeterministic_seeded in op.tags:
        return None
    return decomposition_table.get(op)


def _without_onednn(op: OpOverload, *args: Any) -> Any:
    """On the CPU torch would hand each layer to oneDNN whole, unless a gradient is wanted."""
    with torch.enable_grad():
        return op.decompose(args[0].detach().requires_grad_(), *args[1:])


def _only_read(node: Node, result: Any) -> Any:
    """Of several results, those that are read. FX would trace a named tuple as a call."""
    if not isinstance(result, tuple | list):
        return result
    return tuple(each if nodes.is_read(node, i) else None for i, each in enumerate(result))


def trace(node: Node, function: Callable[..., Any]) -> GraphModule:
    """A functional graph whose inputs are `node.all_input_nodes`, and which computes `node`."""
    if nodes.short_name(node) == "lstm.input" and any(
        nodes.is_read(node, index) and node.meta["val"][index].dim() != 3 for index in (1, 2)
    ):
        raise Refusal("this torch traces an LSTM's final state with a wrong shape: use torch 2.13")
    sources = node.all_input_nodes
    fakes = [source.meta.get("val") for source in sources]

    def call(*values: Any) -> Any:
        lookup = dict(zip(sources, values, strict=True)).__getitem__
        args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), lookup)
        thawed = [list(each) if isinstance(each, list) else each for each in args]
        result = function(*thawed, **kwargs)
        if result is NotImplemented:
            raise Refusal("there is no converter for it")
        return _only_read(node, result)

    try:
        with fake_mode_of([fakes, node.meta.get("val")]), torch.no_grad():
            # Two nodes may hold one fake tensor, which tracing would take for one input.
            fakes = [each.detach() if isinstance(each, torch.Tensor) else each for each in fakes]
            module: GraphModule = make_fx(call)(*fakes)
            if not rewrites.remove_mutation(module.graph):
                module = make_fx(functionalized(call))(*fakes)
    except Refusal:
        raise
    except Exception as error:  # torch's decompositions fail in many ways, and all mean the same
        summary = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise Refusal(
            f"there is no converter for it, and decomposing it fails: {summary}"
        ) from error
    if len(nodes.tensors_in(nodes.example(module.graph.output_node().args))) != len(
        nodes.tensors_in(_only_read(node, node.meta.get("val")))
    ):
        raise Refusal("there is no converter for it")
    rewrites.remove_dead_nodes(module.graph)
    return module
