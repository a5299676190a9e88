import keras
import numpy as np
import pytest
import tensorflow as tf
from _common import close, contents
from _tables import form_options, make_table, peek

import pentad.sparse_embedding as se

IDS = np.random.default_rng(0).integers(0, 20, (64, 3))
LABELS = (IDS.sum(axis=1, keepdims=True) % 2).astype("float32")


def compiled(embedding, optimizer=None, **options):
    head = keras.layers.Dense(1, kernel_initializer=keras.initializers.GlorotUniform(seed=0))
    layers = [keras.Input((3,), dtype="int64"), embedding, keras.layers.Flatten(), head]
    model = keras.Sequential(layers)
    model.compile(optimizer or se.Optimizer(keras.optimizers.SGD(0.1)), "mse", **options)
    return model


def fit(model, **options):
    return model.fit(IDS, LABELS, batch_size=16, shuffle=False, verbose=0, **options)


@pytest.mark.parametrize(
    ("form", "options"),
    [
        ("growing", {}),
        ("growing", {"steps_per_execution": 2}),
        ("disk", {"run_eagerly": True}),
        ("all-tiers", {}),
    ],
)
def test_fit_matches_the_keras_embedding_layer(form, options, tmp_path):
    layer = se.Embedding(4, optimizer=se.SGD(0.1), **form_options(form, tmp_path))
    stock = keras.layers.Embedding(20, 4, weights=[peek(layer.table, range(20))])
    ours, theirs = compiled(layer, **options), compiled(stock, keras.optimizers.SGD(0.1))
    close(fit(ours, epochs=2).history["loss"], fit(theirs, epochs=2).history["loss"])
    close(peek(layer.table, range(20)), stock.get_weights()[0])
    ours.predict(IDS + 100, verbose=0)
    assert layer.table.size() == 20


def test_fit_without_the_wrapper_is_refused():
    with pytest.raises(ValueError, match="Wrap it"):
        fit(compiled(se.Embedding(4), "adam"))


def test_float_inputs_are_refused_with_the_remedy():
    with pytest.raises(TypeError, match="dtype='int64'"):
        keras.Sequential([keras.Input((3,)), se.Embedding(4)])


