"""Rewrites of a graph that need no retracing."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_aggregate

from .._torch_compat import OpOverload, is_composite, overload_name, pytree, schema, with_dtype
from . import nodes

aten = torch.ops.aten

# Composite operators may return an argument without saying so. These never do.
_COMPOSITES_THAT_ALLOCATE = {
    aten.batch_norm,
    aten.conv1d,
    aten.conv2d,
    aten.conv3d,
    aten.conv_transpose2d,
    aten.group_norm,
    aten.instance_norm,
    aten.layer_norm,
    aten.linear,
    aten.matmul,
    aten.max_pool2d,
}
_TRUNCATED = {torch.float64: torch.float32, torch.complex128: torch.complex64}
# Dropout writes only in training mode, and is then refused.
_WRITE_NOTHING: dict[Any, OpOverload] = {
    getattr(aten, f"{name}_").default: getattr(aten, name).default
    for name in ("detach", "dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
}


def transparent_block(node: Node) -> tuple[Any, ...] | None:
    """The subgraph and operands of a block that computes what its nodes would outside it."""
    higher_order = torch.ops.higher_order
    if node.target is higher_order.wrap_with_set_grad_enabled:
        return node.args[1:]
    if disables_autocast(node):
        return node.args[4:]
    return None


def disables_autocast(node: Node) -> bool:
    return node.target is torch.ops.higher_order.wrap_with_autocast and not node.args[2]


def mark_retraced_without_autocast(graph: Graph, original: GraphModule) -> None:
    """A retrace opens the blocks, and remembers of each node only the outermost that held it."""

    def holds_one(node: Node, module: Any) -> bool:
        if (block := transparent_block(node)) is None or disables_autocast(node):
            return block is not None
        inner = module.get_submodule(str(block[0].target))
        return any(holds_one(each, inner) for each in inner.graph.nodes)

    blocks = {node.name for node in original.graph.nodes if holds_one(node, original)}
    for node in graph.nodes:
        if any(source.name in blocks for source in node.meta.get("from_node", [])):
            node.meta["without_autocast"] = True


def truncate_double(graph: Graph, constants: dict[Node, Any]) -> None:
    """Makes every float64 a float32."""

    def narrowed(leaf: Any) -> Any:
        if isinstance(leaf, torch.dtype):
            return _TRUNCATED.get(leaf, leaf)
        if not isinstance(leaf, torch.Tensor) or leaf.dtype not in _TRUNCATED:
            return leaf
        if hasattr(leaf, "fake_mode"):
            return with_dtype(leaf, _TRUNCATED[leaf.dtype])
        return leaf.to(_TRUNCATED[leaf.dtype])

    for node in graph.nodes:
        node.args, node.kwargs = map_aggregate((node.args, node.kwargs), narrowed)
        if "val" in node.meta:
            node.meta["val"] = pytree.tree_map(narrowed, node.meta["val"])
        if node in constants:
            constants[node] = narrowed(constants[node])


def remove_mutation(graph: Graph) -> bool:
    """Makes each in-place call functional. False if a write might be seen through an alias."""
    seen: set[Node] = set()
    for node in graph.nodes:
        op = node.target
        if op is torch.ops.higher_order.wrap_with_autocast:
            return False
        if op in _WRITE_NOTHING:
            node.target = _WRITE_NOTHING[op]
        elif isinstance(op, OpOverload) and schema(op).is_mutable:
            twin = _functional_twin(node)
            if twin is None:
                if op is not aten._native_batch_norm_legit.default:
                    return False
            elif _is_private(node.args[0], node, seen):
                node.meta["written_as"], node.target = op, twin
            else:
                return False
        seen.add(node)
    return True


def _functional_twin(node: Node) -> OpOverload | None:
    op: Any = node.target
    name = op.overloadpacket.__name__
    twin = getattr(getattr(aten, name[:-1], None), overload_name(op), None)
    if op.namespace != "aten" or not name.endswith("_") or twin is None:
        return None
    dtypes = {each.dtype for each in nodes.tensors_in(nodes.example(node.args))}
    names = [[each.name for each in schema(o).arguments][1:] for o in (op, twin)]
    elementwise = torch.Tag.pointwise in twin.tags or name == "hardswish_"
    return twin if elementwise and len(dtypes) == 1 and names[0] == names[1] else None


def _is_private(target: Any, writer: Node, earlier: set[Node]) -> bool:
    """Whether `target` has memory of its own, which nothing reads after `writer`."""
    return _allocates(target) and all(
        user is writer or (user in earlier and _allocates(user)) for user in target.users
    )


def _allocates(node: Node) -> bool:
    op = node.target
    if "written_as" in node.meta:  # it took over memory that was private
        return True
    if not isinstance(op, OpOverload) or any(each.alias_info for each in schema(op).returns):
        return False
    if op is aten._unsafe_view.default or op.namespace != "aten":
        return False
    return op.overloadpacket in _COMPOSITES_THAT_ALLOCATE or not is_composite(op)


def remove_dead_nodes(graph: Graph, keep: Iterable[Node] = ()) -> None:
    kept = set(keep)
    for node in reversed(graph.nodes):
        if node.op in ("placeholder", "output") or node.users or node in kept:
            continue
        op = node.target
        writes = isinstance(op, OpOverload) and schema(op).is_mutable
        if op is not aten._assert_scalar.default and not writes:
            graph.erase_node(node)
