"""Attention and its batched matmuls, with each head on one rank."""

from typing import Any

import torch

from .._ops import LocalShard, attend
from .._sharding import DimSharding, Layout, axes_of, from_owners, owners_of, replicated
from ._call import Call, broadcast_layout, layout_of
from ._linear import linear
from ._pointwise import drop_by_position
from ._value import shard_of

_SDPA = "query key value attn_mask dropout_p is_causal scale enable_gqa"


def _matmul(call: Call) -> Any:
    """`a @ b`, and `c + a @ b` in `baddbmm`, on the shards of the batch dimensions."""
    options = call.bind(
        *["input", "batch1", "batch2", "beta", "alpha"] if call.name == "baddbmm" else "ab"
    )
    if options is None or len(call.tensors) != 2 + (call.name == "baddbmm"):
        return NotImplemented
    a, b = (options[name] for name in (("batch1", "batch2") if call.name == "baddbmm" else "ab"))
    if b.ndim == 2 and call.name in ("matmul", "__matmul__"):
        return linear(call, a, shard_of(b).transposed(), None)
    if min(a.ndim, b.ndim) < 3 or ("bmm" in call.name and a.shape[0] != b.shape[0]):
        return NotImplemented
    if (batch := broadcast_layout(layout_of(t)[:-2] for t in (a, b))) is None:
        return NotImplemented
    layout = (*batch, DimSharding(a.shape[-2]), DimSharding(b.shape[-1]))
    if "input" in options and not _broadcasts(options["input"], layout):
        return NotImplemented

    def shard(tensor: torch.Tensor) -> Any:
        factor = tensor is a or tensor is b
        return call.aligned(tensor, (*batch, *replicated(tensor.shape[-2:])) if factor else layout)

    return call.result(call.run(shard), layout)


def _einsum(call: Call) -> Any:
    """On the shards, where every sharded label is one of the result's."""
    equation, tensors = call.args[0], call.tensors
    if not isinstance(equation, str) or "->" not in equation or "." in equation:
        return NotImplemented
    inputs, _, output = equation.replace(" ", "").partition("->")
    labels = inputs.split(",")
    if [len(each) for each in labels] != [len(set(each)) for each in labels]:
        return NotImplemented
    if [len(each) for each in labels] != [tensor.ndim for tensor in tensors]:
        return NotImplemented
    leader = next((at for at, t in enumerate(tensors) if axes_of(layout_of(t))), 0)
    pairs = zip(labels[leader], layout_of(tensors[leader]), strict=True)
    sharded = {label: own for label, own in pairs if own.axes}
    if not sharded or not sharded.keys() <= set(output):
        return NotImplemented
    targets = []
    for names, tensor in zip(labels, tensors, strict=True):
        sizes = dict(zip(names, tensor.shape, strict=True))
        if any(sizes.get(label, 1) not in (1, own.size) for label, own in sharded.items()):
            return NotImplemented
        absent = [own for label, own in sharded.items() if label not in names]
        targets.append((*absent, *(sharded.get(n, DimSharding(size)) for n, size in sizes.items())))
    local = torch.einsum(equation, *map(call.aligned, tensors, targets))
    return call.result(local, tuple(sharded.get(label, DimSharding(0)) for label in output))


def _attention(call: Call) -> Any:
    """`F.scaled_dot_product_attention`. Grouped queries go to the rank that has their keys."""
    options = call.bind(*_SDPA.split())
    if options is None:
        return NotImplemented
    q, k, v, mask = (options.get(name) for name in _SDPA.split()[:4])
    p, mesh = options.get("dropout_p", 0.0), call.transport.position.shape
    assert q is not None and k is not None and v is not None
    if q.ndim < 3 or q.shape[:-3] != k.shape[:-3] or k.shape[:-1] != v.shape[:-1] or k.ndim < 3:
        return NotImplemented
    group, rest = divmod(q.shape[-3], max(k.shape[-3], 1))
    if rest or (group > 1 and not options.get("enable_gqa")):
        return NotImplemented
    if p and not call.scope.draws_by_position():
        return NotImplemented
    *batch, heads = layout_of(q)[:-2]
    keys = layout_of(k)[-3]
    if group == 1:
        keys = heads = heads if heads.axes or axes_of(tuple(batch)) else keys
    elif heads.axes and keys.size > 1:
        if keys.axes != heads.axes:
            keys = from_owners(mesh, heads.axes, owners_of(mesh, heads)[::group])
        heads = from_owners(mesh, heads.axes, owners_of(mesh, keys).repeat(group))
    else:
        keys = heads if heads.axes else DimSharding(keys.size)  # a single head is broadcast
    scores = (*batch, heads, DimSharding(q.shape[-2]), DimSharding(k.shape[-2]))
    if not (p or axes_of(scores)) or (mask is not None and not _broadcasts(mask, scores)):
        return NotImplemented
    query, key, value = (
        call.aligned(tensor, (*batch, own, *replicated(tensor.shape[-2:])))
        for tensor, own in ((q, heads), (k, keys), (v, keys))
    )

    def dropout(weights: torch.Tensor) -> torch.Tensor:
        return drop_by_position(call, LocalShard(weights, scores), p)

    causal, scale = options.get("is_causal", False), options.get("scale")
    y = attend(query, key, value, call.aligned(mask, scores), causal, dropout if p else None, scale)
    return call.result(y, scores)


def _broadcasts(tensor: torch.Tensor, layout: Layout) -> bool:
    pairs = zip(reversed(tensor.shape), reversed(layout), strict=False)
    return tensor.ndim <= len(layout) and all(size in (1, own.size) for size, own in pairs)


RULES = {
    **dict.fromkeys(("matmul", "__matmul__", "bmm", "baddbmm"), _matmul),
    "einsum": _einsum,
    "scaled_dot_product_attention": _attention,
}
