"""`CheckpointManager`, and folders at URLs."""

import uuid

import keras
import numpy as np
import pytest
import tensorflow as tf
from _common import close, contents
from _tables import make_table, train

import pentad.sparse_embedding as se
from pentad.sparse_embedding._summary import main

IDS = np.arange(24) % 17
LABELS = np.float32(IDS % 2)


@pytest.fixture(params=["local", "ram"])
def folder(request, tmp_path, monkeypatch):
    if request.param == "local":
        return str(tmp_path / "saved")
    rename = tf.io.gfile.rename

    def rename_a_file(source, target, overwrite=False):
        assert not tf.io.gfile.isdir(source)
        rename(source, target, overwrite)

    monkeypatch.setattr(tf.io.gfile, "rename", rename_a_file)
    return f"ram://{uuid.uuid4().hex}/saved"


def build(units=1):
    layers = [se.Embedding(4, name="items", optimizer=se.Adam(0.1)), keras.layers.Dropout(0.3)]
    layers += [keras.layers.BatchNormalization(), keras.layers.Dense(units)]
    model = keras.Sequential([keras.Input((), dtype="int64"), *layers])
    model.compile(se.Optimizer(keras.optimizers.Adam(0.1)), "mse", run_eagerly=True)
    return model


def fit(model, **options):
    model.fit(IDS, LABELS, 12, verbose=0, shuffle=False, **options)


def counter():
    """A table and a variable that count steps together."""
    return make_table(1, emb_initializer="zeros"), tf.Variable(0.0)


def advance(table, variable):
    train(table, [int(variable) % 3])
    variable.assign_add(1)


def files_in(folder):
    return sorted(tf.io.gfile.listdir(folder))


def test_fit_resumes_exactly_from_its_callbacks_checkpoint(folder):
    model, resumed = build(), build()
    fit(model, epochs=2, callbacks=[se.CheckpointCallback(se.CheckpointManager(model, folder))])
    fit(model, epochs=3, initial_epoch=2)
    manager = se.CheckpointManager(resumed, folder)
    callback = se.CheckpointCallback(manager, every=2)
    fit(resumed, epochs=3, initial_epoch=manager.restore(), callbacks=[callback])
    assert manager.checkpoints == [1, 2, 6]
    np.testing.assert_array_equal(resumed(np.arange(20)), model(np.arange(20)))
    assert main([folder, "--verify"]) == 0


def test_the_last_few_stay_as_increments_and_each_restores(folder):
    table, variable = state = counter()
    manager = se.CheckpointManager(state, folder, max_to_keep=2)
    assert manager.restore() is None
    for _ in range(20):
        advance(*state), manager.save()
    sizes = [tf.io.gfile.stat(f"{folder}/{name}").length for name in files_in(folder)]
    assert sum(size > 4096 * 4 for size in sizes) == 1  # The one full save.
    assert manager.checkpoints == [19, 20] and sum(".dense" in f for f in files_in(folder)) == 2
    for number in 20, 19:
        assert manager.restore(number) == variable == -tf.reduce_sum(table.items()[1]) == number
    with pytest.raises(ValueError, match=r"number=18 .*\[19, 20\]"):
        manager.restore(18)
    advance(*state), advance(*state)
    assert manager.save(19) == 19 and manager.checkpoints == [20, 19]
    se.load(copy := make_table(1), folder)
    assert contents(copy) == contents(table) == {0: [-7], 1: [-7], 2: [-7]}


def test_a_chain_ends_once_its_increments_outgrow_a_full_save(tmp_path):
    table = make_table(1)
    manager = se.CheckpointManager(table, tmp_path, max_to_keep=1)
    for _ in range(9):
        train(table, tf.range(5000)), manager.save()
        assert len(list(tmp_path.glob("*.rows"))) <= 3


