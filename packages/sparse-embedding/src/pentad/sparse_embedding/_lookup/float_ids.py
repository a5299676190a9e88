"""Refuses, in an exported model, the ids that a float input has rounded."""

from __future__ import annotations

import tensorflow as tf

from .._table.table import Table

# The operators that pass on values of their first input.
_CARRIERS = ("Cast", "Identity", "Reshape", "Squeeze", "ExpandDims", "StridedSlice", "Unpack")
_SIGNIFICANT_BITS = {"bfloat16": 8, "float16": 11, "float32": 24, "float64": 53}


def check_exact(table: Table, ids: tf.Tensor) -> list[tf.Operation]:
    """The assertion to run, if `ids` are an input's values and were floats on their way here."""
    source, floats = ids, set()
    while tf.is_symbolic_tensor(source) and source.op.type in _CARRIERS:
        source = source.op.inputs[0]
        floats |= {source.dtype.name} & _SIGNIFICANT_BITS.keys()
    if not floats or source.op.type != "Placeholder":
        return []
    narrowest = min(floats, key=_SIGNIFICANT_BITS.__getitem__)
    bits = _SIGNIFICANT_BITS[narrowest]
    message = (
        f"the table {table.table_name!r} gets its ids through {narrowest}, which rounds those of "
        f"2**{bits} or more onto other ids' rows. Export the model with an int64 input"
    )
    exact = tf.reduce_all(tf.abs(tf.cast(ids, tf.float64)) < 2.0**bits)
    return [tf.debugging.Assert(exact, [message])]