class Pair(keras.Model):
    """Its call() has no `training`, and it uses one table directly."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.layer = se.Embedding(2, name="layer", combiner="sum")
        self.table = make_table(name="direct", optimizer=se.SGD(0.1))

    def call(self, ids):
        rows = self.layer(ids) + se.sparse_lookup(self.table, ids[:, 0])
        return tf.reduce_sum(rows, axis=1, keepdims=True)


def test_a_subclassed_model_trains_and_restores_its_tables(tmp_path):
    model = Pair()
    model.compile(se.Optimizer(), "mse")
    losses = fit(model, epochs=3).history["loss"]
    assert losses[-1] < losses[0]
    assert model.layer.table.stats()["step"] == model.table.stats()["step"] == 12
    assert model.layer.table.size() == 20
    path = tf.train.Checkpoint(model=model).save(tmp_path / "tf")
    se.save(model, tmp_path / "ours")
    first, second = Pair(), Pair()
    tf.train.Checkpoint(model=first).restore(path).expect_partial()
    se.load(second, tmp_path / "ours")
    for fresh in first, second:
        np.testing.assert_array_equal(fresh(IDS), model(IDS))


def test_a_frozen_layer_does_not_change():
    layer = se.Embedding(4, trainable=False)
    fit(compiled(layer))
    assert layer.table.size() == 0
    layer.trainable = True
    fit(compiled(layer))
    assert layer.table.size() == 20


def test_strings_get_a_row_each_in_any_structure():
    layer = se.Embedding(3, padding_keys=["", 7])
    rows = layer(tf.constant(["a", "é", "a", ""]), training=True).numpy()
    assert layer.table.size() == 3
    assert rows[0].tolist() == rows[2].tolist() != rows[1].tolist()
    ragged = tf.ragged.constant([["é"], ["a", ""]])
    close(layer(ragged).flat_values, rows[[1, 0, 3]])
    close(layer(ragged.to_sparse())[1], rows[[0, 3]])
    assert layer(tf.zeros([0], tf.string)).shape == (0, 3)


def test_ragged_bags_with_weights_and_timestamps_train_under_fit():
    ids, weights = (keras.Input((None,), dtype=t, ragged=True) for t in ("string", "float32"))
    times = keras.Input((1,), dtype="int64")
    layer = se.Embedding(2, combiner="mean", eviction_threshold=5)
    model = keras.Model([ids, weights, times], layer(ids, weights=weights, timestamp=times))
    model.compile(se.Optimizer(), "mse")
    bags = tf.ragged.constant([["old"], ["new", "newer"]])
    inputs = (bags, tf.ragged.constant([[1.0], [1.0, 2.0]]), [[10], [20]])
    callback = se.EvictionCallback()
    data = tf.data.Dataset.from_tensors((inputs, tf.ones([2, 2])))
    model.fit(data, callbacks=[callback], verbose=0, shuffle=False)
    assert (callback.evicted, layer.table.size(), layer.table.stats()["clock"]) == (1, 2, 20)


def test_the_callback_evicts_every_so_many_batches():
    layer, callback = se.Embedding(2, eviction_threshold=2), se.EvictionCallback(every=3)
    ids = np.arange(21).reshape(7, 3)
    compiled(layer).fit(
        ids, np.ones((7, 1)), batch_size=1, shuffle=False, verbose=0, callbacks=[callback]
    )
    assert (callback.evicted, list(contents(layer.table))) == (15, list(range(15, 21)))


def test_mixed_precision_keeps_float32_rows_and_scales_the_loss():
    layer = se.Embedding(4, dtype="mixed_float16", optimizer=se.SGD(0.1), seed=1)
    exact = se.Embedding(4, optimizer=se.SGD(0.1), seed=1)
    scaled = keras.optimizers.LossScaleOptimizer(se.Optimizer(keras.optimizers.SGD(0.1)), 128.0)
    fit(compiled(layer, scaled)), fit(compiled(exact))
    assert layer(IDS).dtype == tf.float16
    close(peek(layer.table, range(20)), peek(exact.table, range(20)), 1e-3)


@pytest.mark.parametrize(
    ("kind", "form"),
    [
        *[("keras", "growing"), ("checkpoint", "all-tiers")],
        pytest.param("weights.h5", "growing", marks=pytest.mark.deep),
        pytest.param("keras", "all-tiers", marks=pytest.mark.deep),
        pytest.param("weights.h5", "all-tiers", marks=pytest.mark.deep),
        pytest.param("checkpoint", "growing", marks=pytest.mark.deep),
    ],
)
def test_training_resumes_exactly_from_keras_and_tensorflow_files(kind, form, tmp_path):
    def build():
        sparse = se.Adam(keras.optimizers.schedules.ExponentialDecay(0.1, 2, 0.5))
        options = {"access_threshold": 12, "padding_keys": 3, "serving_default_value": [1, 2]}
        layer = se.Embedding(2, optimizer=sparse, **options, **form_options(form, tmp_path))
        return compiled(layer, se.Optimizer(keras.optimizers.Adam(0.1)))

    model, path = build(), str(tmp_path / f"model.{kind}")
    fit(model)
    if kind == "keras":
        model.save(path)
        resumed = keras.models.load_model(path)
    elif kind == "weights.h5":
        model.save_weights(path)
        resumed = build()
        resumed.optimizer.build(resumed.trainable_variables)
        resumed.load_weights(path)
    else:
        tf.train.Checkpoint(model=model).write(path)
        resumed = build()
        tf.train.Checkpoint(model=resumed).read(path).expect_partial()
    fit(model), fit(resumed)
    assert contents(resumed.layers[0].table) == contents(model.layers[0].table)
    np.testing.assert_array_equal(resumed(IDS + 5), model(IDS + 5))


def test_the_learning_rate_is_the_dense_optimizers():
    optimizer = se.Optimizer("sgd")
    optimizer.learning_rate = 0.5
    assert float(optimizer.dense.learning_rate) == float(optimizer.learning_rate) == 0.5
    with pytest.raises(ValueError, match="schedule"):
        se.Optimizer().learning_rate = 0.5


@pytest.mark.parametrize(
    ("form", "settings"),
    [
        *[("growing", {"global_clipnorm": 0.3}), ("all-tiers", {})],
        pytest.param("growing", {}, marks=pytest.mark.deep),
        pytest.param("all-tiers", {"global_clipnorm": 0.3}, marks=pytest.mark.deep),
    ],
    ids=str,
)
def test_fit_on_mirrored_replicas_matches_one_replica(form, settings, device, tmp_path):
    def run():
        tiers = form_options(form, tmp_path, "GPU:0" if device == "cuda" else "CPU:1")
        layer = se.Embedding(4, seed=1, access_threshold=3, **tiers)
        model = compiled(layer, se.Optimizer(keras.optimizers.SGD(0.1, **settings)))
        return model, layer.table

    with tf.distribute.MirroredStrategy(
        ["CPU:1", "GPU:0" if device == "cuda" else "CPU:2"]
    ).scope():
        mirrored = run()
    alone = run()
    fit(mirrored[0]), fit(alone[0])
    close(peek(mirrored[1], range(20)), peek(alone[1], range(20)))
    close(mirrored[0].predict(IDS, verbose=0), alone[0](IDS))


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize(
    ("operation", "moved"), [("sum_gradients", 2), ("sum_gradients_and_div_by_ranksize", 1)]
)
def test_mirrored_replicas_make_one_update_in_a_custom_loop(operation, moved, traced):
    strategy = tf.distribute.MirroredStrategy(["CPU:1", "CPU:2"])
    with strategy.scope():
        table = make_table(1, emb_initializer="zeros", all2all_gradients_op=operation)
        optimizer = se.Optimizer()

    def train_step():
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(se.sparse_lookup(table, tf.range(replica + 1)))
        optimizer.apply(tape.gradient(loss, table.trainable_variables), table.trainable_variables)

    run = (
        tf.function(lambda: strategy.run(train_step))
        if traced
        else lambda: strategy.run(train_step)
    )
    run()
    assert contents(table) == {0: [-moved], 1: [-moved / 2]}
    assert table.stats()["step"] == 1
