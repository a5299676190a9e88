"""Rewrites a decoder's graph for TensorRT's KV-cache update and rotary embedding (RoPE) layers."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from .. import _trt
from . import nodes

aten = torch.ops.aten


@torch.library.custom_op("pentad_trt::update_cache", mutates_args=())
def update_cache(cache: Tensor, update: Tensor, start: Tensor) -> Tensor:
    """`cache`, `[B, heads, S, width]`, with `update` at the positions from `start` on."""
    return cache.index_copy(2, torch.arange(update.shape[2], device=cache.device) + start, update)


@torch.library.custom_op("pentad_trt::rotary_embedding", mutates_args=())
def rotary_embedding(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Rotates the halves of `x`, `[B, heads, T, width]`. Each table repeats its first half."""
    first, second = x.chunk(2, -1)
    return (x * cos + torch.cat([-second, first], -1) * sin).contiguous()


update_cache.register_fake(lambda cache, *_: cache.new_empty(cache.shape))
rotary_embedding.register_fake(lambda x, *_: x.new_empty(x.shape))
UPDATE_CACHE = torch.ops.pentad_trt.update_cache.default


def fuse(graph: Graph, finals: dict[Node, Node], constants: Collection[Node]) -> None:
    """`finals` has the new value of each state. A graph with no KV cache stays as it is."""
    for state, final in finals.items():
        _to_cache_update(state, final)
    if not any(final.target is UPDATE_CACHE for final in finals.values()):
        return
    for node in list(graph.nodes):
        if node.target is aten.scaled_dot_product_attention.default:
            _share_key_value_heads(node)
        elif node.target is aten.add.Tensor and _trt.HAS_ROTARY_EMBEDDING:
            _to_rotary_embedding(node, constants)


def _is(node: Any, *names: str) -> bool:
    return isinstance(node, Node) and nodes.short_name(node).partition(".")[0] in names


def _to_cache_update(state: Node, write: Node) -> None:
    """An `index_copy` at `arange(n) + start`, into a cache that nothing else reads."""
    if not (_trt.HAS_KV_CACHE and _is(write, "index_copy") and list(state.users) == [write]):
        return
    if any(user.op == "output" for user in write.users):  # The layer's output is the state itself.
        return
    cache, axis, index, update = nodes.arguments(write).values()
    fake = state.meta["val"]
    if cache is not state or fake.dim() != 4 or axis % 4 != 2 or not fake.is_floating_point():
        return
    if index.target is not aten.add.Tensor or index.kwargs:
        return
    for steps, start in (index.args, index.args[::-1]):
        is_number = isinstance(start, Node) and _is_one_number(start.meta.get("val"))
        if is_number and getattr(steps, "target", None) is aten.arange.default:
            write.target, write.args, write.kwargs = UPDATE_CACHE, (state, update, start), {}


def _is_one_number(fake: Any) -> bool:
    return isinstance(fake, Tensor) and all(isinstance(n, int) and n == 1 for n in fake.shape)


def _share_key_value_heads(attention: Node) -> None:
    """Grouped-query attention reads the cache itself, in place of a copy for each query head."""
    given = nodes.arguments(attention)
    key, value = (_before_repeating(given[name]) for name in ("key", "value"))
    if key is not None and value is not None:
        attention.update_arg(1, key)
        attention.update_arg(2, value)
        attention.update_kwarg("enable_gqa", True)


def _before_repeating(node: Any) -> Node | None:
    """The cache behind `cache[:, :, None].expand(...).reshape(B, heads, S, width)`."""
    repeated, seen = node.meta["val"], []
    while _is(node, "reshape", "view", "_unsafe_view", "clone", "expand", "unsqueeze", "slice"):
        seen.append(node)
        node = node.args[0]
    if node.target is not UPDATE_CACHE or repeated.dim() != 4:
        return None
    shape = list(map(str, node.meta["val"].shape))

    def is_a_step(step: Node) -> bool:
        own = list(map(str, step.meta["val"].shape))
        if len(own) == 5:
            return own[:2] + own[3:] == shape and (own[2] == "1" or _is(step, "expand", "clone"))
        return own == shape or (step is seen[0] and own[::2] + own[3:] == shape[::2] + shape[3:])

    result: Node = node
    return result if all(map(is_a_step, seen)) and any(_is(n, "expand") for n in seen) else None


def _to_rotary_embedding(add: Node, constants: Collection[Node]) -> None:
    """`x * cos + cat([-x[..., half:], x[..., :half]], -1) * sin`."""
    if add.kwargs or not all(_is(each, "mul") for each in add.args):
        return
    terms: Any = add.args
    (x, cos), (turned, sin) = terms[0].args, terms[1].args
    if not (_is(turned, "cat") and _repeats_a_half(cos) and _repeats_a_half(sin)):
        return
    parts, axis = nodes.arguments(turned).values()
    fake = x.meta["val"]
    if fake.dim() != 4 or axis % 4 != 3 or len(parts) != 2 or not _is(parts[0], "neg"):
        return
    width = fake.shape[3]
    tables = [each.meta["val"] for each in (cos, sin)]
    rows = ["1", *map(str, fake.shape[2:])]
    if x in constants or any(
        list(map(str, each.shape[1:])) != rows or each.dtype != fake.dtype for each in tables
    ):
        return
    if str(fake.shape) != str(add.meta["val"].shape) or not isinstance(width, int):
        return
    if _is_span(parts[0].args[0], x, width // 2, width) and _is_span(parts[1], x, 0, width // 2):
        add.target, add.args = torch.ops.pentad_trt.rotary_embedding.default, (x, cos, sin)


def _is_span(node: Any, x: Node, start: int, end: int) -> bool:
    if not _is(node, "slice"):
        return False
    source, axis, first, last, step = nodes.arguments(node).values()
    if source is not x or axis % 4 != 3 or isinstance(first, Node) or isinstance(last, Node):
        return False
    return slice(first, last, step).indices(x.meta["val"].shape[3]) == (start, end, 1)


def _repeats_a_half(node: Any) -> bool:
    """Whether it is a function of each element of `cat([angles, angles], -1)`."""
    while _is(node, "unsqueeze", "to", "_to_copy", "alias", "cos", "sin", "mul"):
        if len(node.all_input_nodes) > 1:
            return False
        if _is(node, "unsqueeze") and node.args[1] % node.meta["val"].dim() != 1:
            return False
        node = node.args[0]
    if not _is(node, "cat"):
        return False
    parts, axis = nodes.arguments(node).values()
    return len(parts) == 2 and parts[0] is parts[1] and axis in (-1, node.meta["val"].dim() - 1)
