"""This package's training step in TensorFlow, and what its benchmarks share."""

import itertools
import os
import time

import numpy as np
import tensorflow as tf
from _batches import ACCUMULATOR, FIRST_VALUE, RATE, SHAPE, scrambled

import pentad.sparse_embedding as se

# The kind of ids, the dim, and how many batches take turns: some 800,000 rows, beyond any cache.
CASES = [("Zipf", 32, 40), ("Zipf", 64, 40), ("uniform", 32, 8), ("uniform", 64, 8)]
IDS = tf.TensorSpec(SHAPE, tf.int64)


def cycling(function, batches):
    """Calls `function` on the next batch each time."""
    tensors = itertools.cycle([tf.constant(batch) for batch in batches])
    return lambda: function(next(tensors))


def upstream(dim):
    """The gradient that a model would hand back, so that no side's time includes a model."""
    return tf.random.stateless_normal([*SHAPE, dim], seed=[0, 1], stddev=0.1)


def make_table(dim, name="bench", **options):
    # Every side starts its rows from one constant, so that their answers can be compared. Ours
    # does the same work for any initializer.
    first = tf.constant_initializer(FIRST_VALUE)
    optimizer = se.Adagrad(RATE, ACCUMULATOR, epsilon=0.0)
    return se.create_table(tf.int64, dim, name, first, optimizer=optimizer, **options)


def table_for(batches, dim, **options):
    """A table whose rows lie in no relation to the batches, as after long training."""
    table = make_table(dim, **options)
    for ids in np.array_split(np.unique(batches), 16):
        se.sparse_lookup(table, ids)
    return table


def fill(table, count):
    """Gives a row to each rank below `count`, in a scattered order. Returns each call's time."""
    size, seconds = np.prod(SHAPE), []
    for start in range(0, count, size):
        # A prime that does not divide `count` visits every rank once.
        ids = scrambled(np.arange(start, min(start + size, count)) * 2_147_483_647 % count)
        began = time.perf_counter()
        se.sparse_lookup(table, ids)
        seconds.append(time.perf_counter() - began)
    return seconds


def training_step(table, dim):
    """Lookup, backward and update. It returns the rows, so that the lookup cannot be pruned."""
    gradient, optimizer, variables = upstream(dim), se.Optimizer(), table.trainable_variables

    @tf.function(input_signature=[IDS])
    def step(ids):
        with tf.GradientTape() as tape:
            rows = se.sparse_lookup(table, ids)
        optimizer.apply(tape.gradient(rows, variables, gradient), variables)
        return rows

    return step


def same_rows(steps, *sides):
    """Takes every side through `steps` batches, and checks that all then read the same rows."""
    for side in sides:
        for _ in range(steps):
            side()
    own, *others = (side().numpy() for side in sides)
    assert np.ptp(own) > 0, "no row has trained"
    for other in others:
        np.testing.assert_allclose(own, other, rtol=1e-3, atol=1e-4)


def bytes_of(tensors):
    return sum(tf.size(tensor, tf.int64) * tensor.dtype.size for tensor in tensors)


def resident_bytes():
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
