"""Beside TensorFlow Recommenders Addons, on TensorFlow 2.16, the newest that it runs on."""

import gc
import itertools

import _stock
import numpy as np
import tensorflow as tf
from _batches import ACCUMULATOR, FIRST_VALUE, RATE, SHAPE, THREADS, draw, scrambled
from _workload import CASES, IDS, cycling, make_table, same_rows, table_for, training_step, upstream
from tensorflow_recommenders_addons import dynamic_embedding as de

import pentad.sparse_embedding as se
from devtools.bench import Suite, interleave

NEW_BATCHES = 15
_numbers = itertools.count()


def tfra(dim):
    """Its training step and its lookup, each on distinct ids as its own Keras layer does."""
    name = f"tfra_{next(_numbers)}"
    first = tf.constant_initializer(FIRST_VALUE)
    table = de.get_variable(name, dim=dim, initializer=first, devices=["/CPU:0"], init_size=2**21)
    shadow = de.shadow_ops.ShadowVariable(table, name=f"{name}_shadow", trainable=True)
    optimizer = de.DynamicEmbeddingOptimizer(tf.compat.v1.train.AdagradOptimizer(RATE, ACCUMULATOR))
    gradient = upstream(dim)

    @tf.function(input_signature=[IDS])
    def step(ids):
        with tf.GradientTape() as tape:
            rows = de.shadow_ops.embedding_lookup_unique(shadow, ids, dim, with_unique=True)
        optimizer.apply_gradients([(tape.gradient(rows, shadow, gradient), shadow)])
        return rows

    @tf.function(input_signature=[IDS])
    def distinct_lookup(ids):
        keys, inverse = tf.unique(tf.reshape(ids, [-1]))
        return tf.reshape(tf.gather(table.lookup(keys), inverse), [*SHAPE, dim])

    return step, [distinct_lookup, tf.function(table.lookup, input_signature=[IDS])]


def known_ids(suite, kind, dim, count):
    batches = draw(kind, count)
    table = table_for(batches, dim)
    step, lookups = tfra(dim)
    sides = [cycling(function, batches) for function in (training_step(table, dim), step)]
    sides.append(_stock.plain_variable(batches, dim))
    same_rows(count, *sides)
    own, theirs, plain = interleave(sides, 9, 4, warmup=0)
    name, judged = f"{kind} ids, dim {dim}", kind == "Zipf"
    suite.speedup(f"step, {name}", own, theirs, peer="TFRA", target=5 if judged else None)
    peer = "tf.Variable, ids already mapped"
    suite.speedup(f"step, {name}", own, plain, peer=peer, target=1.5 if judged else None)

    ours = tf.function(lambda ids: se.sparse_lookup(table, ids, is_train=False), [IDS])
    sides = [cycling(function, batches) for function in (ours, *lookups)]
    same_rows(0, *sides)
    own, *theirs = interleave(sides, 9, 4)
    suite.speedup(
        f"lookup alone, {name}",
        own,
        min(theirs, key=np.median),
        peer="TFRA",
        target=3.5 if judged else None,
        note="TFRA's faster time, with or without tf.unique first.",
    )


def new_ids(suite, dim):
    batches = scrambled(np.arange(NEW_BATCHES * np.prod(SHAPE))).reshape(-1, *SHAPE)
    reused = table_for(batches, dim)
    reused.remove(batches)
    steps = [training_step(table, dim) for table in (make_table(dim), reused)] + [tfra(dim)[0]]
    # The second step reads what the first trained; the timed ones meet new ids alone.
    same_rows(1, *(cycling(step, batches[:1]) for step in steps))
    *own, theirs = interleave([cycling(step, batches[1:]) for step in steps], 7, 2, warmup=0)
    note = (
        "TFRA takes all its memory beforehand. A growing table's time is mostly the system's, for "
        "fresh pages; reused space is that of removed rows."
    )
    for how, times in zip(("growing", "in reused space"), own, strict=True):
        name = f"step, new ids, dim {dim}, {how}"
        suite.speedup(name, times, theirs, peer="TFRA", target=3, note=note)


if __name__ == "__main__":
    with Suite(peers=["tensorflow", "tensorflow-recommenders-addons"], threads=THREADS) as suite:
        for case in CASES:
            known_ids(suite, *case)
            gc.collect()
        for dim in 32, 64:
            new_ids(suite, dim)
            gc.collect()
