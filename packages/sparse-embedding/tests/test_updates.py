"""An updatable export follows its trainer, and a quantized one stays near it."""

import threading

import keras
import numpy as np
import pytest
import tensorflow as tf
from _common import INT64_MAX, INT64_MIN, close
from _tables import form_options, make_table, operators, peek, train

import pentad.sparse_embedding as se

IDS = np.array([INT64_MIN + 1, INT64_MAX, *range(-3, 30)])
SPEC = [tf.TensorSpec([None], tf.int64, "ids")]


def build(seed=1, **options):
    items = se.Embedding(3, name="items", seed=seed, eviction_threshold=2, **options)
    layers = [keras.Input((), dtype="int64"), items, keras.layers.Dense(2)]
    model = keras.Sequential(layers)
    model.compile(se.Optimizer("adam"), "mse", run_eagerly=True)
    return model, items.table


def learn(model, ids):
    model.train_on_batch(np.array(ids), np.ones((len(ids), 2)))


def export(table, folder, **options):
    def rows_of(ids):
        return se.sparse_lookup(table, ids, is_train=False)

    return se.export(rows_of, folder, input_signature=SPEC, **options), tf.saved_model.load(folder)


def test_a_server_follows_training_eviction_loading_and_a_restart(tmp_path):
    model, table = build(**form_options("all-tiers", tmp_path / "ssd"))
    learn(model, [INT64_MIN + 1, 0, 1, 2, 3])
    feed = se.export(model, tmp_path / "export", updatable=True)
    served = tf.saved_model.load(tmp_path / "export")
    assert not [name for name in operators(tmp_path / "export") if name.startswith("Pentad")]

    def send(update):
        served.signatures["update"](**update)
        close(served.serve(IDS), model(IDS))
        return update

    learn(model, [1, 7, INT64_MAX])
    assert send(feed.next())["table_0_ids"].numpy().tolist() == [1, 7, INT64_MAX]
    se.save(model, tmp_path / "tables")
    learn(model, [1, 8]), table.evict()
    assert send(feed.next())["table_0_removed"].shape == [6]
    learn(model, [0, 7]), table.assign([20], [[1, 2, 3]])
    send(feed.next())
    assert send(feed.next())["table_0_ids"].shape == [0]
    se.load(model, tmp_path / "tables")
    assert send(feed.next())["full"]

    model, table = build(seed=2)
    learn(model, [3, 21])
    feed = se.export(model, tmp_path / "second", updatable=True)
    with pytest.raises(tf.errors.InvalidArgumentError, match="another export"):
        served.update(feed.next())
    send(feed.next(full=True))
    learn(model, [2])
    assert send(feed.next())["number"] == served.status()["number"] == 3


def test_a_gap_a_repeat_or_a_broken_update_is_refused_and_changes_nothing(tmp_path):
    table, updates = make_table(1, emb_initializer="zeros"), []
    feed, served = export(table, tmp_path, updatable=True)
    for full in False, False, True:
        train(table, [5])
        updates.append(feed.next(full=full))
    first, second, whole = updates
    broken = second | {"table_0_ids": tf.constant([5, 6], tf.int64)}
    for wrong, right in (second, first), (first, None), (broken, whole), (whole, None):
        before = served.serve([5]).numpy()
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"refused|do not match"):
            served.update(wrong)
        assert served.serve([5]) == before
        if right:
            served.update(right)
    assert served.serve([5]) == -3


def test_feeds_and_incremental_saves_leave_each_other_alone(tmp_path):
    table = make_table()
    one, other = (export(table, tmp_path / name, updatable=True)[0] for name in "ab")
    se.save(table, tmp_path / "saved")
    train(table, [1]), one.next(), train(table, [2])
    se.save(table, tmp_path / "saved", incremental=True)
    peek(table, [3]), se.sparse_lookup(table, [1])
    assert [feed.next()["table_0_ids"].numpy().tolist() for feed in (one, other)] == [[2], [1, 2]]
    se.load(copy := make_table(), tmp_path / "saved")
    assert copy.size() == 2


