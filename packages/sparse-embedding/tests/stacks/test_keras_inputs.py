"""Ids, masks and shapes as they reach a table inside a Keras model."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from _common import close
from _tables import make_table, peek
from _twins import DIM, IDS, LABELS, fit, layers, model_on, same_outputs

import pentad.sparse_embedding as se

pytestmark = pytest.mark.filterwarnings("error:.*table")


def fit_ids(ids, dtype="int64"):
    layer = se.Embedding(1)
    model = keras.Sequential([keras.Input((), dtype=dtype), layer])
    model.compile(se.Optimizer(), "mse")
    fit(model, ids, np.ones(len(ids)))
    return int(layer.table.size())


@pytest.mark.parametrize("first", [2**33, 2**24, -(2**40)])
def test_float_ids_that_keras_rounded_together_get_a_warning(first):
    with pytest.warns(UserWarning, match="fit a float32"):
        fit_ids(np.array([first, first + 1], "float64"))


def test_small_float_ids_and_large_integer_ids_get_none():
    assert fit_ids(np.array([1.0, 2**24 - 1])) == fit_ids(np.array([2**33, 2**33 + 1])) == 2


def test_an_int32_input_gets_a_warning_and_keeps_working():
    with pytest.warns(UserWarning, match="dtype='int64'"):
        assert fit_ids(np.array([1, 2]), "int32") == 2


def test_mask_zero_trains_and_reloads_as_the_stock_layers_does(tmp_path):
    ids = (IDS + 1) * (np.arange(3) <= np.arange(len(IDS))[:, None] % 3)
    ours, stock = (model_on(e, keras.layers.GlobalAveragePooling1D) for e in layers(mask_zero=True))
    close(fit(ours, ids)["loss"], fit(stock, ids)["loss"])
    ours.save(tmp_path / "model.keras")
    close(keras.models.load_model(tmp_path / "model.keras")(ids), stock(ids))
    se.export(ours, tmp_path / "export")
    served = tf.saved_model.load(tmp_path / "export")
    close(served.serve(ids), stock(ids))


def test_a_combiner_with_mask_zero_is_the_stock_layer_with_masked_pooling():
    _, stock = layers(mask_zero=True)
    ours = se.Embedding(DIM, seed=1, combiner="mean", mask_zero=True)
    same_outputs(ours, lambda ids: keras.layers.GlobalAveragePooling1D()(stock(ids)))
    assert ours.compute_mask(np.array([[[0, 0], [0, 4]]])).numpy().tolist() == [[False, True]]


def test_mask_padding_masks_the_padding_keys_in_any_structure():
    layer = se.Embedding(1, padding_keys=[-1, "<pad>"], mask_padding=True)
    assert layer(np.array([[0, -1]]))._keras_mask.numpy().tolist() == [[True, False]]
    words = tf.ragged.constant([["a", "<pad>"], [""]])
    assert layer.compute_mask(words).to_list() == [[True, False], [True]]
    assert layer.compute_mask(words.to_sparse()).numpy().tolist() == [[True, False]] * 2
    assert se.Embedding(1, padding_keys=-1).compute_mask(np.array([-1])) is None
    with pytest.raises(ValueError, match="needs padding_keys"):
        se.Embedding(1, mask_padding=True)


def test_a_combiner_on_one_id_an_example_keeps_the_examples_apart():
    layer, ids = se.Embedding(2, combiner="sum"), keras.Input((), dtype="int64")
    assert layer(ids).shape == (None, 2)
    rows = layer(np.array([1, 2]), weights=np.array([2.0, 3.0]))
    close(rows, peek(layer.table, [1, 2]) * [[2], [3]])


class Many(keras.Model):
    def __init__(self, **options):
        super().__init__()
        self.tables, self.options = [make_table(1, name=name) for name in "ab"], options

    def call(self, ids):
        found = se.lookup_many([(self.tables[0], ids)], combiner="sum", **self.options)
        return found[0] + se.sparse_lookup(self.tables[1], ids, combiner="sum", **self.options)

    def sizes(self):
        return [int(table.size()) for table in self.tables]


class ManyWithTraining(Many):
    def call(self, ids, training=None):
        return super().call(ids)


@pytest.mark.parametrize("kind", [Many, ManyWithTraining])
def test_lookups_in_a_model_add_rows_only_in_training(kind):
    model = kind()
    model.compile(se.Optimizer(), "mse")
    model.predict(IDS + 100, verbose=0), model(IDS + 200)
    tf.function(lambda: model(IDS + 300, training=False))()
    assert model.sizes() == [0, 0]
    fit(model, validation_data=(IDS + 100, LABELS))
    assert model.sizes() == [20, 20]


def test_is_train_is_honoured_in_a_model_when_it_is_given():
    model = Many(is_train=True)
    model(IDS)
    assert model.sizes() == [20, 20]


def test_a_lookup_in_its_own_function_keeps_training_and_says_that_it_cannot_follow():
    model = Many()
    model.call = tf.function(model.call, input_signature=[tf.TensorSpec([None, 3], tf.int64)])
    model.built = True
    with pytest.warns(UserWarning, match="is_train=training"):
        model.predict(IDS, verbose=0)
    assert model.sizes() == [20, 20]


@pytest.mark.filterwarnings("error:.*table")
def test_an_int64_id_that_is_a_power_of_two_is_not_taken_for_a_rounded_one():
    model = keras.Sequential([keras.Input((), dtype="int64"), layer := se.Embedding(1)])
    model(np.array([318, 2**62, -7]), training=True)
    assert layer.table.size() == 3
