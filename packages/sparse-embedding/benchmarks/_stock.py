"""The peers that stock TensorFlow offers. Each sums an id's gradients before Adagrad."""

import numpy as np
import tensorflow as tf
from _batches import ACCUMULATOR, FIRST_VALUE, RATE, SHAPE
from _workload import IDS, cycling, upstream


def _variables(rows, dim):
    return [tf.Variable(tf.fill([rows, dim], value)) for value in (FIRST_VALUE, ACCUMULATOR)]


def _hash_table(dtype, default):
    return tf.lookup.experimental.DenseHashTable(
        tf.int64, dtype, default, empty_key=-1, deleted_key=-2, experimental_is_anonymous=True
    )


def _adagrad(variable, sums, slots, inverse, gradient):
    summed = tf.math.unsorted_segment_sum(gradient, inverse, tf.size(slots))
    tf.raw_ops.ResourceSparseApplyAdagrad(
        var=variable.handle, accum=sums.handle, lr=RATE, grad=summed, indices=slots
    )


def plain_variable(batches, dim):
    """A variable of just the rows that the batches use, with the ids mapped beforehand."""
    distinct, slots = np.unique(batches, return_inverse=True)
    variable, sums = _variables(len(distinct), dim)
    gradient = upstream(dim)

    @tf.function(input_signature=[tf.TensorSpec(SHAPE, tf.int32)])
    def step(slots):
        with tf.GradientTape() as tape:
            rows = tf.gather(variable, slots)
        slices = tape.gradient(rows, variable, gradient)
        _adagrad(variable, sums, *tf.unique(slices.indices), slices.values)
        return rows

    return cycling(step, slots.reshape(batches.shape).astype(np.int32))


def hashed_slots(batches, dim):
    """A DenseHashTable from ids to the rows of a variable that is large enough from the start."""
    known = np.unique(batches)
    variable, sums = _variables(len(known), dim)
    index = _hash_table(tf.int64, -1)
    index.insert(known, np.arange(len(known)))
    gradient = tf.reshape(upstream(dim), [-1, dim])

    @tf.function(input_signature=[IDS])
    def step(ids):
        keys, inverse = tf.unique(tf.reshape(ids, [-1]))
        slots = index.lookup(keys)
        new = tf.where(slots < 0)
        if tf.size(new) > 0:
            fresh = index.size() + tf.range(tf.size(new, tf.int64))
            index.insert(tf.gather_nd(keys, new), fresh)
            slots = tf.tensor_scatter_nd_update(slots, new, fresh)
        rows = tf.gather(variable, tf.gather(slots, inverse))
        _adagrad(variable, sums, slots, inverse, gradient)
        return tf.reshape(rows, [*SHAPE, dim])

    return cycling(step, batches)


def hashed_rows(batches, dim):
    """A DenseHashTable whose values are the rows and their accumulators."""
    first = [FIRST_VALUE] * dim + [ACCUMULATOR] * dim
    table = _hash_table(tf.float32, first)
    gradient = tf.reshape(upstream(dim), [-1, dim])

    @tf.function(input_signature=[IDS])
    def step(ids):
        keys, inverse = tf.unique(tf.reshape(ids, [-1]))
        rows, sums = tf.split(table.lookup(keys), 2, axis=1)
        summed = tf.math.unsorted_segment_sum(gradient, inverse, tf.size(keys))
        sums += summed * summed
        table.insert(keys, tf.concat([rows - RATE * summed * tf.math.rsqrt(sums), sums], axis=1))
        return tf.reshape(tf.gather(rows, inverse), [*SHAPE, dim])

    return cycling(step, batches)
