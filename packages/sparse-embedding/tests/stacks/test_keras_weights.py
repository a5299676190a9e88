"""Every way in which Keras programs keep a model's weights and bring them back."""

import copy
import functools
import pickle

import keras
import numpy as np
import pytest
import tensorflow as tf
from _common import close, contents
from _tables import form_options, make_table, train
from _twins import DIM, IDS, LABELS, fit, model_on, models, same_outputs

import pentad.sparse_embedding as se

pytestmark = pytest.mark.filterwarnings("error:.*table", "ignore:Skipping variable loading")


def test_early_stopping_restores_the_best_rows_and_training_goes_on_alike():
    ours, stock = models()
    for model in ours, stock:
        # The worst loss counts as the best, so that the first epoch's weights come back.
        stop = keras.callbacks.EarlyStopping(
            "loss", mode="max", patience=2, restore_best_weights=True
        )
        assert len(fit(model, epochs=9, callbacks=[stop])["loss"]) == 3
    same_outputs(ours, stock)
    fit(ours), fit(stock)
    same_outputs(ours, stock)


@pytest.mark.parametrize(
    "keep",
    [
        lambda model: model.get_weights(),
        lambda model: copy.deepcopy(model.get_weights()),
        lambda model: [np.copy(array) for array in model.get_weights()],
        lambda model: pickle.loads(pickle.dumps(model.get_weights())),
        lambda model: [keras.ops.convert_to_numpy(weight) for weight in model.weights],
        lambda model: model.weights,
    ],
    ids=["list", "deepcopy", "np.copy", "pickle", "convert_to_numpy", "variables"],
)
@pytest.mark.parametrize("form", ["growing", "all-tiers"])
def test_set_weights_makes_another_model_the_same(keep, form, tmp_path):
    source = model_on(se.Embedding(DIM, seed=1))
    target = model_on(se.Embedding(DIM, seed=2, **form_options(form, tmp_path)))
    train(source.layers[1].table, [1, 2]), train(target.layers[1].table, [2, 3])
    target.set_weights(keep(source))
    same_outputs(target, source)
    assert list(contents(target.layers[1].table)) == [1, 2]


def test_weights_fit_a_table_with_another_optimizer_and_reach_its_next_increment(tmp_path):
    source, target, loaded = make_table(optimizer=se.Adam()), make_table(seed=2), make_table()
    train(source, [1])
    se.save(target, tmp_path)
    target.set_weights(source.get_weights())
    se.save(target, tmp_path, incremental=True), se.load(loaded, tmp_path)
    close(se.sparse_lookup(loaded, [1, 9]), se.sparse_lookup(source, [1, 9]))


@pytest.mark.parametrize("options", [{"dim": 3}, {"host_vocabulary_size": 1}])
def test_weights_that_do_not_fit_are_refused_before_a_row_goes(options):
    source, target = make_table(), make_table(**options)
    train(source, [1, 2]), train(target, [3])
    with pytest.raises(ValueError, match="its weights have"):
        target.set_weights(source.get_weights())
    assert list(contents(target)) == [3]


def test_arrays_without_rows_load_and_say_so(tmp_path):
    table = make_table()
    train(table, [1])
    [weights], before = table.get_weights(), contents(table)
    with pytest.warns(UserWarning, match="leave out the rows"):
        np.savez(tmp_path / "weights", weights)
    for array in np.zeros(2048, "float32"), (weights + weights) / 2, np.mean([weights], axis=0):
        with pytest.warns(UserWarning, match="stay as they are"):
            table.set_weights([array])
    assert contents(table) == before


def test_an_h5_file_holds_the_rows(tmp_path):
    ours, stock = models()
    fit(ours), fit(stock)
    ours.save(tmp_path / "model.h5")
    loaded = keras.models.load_model(
        tmp_path / "model.h5", {"mse": keras.losses.mean_squared_error}
    )
    same_outputs(loaded, stock)
    assert fit(loaded, epochs=2)["loss"][1] < stock.evaluate(IDS, LABELS, verbose=0)


def test_an_h5_file_holds_a_tables_schedule_and_optimizer_state(tmp_path):
    first = keras.initializers.RandomNormal()
    sparse = se.Adam(keras.optimizers.schedules.ExponentialDecay(0.1, 1, 0.5))
    model = model_on(se.Embedding(DIM, optimizer=sparse, embeddings_initializer=first))
    train(model.layers[1].table, [1])
    model.save(tmp_path / "model.h5")
    loaded = keras.models.load_model(tmp_path / "model.h5", compile=False)
    train(model.layers[1].table, [1]), train(loaded.layers[1].table, [1])
    same_outputs(loaded, model)


def test_a_checkpoint_of_the_variables_alone_holds_the_rows(tmp_path):
    table, other = make_table(), make_table()
    train(table, [1])
    path = tf.train.Checkpoint(variables=table.variables).save(tmp_path / "saved")
    tf.train.Checkpoint(variables=other.variables).restore(path).assert_consumed()
    assert contents(other) == contents(table)


@pytest.mark.parametrize("rate", [lambda: 0.25, functools.partial(float, 0.25)])
def test_a_function_as_learning_rate_is_saved_as_its_value_with_a_warning(rate, tmp_path):
    model = model_on(se.Embedding(DIM, optimizer=se.SGD(rate)))
    train(model.layers[1].table, [1])
    with pytest.warns(UserWarning, match="present value, 0.25"):
        model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    train(model.layers[1].table, [1]), train(loaded.layers[1].table, [1])
    same_outputs(loaded, model)


@pytest.mark.filterwarnings("ignore:The object being serialized")
def test_a_file_opens_whole_although_its_initializer_cannot_be_rebuilt(tmp_path):
    initializer = lambda shape, dtype: tf.ones(shape)  # noqa: E731
    model = model_on(se.Embedding(DIM, embeddings_initializer=initializer))
    model.save(tmp_path / "model.keras")
    with pytest.warns(UserWarning, match="cannot be rebuilt"):
        same_outputs(keras.models.load_model(tmp_path / "model.keras"), model)


def test_a_layers_thresholds_win_over_a_checkpoints(tmp_path):
    saved = se.Embedding(1, name="t", eviction_threshold=5, access_threshold=1)
    saved(np.array([1, 2, 3]), timestamp=np.array([10, 50, 100]), training=True)
    se.save(saved, tmp_path)
    for threshold, evicted in (None, 2), (60, 1), (-1, 0):
        layer = se.Embedding(1, name="t", eviction_threshold=threshold)
        se.load(layer, tmp_path)
        assert (layer.table.evict(), layer.table.stats()["access_threshold"]) == (evicted, 1)