def test_no_request_sees_part_of_an_update(tmp_path):
    """Every update moves all rows and the dense weight alike."""
    table, bias, ids = make_table(8), tf.Variable(0.0), np.arange(4000)
    table.assign(ids[::2], np.zeros((2000, 8)))
    feed = se.export(
        lambda ids: se.sparse_lookup(table, ids, serving_default_value=0.0) - bias,
        tmp_path,
        input_signature=SPEC,
        updatable=True,
    )
    served, updates = tf.saved_model.load(tmp_path), []
    for value in range(1, 60):
        table.assign(ids, np.full((4000, 8), value)), bias.assign(value)
        updates.append(feed.next(full=value % 9 == 0))
    writer = threading.Thread(target=lambda: list(map(served.update, updates)))
    writer.start()
    while writer.is_alive():
        assert not served.serve(ids).numpy().any()
    assert served.status()["number"] == 59


def test_a_model_server_updates_through_a_session(tmp_path):
    table = make_table()
    train(table, [1, 2])
    feed, _ = export(table, tmp_path, updatable=True)
    train(table, [2, 3]), table.remove([1])
    update = {name: value.numpy() for name, value in feed.next().items()}
    expected = peek(table, IDS)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        signatures = tf.compat.v1.saved_model.load(session, ["serve"], str(tmp_path)).signature_def

        def call(name, inputs):
            feeds = {signatures[name].inputs[key].name: value for key, value in inputs.items()}
            return session.run([out.name for out in signatures[name].outputs.values()], feeds)

        assert call("update", update) == [1]
        np.testing.assert_array_equal(call("serving_default", {"ids": IDS})[0], expected)


def test_served_tables_stay_on_the_cpu_and_no_request_reads_one_whole(tmp_path):
    table = make_table()
    train(table, range(1000))
    export(table, tmp_path)
    with tf.device("CPU:1"):
        graph = tf.saved_model.load(tmp_path).serve.concrete_functions[0]
    assert {handle.device[-5:] for handle in graph.captured_inputs} == {"CPU:0"}
    reads = [op for op in graph.graph.get_operations() if op.type == "ReadVariableOp"]
    assert len(reads) == 1  # The seed.


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def test_int8_rows_take_under_35_percent_and_are_within_half_a_step(tmp_path):
    table, ids = make_table(64), np.arange(20_000) * 2**40
    rows = np.random.default_rng(0).normal(size=(20_000, 64)) * np.logspace(-6, 3, 20_000)[:, None]
    table.assign(ids, rows * (ids != 0)[:, None])
    export(table, tmp_path / "float")
    _, served = export(table, tmp_path / "int8", quantize="int8")
    assert size_of(tmp_path / "int8") <= 0.35 * size_of(tmp_path / "float")
    errors = np.abs(served.serve(ids) - peek(table, ids)).max(axis=1)
    assert (errors <= np.abs(rows).max(axis=1) / 253).all()
    close(served.serve(IDS[1:3]), peek(table, IDS[1:3]), 1e-3)


@pytest.mark.parametrize(
    ("dtype", "quantize", "tolerance"), [("bfloat16", None, 0), ("float16", "int8", 5e-3)]
)
def test_updates_come_in_the_exports_own_type(dtype, quantize, tolerance, tmp_path):
    table = make_table(5, value_dtype=dtype)
    train(table, [1, 2])
    feed, served = export(table, tmp_path, updatable=True, quantize=quantize)
    train(table, [3]), table.assign([1], np.ones((1, 5)))
    served.update(update := feed.next())
    assert update["table_0_rows"].shape == [2, 3]
    close(served.serve(IDS), peek(table, IDS), tolerance)


@pytest.mark.parametrize("options", [{"quantize": "int4"}, {"updatable": "yes"}])
def test_a_bad_option_is_refused_by_name(options, tmp_path):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        export(make_table(), tmp_path, **options)