def test_checkpoints_that_were_never_restored_are_set_aside(folder):
    for steps in 1, 2, 3:
        manager = se.CheckpointManager(state := counter(), folder)
        state[1].assign(steps)
        if steps == 1:
            manager.save()
            continue
        with pytest.warns(UserWarning, match="neither wrote nor loaded"):
            manager.save()
    with pytest.warns(UserWarning, match="a manager's"):
        se.save(state[0], folder)
    with pytest.raises(ValueError, match="tables alone"):
        manager.restore()
    for name, steps in ("replaced-1", 1), ("replaced-2", 2), ("replaced", 3):
        assert se.CheckpointManager(state, f"{folder}/{name}").restore() == 1 and state[1] == steps


def test_damage_or_another_model_is_refused_before_anything_changes(tmp_path):
    fit(model := build())
    se.CheckpointManager(model, tmp_path).save()
    with pytest.raises(ValueError, match=r"'kernel' is .*\[4, 2\]"):
        se.CheckpointManager(other := build(2), tmp_path).restore()
    assert other.layers[0].table.size() == 0
    serving = keras.models.clone_model(model)
    se.CheckpointManager(serving, tmp_path).restore()
    close(serving(IDS), model(IDS))
    [dense] = tmp_path.glob("*.dense")
    dense.write_bytes(dense.read_bytes()[:-1] + b"\1")
    with pytest.raises(tf.errors.DataLossError, match="damaged"):
        se.CheckpointManager(other := build(), tmp_path).restore()
    assert other.layers[0].table.size() == 0 and main([str(tmp_path), "--verify"]) == 1
    (tmp_path / "manifest.json").unlink()
    with pytest.raises(FileNotFoundError, match="manifest"):
        se.CheckpointManager(other, tmp_path).restore()


def test_a_modules_keras_layers_and_its_optimizer_are_held(tmp_path):
    def module():
        holder = tf.Module()
        holder.table, holder.head = make_table(), keras.layers.Dense(1, dtype="bfloat16")
        holder.head.build((None, 2))
        return holder, se.Optimizer(keras.optimizers.Adam())

    (one, optimizer), (other, fresh) = module(), module()
    optimizer.learning_rate = 0.25
    se.CheckpointManager(one, tmp_path, optimizer=optimizer).save()
    se.CheckpointManager(other, tmp_path, optimizer=fresh).restore()
    np.testing.assert_array_equal(other.head.kernel.numpy(), one.head.kernel.numpy())
    assert float(fresh.learning_rate) == 0.25


def test_tables_save_load_and_stream_at_a_url():
    table, folder = make_table(64), f"ram://{uuid.uuid4().hex}"
    train(table, tf.range(9000))
    for key in range(18):
        table.remove([key]), se.save(table, folder, incremental=True)
    se.load(copy := make_table(64), folder)
    np.testing.assert_array_equal(copy.items()[1], table.items()[1])
    assert sum(len(batch.ids) for batch in se.scan(folder)) == 9000 - 18
    tf.io.gfile.remove(f"{folder}/{files_in(folder)[0]}")
    with pytest.raises(tf.errors.DataLossError, match="is missing"):
        se.load(copy, folder)


def test_a_rename_that_is_cut_in_two_loses_nothing(monkeypatch):
    table, folder = make_table(), f"ram://{uuid.uuid4().hex}"
    se.save(table, folder), train(table, [1])

    def delete_and_die(source, target, overwrite=False):
        if "manifest.json" in files_in(folder):
            tf.io.gfile.remove(target)
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(tf.io.gfile, "rename", delete_and_die)
        se.save(table, folder)
    se.load(copy := make_table(), folder)
    assert contents(copy) == contents(table)
    se.save(copy, folder, incremental=True)
    assert len(files_in(folder)) == 3 and files_in(folder)[-1] == "manifest.json"


def test_a_load_without_locks_starts_again_when_a_save_lands(monkeypatch):
    table, folder, opened = make_table(), f"ram://{uuid.uuid4().hex}", tf.io.gfile.GFile
    se.save(table, folder)

    def save_first(path, mode):
        if path.endswith(".rows") and mode == "rb" and table.size() == 0:
            train(table, [1]), se.save(table, folder)
        return opened(path, mode)

    monkeypatch.setattr(tf.io.gfile, "GFile", save_first)
    se.load(copy := make_table(), folder)
    assert list(contents(copy)) == [1]
