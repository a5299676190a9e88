"""Rewrites of a graph that need no retracing."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import Graph, Node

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
# Dropout writes only in training mode, and is then refused.
_WRITE_NOTHING: dict[Any, OpOverload] = {
    getattr(aten, f"{name}_").default: getattr(aten, name).default
    for name in ("detach", "dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
}
_CONVOLUTIONS = {aten.conv1d, aten.conv2d, aten.conv3d, aten.convolution}
_EVAL_BATCH_NORM = aten._native_batch_norm_legit_no_training.default


def transparent_block(node: Node) -> tuple[Any, ...] | None:
    """The subgraph and operands of a block that computes what its nodes would outside it."""
    higher_order = torch.ops.higher_order
    if node.target is higher_order.wrap_with_set_grad_enabled:
        return node.args[1:]
    if node.target is higher_order.wrap_with_autocast and not node.args[2]:
        return node.args[4:]
    return None


def is_composite(op: OpOverload) -> bool:
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    return bool(op.has_kernel_for_dispatch_key(key))


def remove_mutation(graph: Graph) -> bool:
    """Makes each in-place call functional. False if a write might be seen through an alias."""
    seen: set[Node] = set()
    for node in graph.nodes:
        op = node.target
        if op is torch.ops.higher_order.wrap_with_autocast:
            return False
        if op in _WRITE_NOTHING:
            node.target = _WRITE_NOTHING[op]
        elif isinstance(op, OpOverload) and op._schema.is_mutable:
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
    twin = getattr(getattr(aten, name[:-1], None), op._overloadname, None)
    if op.namespace != "aten" or not name.endswith("_") or twin is None:
        return None
    dtypes = {each.dtype for each in nodes.tensors_in(nodes.example(node.args))}
    names = [[each.name for each in o._schema.arguments][1:] for o in (op, twin)]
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
    if not isinstance(op, OpOverload) or any(each.alias_info for each in op._schema.returns):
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
        writes = isinstance(op, OpOverload) and op._schema.is_mutable
        if op is not aten._assert_scalar.default and not writes:
            graph.erase_node(node)


def fold_batch_norms(graph: Graph, constants: dict[Node, Any]) -> None:
    """Moves a batch norm into the weights of the convolution that only it reads.

    The new weights are nodes, so that each is computed, copied and freed in its turn.
    """
    for norm in list(graph.nodes):
        if norm.target not in (aten.batch_norm.default, _EVAL_BATCH_NORM):
            continue
        given = nodes.arguments(norm)
        conv = given["input"]
        packet = getattr(conv.target, "overloadpacket", None)
        if packet not in _CONVOLUTIONS or len(conv.users) > 1 or given.get("training"):
            continue
        settings = nodes.arguments(conv)
        kernel, bias = settings["weight"], settings["bias"]
        statistics = [given[name] for name in ("weight", "bias", "running_mean", "running_var")]
        results = [norm] if norm.target is aten.batch_norm.default else list(norm.users)
        if (
            settings.get("transposed")
            or conv.meta["val"].dim() != kernel.meta["val"].dim()
            or any(
                each is not None and each not in constants for each in (kernel, bias, *statistics)
            )
            or any(each is not norm and each.args[1] != 0 for each in results)
        ):
            continue
        operands = (*statistics, given["eps"])
        with graph.inserting_before(conv):
            settings["weight"] = graph.call_function(folded_kernel, (kernel, *operands))
            settings["bias"] = graph.call_function(folded_bias, (kernel, bias, *operands))
        settings["weight"].meta["val"] = kernel.meta["val"]
        settings["bias"].meta["val"] = given["running_mean"].meta["val"]
        conv.args, conv.kwargs = tuple(settings.values()), {}
        for result in results:
            result.replace_all_uses_with(conv)
            graph.erase_node(result)
        if norm not in results:
            graph.erase_node(norm)


def _gain(weight: torch.Tensor | None, variance: torch.Tensor, eps: float) -> torch.Tensor:
    gain = (variance.float() + eps).rsqrt()
    return gain if weight is None else gain * weight


def folded_kernel(
    kernel: torch.Tensor, weight: Any, _shift: Any, _mean: Any, variance: torch.Tensor, eps: float
) -> torch.Tensor:
    gain = _gain(weight, variance, eps).reshape(-1, *[1] * (kernel.dim() - 1))
    return (kernel * gain).to(kernel.dtype)


def folded_bias(
    kernel: torch.Tensor,
    bias: Any,
    weight: Any,
    shift: Any,
    mean: torch.Tensor,
    variance: torch.Tensor,
    eps: float,
) -> torch.Tensor:
    centred = -mean.float() if bias is None else bias - mean.float()
    scaled: torch.Tensor = centred * _gain(weight, variance, eps)
    return (scaled if shift is None else scaled + shift).to(kernel.dtype)
