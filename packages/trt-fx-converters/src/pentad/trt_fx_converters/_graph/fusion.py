"""Moves constant factors into the weights of the layer before them.

The new weights are nodes, so that each is computed only when its layer is made.
"""

from __future__ import annotations

from typing import Any

import torch
from torch.fx import Graph, Node

from . import nodes

aten = torch.ops.aten

_CONVOLUTIONS = {aten.conv1d, aten.conv2d, aten.conv3d, aten.convolution}
_EVAL_BATCH_NORM = aten._native_batch_norm_legit_no_training.default
_RELABELS = {aten.view, aten.reshape, aten.transpose, aten.permute, aten.contiguous, aten.unflatten}


def fuse(graph: Graph, constants: dict[Node, Any]) -> None:
    _fold_batch_norms(graph, constants)
    _fold_attention_scales(graph, constants)


def _fold_attention_scales(graph: Graph, constants: dict[Node, Any]) -> None:
    """TensorRT's attention has no scale, so it goes into the linear layer that makes the query."""
    target = aten.scaled_dot_product_attention.default
    for attention in graph.find_nodes(op="call_function", target=target):
        given = nodes.arguments(attention)
        source = query = given["query"]
        while len(source.users) == 1 and getattr(source.target, "overloadpacket", 0) in _RELABELS:
            source = source.args[0]
        width = query.meta["val"].shape[-1]
        if (
            source.target is not aten.linear.default
            or len(source.users) > 1
            or list(given.values()).count(query) > 1
            or source.meta["val"].dtype != torch.float32
            or not all(each in constants for each in source.all_input_nodes[1:])
            or source.args[0] in source.args[1:]
            or not isinstance(width, int)
            or given["scale"] == 1
            or isinstance(given["scale"], Node)
        ):
            continue
        scale = max(width, 1) ** -0.5 if given["scale"] is None else given["scale"]
        for weight in source.all_input_nodes[1:]:
            with graph.inserting_before(source):
                new = graph.call_function(scaled_weight, (weight, scale))
            new.meta["val"] = weight.meta["val"]
            source.replace_input_with(weight, new)
        attention.update_kwarg("scale", 1.0)


def scaled_weight(weight: torch.Tensor, scale: float) -> torch.Tensor:
    return weight * scale


def _fold_batch_norms(graph: Graph, constants: dict[Node, Any]) -> None:
    """Moves a batch norm into the weights of the convolution that only it reads."""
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
