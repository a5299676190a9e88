"""Functions along dimensions: reductions, softmax, norms and the cross entropy."""

import math
from typing import Any

import torch
import torch.nn.functional as F

from .. import _checks
from .._functions import dimensions, map_tensors
from .._ops import LocalShard, ShardedNorm, all_reduce_forward, local_nll, log_softmax, redistribute
from .._sharding import DimSharding, axes_of
from ._call import Call, layout_of, resized
from ._value import shard_of

# Each function's arguments. It runs on the shards where the dimensions in `dim` are whole.
_ALONG = {
    **dict.fromkeys(("softmax", "log_softmax"), ("input", "dim", "dtype", "_stacklevel")),
    **dict.fromkeys(("cumsum", "glu"), ("input", "dim", "dtype")),
    **dict.fromkeys(("index_select", "gather"), ("input", "dim", "index")),
    "normalize": ("input", "p", "dim", "eps", "out"),
}
_REDUCTIONS = {
    **dict.fromkeys(
        ("sum", "mean", "amax", "amin", "max", "min", "any", "all", "logsumexp"),
        ("input", "dim", "keepdim", "dtype"),
    ),
    "norm": ("input", "p", "dim", "keepdim", "out", "dtype"),
    "linalg_vector_norm": ("input", "ord", "dim", "keepdim", "dtype"),
}


def _along(call: Call) -> Any:
    options = call.bind(*_ALONG[call.name])
    if options is None or options.get("out") is not None:
        return NotImplemented
    x, index = options["input"], options.get("index")
    layout, dims = layout_of(x), dimensions(options.get("dim"), x.ndim)
    if dims is None or not axes_of(layout) or any(layout[dim].axes for dim in dims):
        return NotImplemented
    if call.name == "gather" and index is not None:
        pairs = zip(layout, index.shape, strict=False)
        if index.ndim != x.ndim or any(own.axes and own.size != size for own, size in pairs):
            return NotImplemented
        index = call.aligned(index, resized(layout, index.shape))
    elif index is not None and type(index) is not torch.Tensor:
        return NotImplemented
    return call.result(call.run(lambda t: shard_of(x).local if t is x else index), layout)


def _reduce(call: Call) -> Any:
    options = call.bind(*_REDUCTIONS[call.name])
    if options is None or len(call.tensors) > 1:
        return NotImplemented
    (x,) = call.tensors
    layout, dims = layout_of(x), dimensions(options.get("dim"), x.ndim)
    if dims is None or not axes_of(layout):
        return NotImplemented
    axes, keepdim = axes_of(tuple(layout[dim] for dim in dims)), options.get("keepdim", False)
    kept = [(dim, DimSharding(1) if dim in dims else own) for dim, own in enumerate(layout)]
    after = tuple(own for dim, own in kept if keepdim or dim not in dims)
    if not axes:
        results = call.run(lambda _: shard_of(x).local)
        return map_tensors(lambda local: call.result(local, after), results)
    if call.name not in ("sum", "mean") or not x.is_floating_point() or options.get("dtype"):
        return NotImplemented
    partial = shard_of(x).local.sum(
        dims, keepdim, dtype=torch.promote_types(x.dtype, torch.float32)
    )
    total = all_reduce_forward(call.transport, partial, axes)
    count = math.prod(x.shape[dim] for dim in dims) if call.name == "mean" else 1
    return call.result((total / count).to(x.dtype), after)


def _pad(call: Call) -> Any:
    options = call.bind("input", "pad", "mode", "value")
    if options is None or options.get("mode", "constant") != "constant" or len(call.tensors) > 1:
        return NotImplemented
    local, layout = shard_of(options["input"])
    sides = zip(reversed(layout), options["pad"][::2], options["pad"][1::2], strict=False)
    if any(own.axes and (front or back) for own, front, back in sides):
        return NotImplemented
    return call.result(call.run(lambda _: local), layout)


def _norm(call: Call) -> Any:
    centred = call.name == "layer_norm"
    options = call.bind("input", "normalized_shape", "weight", *["bias"] * centred, "eps")
    if options is None:
        return NotImplemented
    x, shape = options["input"], tuple(options["normalized_shape"])
    affine = [options.get("weight"), options.get("bias")]
    shapes = [x.shape[-len(shape) :], *(each.shape for each in affine if each is not None)]
    if not axes_of(layout_of(x)) or shapes.count(shape) < len(shapes):
        return NotImplemented
    local, layout = shard_of(x)
    weight, bias = (call.aligned(each, layout) for each in affine)
    if not (axes := axes_of(layout[-len(shape) :])):
        given = {id(x): local, id(affine[0]): weight, id(affine[1]): bias}
        return call.result(call.run(lambda tensor: given[id(tensor)]), layout)
    if options.get("eps") is None or (weight is None and bias is not None):
        return NotImplemented
    y = ShardedNorm.apply(local, weight, bias, call.transport, axes, shape, options["eps"], centred)
    return call.result(y, layout)


def _cross_entropy(call: Call) -> Any:
    """Vocabulary-parallel: a few numbers for each token are sent, and never the logits."""
    if call.func is not F.cross_entropy:
        return NotImplemented
    (logits, target), options, transport = call.args, call.kwargs, call.transport
    special = any(options[name] is not None for name in ("weight", "size_average", "reduce"))
    if special or logits.ndim < 2 or not axes_of(layout_of(logits)):
        return NotImplemented
    if target.dtype != torch.int64 or target.shape != logits.shape[:1] + logits.shape[2:]:
        return NotImplemented
    reduction, smoothing = options["reduction"], options["label_smoothing"]
    if reduction not in ("mean", "sum", "none") or not 0 <= smoothing <= 1:
        return NotImplemented
    labels = call.scope.context.converter.all_gather(shard_of(target))
    counted = labels != options["ignore_index"]
    _checks.indices("target", labels * counted, "the number of classes", logits.shape[1])
    first, classes, *rest = layout_of(logits)
    classes, tokens = classes._replace(runs=()), (first, *rest)
    local = redistribute(transport, shard_of(logits), (first, classes, *rest)).local.movedim(1, -1)
    precise = torch.promote_types(local.dtype, torch.float32)
    log_p = log_softmax(transport, LocalShard(local.to(precise), (*tokens, classes)))
    held = transport.position.span(classes)
    partial = local_nll(log_p, call.aligned(labels, tokens) - held.start, log_p.new_ones(len(held)))
    if smoothing:
        partial = (1 - smoothing) * partial - smoothing / classes.size * log_p.sum(-1)
    partial = torch.where(call.aligned(counted, tokens), partial, 0)
    losses = LocalShard(all_reduce_forward(transport, partial, classes.axes), tokens)
    loss = call.scope.context.converter.all_gather(losses)
    if reduction != "none":
        loss = loss.sum() / (counted.sum() if reduction == "mean" else 1)
    return loss if torch.is_autocast_enabled(local.device.type) else loss.to(local.dtype)


RULES = {
    **dict.fromkeys(_ALONG, _along),
    **dict.fromkeys(_REDUCTIONS, _reduce),
    **dict.fromkeys(("layer_norm", "rms_norm"), _norm),
    "pad": _pad,
    "cross_entropy": _cross_entropy,
}
