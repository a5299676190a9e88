"""One Keras model twice: on this package's layer, and on `keras.layers.Embedding`."""

import keras
import numpy as np
import tensorflow as tf
from _common import close
from _tables import peek

import pentad.sparse_embedding as se

VOCABULARY, DIM, RATE = 30, 4, 0.2
IDS = np.random.default_rng(0).integers(0, 20, (32, 3))
LABELS = (IDS.sum(axis=1, keepdims=True) % 2).astype("float32")


class DenseAdagrad(keras.optimizers.Adagrad):
    """Keras's own does not sum the gradients of an id that occurs twice."""

    def apply(self, grads, variables=None):
        super().apply([tf.convert_to_tensor(gradient) for gradient in grads], variables)


def layers(**shared):
    """Both start from the same rows."""
    ours = se.Embedding(DIM, name="items", optimizer=se.Adagrad(RATE), seed=1, **shared)
    rows = peek(ours.table, range(VOCABULARY))
    return ours, keras.layers.Embedding(VOCABULARY, DIM, weights=[rows], name="items", **shared)


def model_on(embedding, pooling=keras.layers.Flatten, **settings):
    ids = keras.Input((3,), dtype="int64")
    head = keras.layers.Dense(1, kernel_initializer=keras.initializers.GlorotUniform(0), name="top")
    model = keras.Model(ids, head(pooling()(embedding(ids))))
    if isinstance(embedding, keras.layers.Embedding):
        optimizer = DenseAdagrad(RATE, **settings)
    else:
        optimizer = se.Optimizer(keras.optimizers.Adagrad(RATE, **settings))
    model.compile(optimizer, "mse", jit_compile=False)
    return model


def models(**shared):
    return [model_on(layer) for layer in layers(**shared)]


def fit(model, ids=IDS, labels=LABELS, **options):
    return model.fit(ids, labels, batch_size=16, shuffle=False, verbose=0, **options).history


def same_outputs(ours, stock):
    """For every id, those without a row included."""
    ids = np.arange(VOCABULARY).reshape(-1, 3)
    close(ours(ids), stock(ids))
