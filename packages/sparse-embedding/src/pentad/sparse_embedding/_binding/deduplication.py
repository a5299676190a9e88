"""The distinct ids of a batch, for a lookup and for an update."""

from __future__ import annotations

from typing import NamedTuple

import tensorflow as tf

from .library import ops, or_empty, shaped


class Distinct(NamedTuple):
    """`keys[inverse]` is the batch. Each key has its total count and latest time, if asked for."""

    inverse: tf.Tensor
    keys: tf.Tensor
    counts: tf.Tensor | None
    times: tf.Tensor | None


def deduplicate(
    ids: tf.Tensor, counted: bool, counts: tf.Tensor | None = None, times: tf.Tensor | None = None
) -> Distinct:
    inverse, keys, totals, latest = ops.pentad_distinct(
        ids, or_empty(counts, tf.int32), or_empty(times, tf.int64), counted
    )
    return Distinct(
        shaped(inverse, None),
        shaped(keys, None),
        shaped(totals, None) if counted else None,
        None if times is None else shaped(latest, None),
    )
