"""Files that release 0.1.0 wrote keep opening.

Its model has one table, of ones, under Adagrad at rate 1 with the accumulator 5. Before it was
saved, id 7 took one step with a gradient of 1.
"""

import gzip
import pickle
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from _common import close, contents
from _tables import train

import pentad.sparse_embedding as se

SAMPLES = Path(__file__).parent / "samples" / "release-0.1.0"
SAVED_ROW = 1 - 6**-0.5

pytestmark = pytest.mark.xdist_group("release files")


@pytest.fixture(scope="module")
def pickled():
    return pickle.loads(gzip.decompress((SAMPLES / "objects.pickle.gz").read_bytes()))


def new_model():
    optimizer = se.Adagrad(1.0, 5.0, 0.0)
    items = se.Embedding(1, name="items", embeddings_initializer="zeros", optimizer=optimizer)
    model = keras.Sequential([keras.Input((), dtype="int64"), items])
    model.compile(se.Optimizer("sgd"), "mae")
    model.optimizer.build(model.trainable_variables)
    return model


def check_trains_on(model):
    close(model(np.array([7, 8])), [[SAVED_ROW], [1]])
    model.train_on_batch(np.array([7]), np.array([[-9.0]]))
    close(model(np.array([7])), [[SAVED_ROW - 7**-0.5]])
    variables = model.trainable_variables
    with tf.GradientTape() as tape:
        loss = model(np.array([7]), training=True) + tf.nn.l2_loss(variables[0])
    with pytest.raises(tf.errors.FailedPreconditionError, match="out of a penalty"):
        model.optimizer.apply(tape.gradient(loss, variables), variables)


def test_every_public_name_unpickles_as_itself(pickled):
    assert len(pickled["names"]) == 16
    for name, value in pickled["names"].items():
        assert value is getattr(se, name)


def test_pickled_settings_are_unchanged(pickled):
    assert pickled["optimizers"] == [
        se.SGD(0.3),
        se.Adagrad(0.3, 0.2),
        se.RowwiseAdagrad(0.3),
        se.Adam(0.1, 0.8, 0.9, 1e-3),
        se.Ftrl(0.3, -0.5, 0.2, 0.01, 0.02, 0.03, 0.04),
    ]
    assert pickled["feature"] == se.FeatureSpec("t", access_threshold=2)
    assert vars(pickled["callback"]) == vars(se.EvictionCallback(3))
    assert float(pickled["optimizer"].learning_rate) == 0.25


def test_pickled_tables_layers_and_models_train_on(pickled):
    train(pickled["table"], [7, 8])
    assert contents(pickled["table"]) == {7: [2.5], 8: [0.5]}
    close(pickled["layer"](np.array([7])), [[SAVED_ROW]])
    check_trains_on(pickled["model"])


def test_a_keras_file_trains_on():
    check_trains_on(keras.models.load_model(SAMPLES / "model.keras"))


def test_a_weights_file_trains_on():
    model = new_model()
    model.load_weights(SAMPLES / "model.weights.h5")
    check_trains_on(model)


def test_a_tensorflow_checkpoint_trains_on():
    model = new_model()
    status = tf.train.Checkpoint(model=model).read(str(SAMPLES / "checkpoint" / "model"))
    status.expect_partial().assert_existing_objects_matched()
    check_trains_on(model)


def test_a_saved_model_with_a_live_table_serves():
    served = tf.saved_model.load(SAMPLES / "saved_model")
    close(served.serve(np.array([7, 8])), [[SAVED_ROW], [1]])
