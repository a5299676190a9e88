"""From ids to a lookup's result, and from its gradient back to the table."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

from .._core.c_interface import Array
from .._core.native_table import FROZEN, HAS_ROW, READ, TRAIN
from .._core.step_calls import Batch, Found, Gradient, Layout
from . import _torch_compat
from ._inputs import Ids
from ._table import Table


class _Source(NamedTuple):
    """Where a result came from. Without a `layout`, it has a row for each key."""

    table: Table
    keys: Array
    found: Found
    layout: Layout | None


class _Attach(torch.autograd.Function):
    """Makes rows a function of the table's parameter, whose gradient they then join."""

    @staticmethod
    def forward(ctx: Any, anchor: torch.Tensor, source: _Source) -> torch.Tensor:
        ctx.table, ctx.keys, ctx.layout = source.table, source.keys, source.layout
        ctx.live = source.found.flags & (HAS_ROW | FROZEN) == HAS_ROW
        return torch.from_numpy(source.found.rows)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, None]:
        return _push(ctx, gradient), None


@torch.compiler.disable
def _push(ctx: Any, gradient: torch.Tensor) -> torch.Tensor | None:
    table: Table = ctx.table
    accumulates = _torch_compat.will_accumulate(ctx.next_functions[0][0])
    if accumulates is None:
        raise RuntimeError(
            "torch.autograd.grad cannot give the gradient of a table's rows. Call backward(), or "
            "ask for the gradient of the looked-up rows"
        )
    if not accumulates:
        return None
    values = gradient.detach().contiguous().numpy()
    if ctx.layout is None:
        values = values.copy()
    else:
        values = table._store.native.reduce(ctx.layout, values, len(ctx.keys))
    table._pending.add(Gradient(ctx.keys, values).where(ctx.live))
    return torch.zeros_like(table.anchor)


def look_up(
    table: Table, ids: Ids, training: bool, mode: str | None, default: torch.Tensor | None
) -> torch.Tensor:
    """A row for each id, or with a `mode` for each bag, on the ids' device."""
    if torch.jit.is_tracing():  # type: ignore[attr-defined]
        raise RuntimeError("torch.jit.trace cannot follow a table's lookup. Use torch.compile")
    table._check_anchor()
    store, anchor = table._store, table.anchor
    alone = store.join().count == 1
    # Activation checkpointing repeats a lookup, which must not count its ids again.
    repeated = _torch_compat.backward_pass() is not None
    train = training and anchor.requires_grad and not repeated
    learns = anchor.requires_grad and torch.is_grad_enabled()
    if learns:
        table._pending.watch(anchor)
    if train:
        table._pending.begin_forward()
    if learns and train:
        table._pending.check_stepped()

    def attached(keys: Array, found: Found, layout: Layout | None) -> torch.Tensor:
        if repeated:
            table._pending.admissions.restore(keys, found.flags)
        elif train and (not learns or default is not None):
            # Otherwise a repeat has the same values, and the gradient goes by these flags.
            table._pending.admissions.note(keys, found.flags)
        source = _Source(table, keys, found, layout)
        return _Attach.apply(anchor, source) if learns else torch.from_numpy(found.rows)

    native, weights = store.native, ids.weights
    times = ids.times.reshape(-1) if train and ids.times is not None else None
    latest = native.screen(times)
    fuses = alone and ids.device.type == "cpu" and default is None and mode != "max"
    if fuses and mode is None and not (train or learns):
        rows = native.fetch(READ, Batch(ids.keys), latest, Layout()).rows
        return torch.from_numpy(rows).to(anchor.dtype)
    batch, inverse = native.distinct(Batch(ids.keys, times=times), counted=train)
    if fuses and (weights is None or not weights.requires_grad):
        layout = Layout(inverse, ids.splits, None if weights is None else weights.numpy().copy())
        found = native.fetch(TRAIN if train else READ, batch, latest, layout)
        result = attached(batch.keys, found, layout)
        if mode == "mean" and ids.splits is not None:
            result = result / torch.from_numpy(np.diff(ids.splits).clip(1))[:, None]
        return result.to(anchor.dtype)

    # Only the distinct rows cross to the device, where stock operators spread and pool them.
    found = store.fetch(batch, train, latest)
    distinct = attached(batch.keys, found, None)
    if default is not None:
        has_row = torch.from_numpy(found.flags & HAS_ROW != 0)
        distinct = torch.where(has_row[:, None], distinct, default)
    distinct, places = distinct.to(ids.device), torch.from_numpy(inverse).to(ids.device)
    if mode is None or ids.splits is None:
        return functional.embedding(places, distinct).to(anchor.dtype)
    offsets = torch.from_numpy(ids.splits[:-1]).to(places)
    pooled = functional.embedding_bag(
        places, distinct, offsets, mode=mode, per_sample_weights=weights
    )
    return pooled.to(anchor.dtype)
