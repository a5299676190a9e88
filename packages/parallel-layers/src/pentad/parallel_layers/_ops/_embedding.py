"""The vocabulary-parallel embedding: each rank looks up its rows, and the results are summed."""

from typing import Any

import torch
import torch.nn.functional as F

from .. import _checks
from .._sharding import Layout, axes_of, replicated
from .._torch_compat import outside_selective_checkpointing
from .._transport import Transport
from ._collectives import LocalShard, first_order, start_redistribute


def sharded_embedding(
    transport: Transport,
    ids: torch.Tensor,
    table: LocalShard,
    padding_idx: int | None,
    target: Layout,
) -> LocalShard:
    """Return `table[ids]` in the layout `target`. `ids` is whole on every rank."""
    if ids.dtype not in (torch.int64, torch.int32):
        raise TypeError(f"the input is {ids.dtype}; pass indices as torch.int64 or torch.int32")
    unsharded = not axes_of(table.layout) and not axes_of(target)
    if not (unsharded and torch.compiler.is_compiling()):  # a trace has no values to check
        _checks.indices("the input", ids, "num_embeddings", table.layout[0].size)
    if unsharded:
        return LocalShard(F.embedding(ids, table.local, padding_idx), target)
    rows = _Lookup.apply(table.local, transport, table.layout, ids, padding_idx, target)
    return LocalShard(rows, target)


class _Lookup(torch.autograd.Function):
    @staticmethod
    @outside_selective_checkpointing
    def forward(
        ctx: Any,
        table: torch.Tensor,
        transport: Transport,
        layout: Layout,
        ids: torch.Tensor,
        padding_idx: int | None,
        target: Layout,
    ) -> torch.Tensor:
        source = (*replicated(ids.shape), layout[1])
        ctx.save_for_backward(ids)
        ctx.lookup = transport, transport.position.span(layout[0]), padding_idx, source, target
        local, elsewhere = _localize(ids, ctx.lookup[1])
        if len(table):
            partial = F.embedding(local, table).masked_fill_(elsewhere.unsqueeze(-1), 0)
        else:
            partial = table.new_zeros(*ids.shape, table.shape[1])
        return start_redistribute(
            transport, partial, source, target, tuple(sorted(layout[0].axes))
        )()

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        transport, held, padding_idx, source, target = ctx.lookup
        (ids,) = ctx.saved_tensors
        grad = start_redistribute(transport, grad, target, source)()
        if not held or not grad.numel():
            return grad.new_zeros(len(held), grad.shape[-1]), *(None,) * 5
        # The kernel skips one index as padding. A spare row takes that part, for all to be skipped.
        local, skipped = _localize(ids, held)
        if padding_idx is not None:
            skipped |= ids == padding_idx
        spare = len(held)
        rows = torch.ops.aten.embedding_dense_backward(
            grad, local.masked_fill(skipped, spare), spare + 1, spare, False
        )
        return rows[:spare], *(None,) * 5


def _localize(ids: torch.Tensor, held: range) -> tuple[torch.Tensor, torch.Tensor]:
    """Indices into this rank's rows, and where they stand in for another rank's."""
    elsewhere = (ids < held.start) | (ids >= held.stop)
    return (ids - held.start).masked_fill_(elsewhere, 0), elsewhere
