"""The training step beside what stock TensorFlow and Keras offer."""

import gc
import statistics

import _stock
import keras
import numpy as np
import tensorflow as tf
from _batches import ACCUMULATOR, FIRST_VALUE, RATE, SHAPE, THREADS, draw, draw_ranks
from _workload import CASES, cycling, same_rows, table_for, training_step

import pentad.sparse_embedding as se
from devtools.bench import Suite, interleave

FIT_ROWS, FIT_BATCHES = 1_000_000, 8
DESIGNS = {
    "DenseHashTable of rows": _stock.hashed_rows,
    "DenseHashTable and a variable": _stock.hashed_slots,
}


def steps(suite, kind, dim, count):
    batches = draw(kind, count)
    ours = cycling(training_step(table_for(batches, dim), dim), batches)
    peers = {name: build(batches, dim) for name, build in DESIGNS.items()}
    plain = _stock.plain_variable(batches, dim)
    same_rows(count, ours, plain, *peers.values())
    own, variable, *hashed = interleave([ours, plain, *peers.values()], 9, 4, warmup=0)
    name, target = f"step, {kind} ids, dim {dim}", 3 if kind == "Zipf" else None
    suite.speedup(name, own, variable, peer="tf.Variable, ids already mapped", target=target)
    design, times = min(zip(peers, hashed, strict=True), key=lambda x: statistics.median(x[1]))
    note = "The faster of two designs from stock hash tables."
    suite.speedup(name, own, times, peer=design, target=target, note=note)


def fitter(embedding, optimizer, ids, labels, **options):
    layers = [keras.Input(SHAPE[1:], dtype="int64"), embedding, keras.layers.Flatten()]
    for seed, (units, activation) in enumerate([(64, "relu"), (32, "relu"), (1, "sigmoid")]):
        first = keras.initializers.GlorotUniform(seed)
        layers.append(keras.layers.Dense(units, activation, kernel_initializer=first))
    model = keras.Sequential(layers)
    model.compile(optimizer, "binary_crossentropy", **options)
    batches = tf.data.Dataset.from_tensor_slices((ids, labels))
    return lambda: model.fit(batches, shuffle=False, verbose=0).history["loss"][0]


def fit(suite, dim=32):
    ids = np.random.default_rng(0).permutation(FIT_ROWS)[draw_ranks("Zipf", FIT_BATCHES, FIT_ROWS)]
    labels = (ids[..., :1] % 2).astype("float32")
    first = {"embeddings_initializer": keras.initializers.Constant(FIRST_VALUE)}

    def adagrad():
        return keras.optimizers.Adagrad(RATE, ACCUMULATOR)

    layer = se.Embedding(dim, optimizer=se.Adagrad(RATE, ACCUMULATOR), **first)
    sides = [fitter(layer, se.Optimizer(adagrad()), ids, labels)]
    for xla in False, True:
        stock = keras.layers.Embedding(FIT_ROWS, dim, **first)
        sides.append(fitter(stock, adagrad(), ids, labels, jit_compile=xla))
    loss, *others = (side() for side in sides)
    np.testing.assert_allclose(others, loss, rtol=1e-4)
    own, *theirs = interleave(sides, rounds=5, warmup=0)
    suite.speedup(
        f"fit, {FIT_BATCHES} batches, dim {dim}",
        own,
        min(theirs, key=statistics.median),
        peer="keras.layers.Embedding, a million rows",
        target=4,
        note="Dense layers of 64, 32 and 1 on top. The peer with or without XLA, as is faster.",
    )


if __name__ == "__main__":
    with Suite(peers=["tensorflow-cpu", "keras"], threads=THREADS) as suite:
        for case in CASES:
            steps(suite, *case)
            gc.collect()
        fit(suite)
