"""Rows of 16 bits on a device and in Keras. `behaviour/` has what both front ends share."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from _common import contents
from _tables import make_table, train

import pentad.sparse_embedding as se

pytestmark = pytest.mark.parametrize("dtype", ["bfloat16", "float16"])


def test_every_tier_rounds_to_the_same_bits(make, dtype, tmp_path):
    """SGD at the rate 1 is exact in every tier, so rounding alone could differ."""
    tables = [build(5, value_dtype=dtype) for build in (make_table, make)]
    for table in tables:
        table.assign([8, 9], [[1e-6, -3e-5, 0.1, -7e3, 0.0]] * 2)
        for step in range(4):
            with tf.GradientTape() as tape:
                rows = se.sparse_lookup(table, [step, 8, 9, 2 * step + 1])
            gradient = rows * 2.0**-9 + 2.0**-26
            variables = table.trainable_variables
            se.Optimizer().apply(tape.gradient(rows, variables, gradient), variables)
    assert contents(tables[0]) == contents(tables[1])
    se.save(tables[1], tmp_path / "saved"), se.load(tables[0], tmp_path / "saved")
    assert contents(tables[0]) == contents(tables[1])


def test_a_keras_file_keeps_the_type_and_the_state(dtype, tmp_path):
    options = {"device": "CPU:1", "device_vocabulary_size": 2, "host_vocabulary_size": 9}
    layer = se.Embedding(3, value_dtype=tf.as_dtype(dtype), **options)
    model = keras.Sequential([keras.Input((), dtype="int64"), layer])
    train(layer.table, [1, 2, 3])
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras").layers[0]
    train(layer.table, [1, 2, 3]), train(loaded.table, [1, 2, 3])
    assert contents(loaded.table) == contents(layer.table)
    assert loaded(np.array([1])).dtype == tf.float32
