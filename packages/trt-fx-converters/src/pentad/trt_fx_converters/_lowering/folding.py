"""Computes, while converting, the nodes that depend on no input."""

from __future__ import annotations

from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_aggregate

from .._graph import fusion, nodes
from .._layers.value import Value
from .._network import Network
from .._torch_compat import OperatorBase, OpOverload, pytree, schema

_LARGEST_NEW_CONSTANT = 1 << 20  # elements; a larger result is cheaper to compute than to store


def fold(network: Network, node: Node, operands: dict[Node, Any]) -> Any:
    """The node's result as constants, or None if it is for TensorRT to compute."""
    op: Any = node.target
    leaves = list(operands.values())
    values = [each for each in leaves if isinstance(each, Value)]
    constants = [each.constant for each in values if each.constant is not None]
    if len(constants) < len(values) or any(isinstance(each, nodes.SYMBOLIC) for each in leaves):
        return None
    if isinstance(op, OpOverload):
        sizes = [each.numel() for each in nodes.tensors_in(node.meta.get("val"))]
        allowed = max(_LARGEST_NEW_CONSTANT, sum(each.numel() for each in constants))
        if (
            op.namespace not in ("aten", "prims", "export", "torchao")
            or schema(op).is_mutable
            or torch.Tag.nondeterministic_seeded in op.tags
            or "empty" in op.name()
            or "as_strided" in op.name()
            or any(not isinstance(size, int) or size > allowed for size in sizes)
        ):
            return None
    elif isinstance(op, OperatorBase):
        return None

    def on_cpu(leaf: Any) -> Any:
        if isinstance(leaf, torch.device):
            return torch.device("cpu")
        leaf = operands[leaf] if isinstance(leaf, Node) else leaf
        return leaf.constant if isinstance(leaf, Value) else leaf

    args, kwargs = map_aggregate((node.args, node.kwargs), on_cpu)
    try:
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            result = op(*args, **kwargs)
    except RuntimeError:  # such as an operator with no CPU kernel, which may have a converter
        return None
    if op in (fusion.folded_kernel, fusion.scaled_weight):
        network._private.add(result.untyped_storage())
    sources = [each.source for each in values if each.source is not None]
    sources += [x for x in constants if x.dtype in (torch.int8, torch.float8_e4m3fn)]

    def value(tensor: torch.Tensor) -> Value:
        made = Value(network, tensor)
        made.source = next((x for x in sources if x.numel() == tensor.numel()), None)
        return made

    return pytree.tree_map_only(torch.Tensor, value, result)
