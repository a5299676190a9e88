import gc

import keras
import numpy as np
import pytest
import tensorflow as tf
from _common import INT64_MAX, INT64_MIN, close, contents
from _tables import make_table, peek, train

import pentad.sparse_embedding as se


@pytest.mark.parametrize(
    ("argument", "value", "error"),
    [
        ("key_dtype", tf.float32, ValueError),
        ("key_dtype", "nonsense", TypeError),
        ("key_dtype", 3, TypeError),
        ("dim", 0, ValueError),
        ("dim", 8193, ValueError),
        ("dim", 2.0, TypeError),
        ("dim", True, TypeError),
        ("dim", tf.TensorShape([2, 2]), ValueError),
        ("dim", tf.TensorShape([None]), ValueError),
        ("name", "", ValueError),
        ("name", "a" * 101, ValueError),
        ("name", "a b", ValueError),
        ("name", "a\n", ValueError),
        ("name", None, TypeError),
        ("emb_initializer", None, TypeError),
        ("emb_initializer", "nonsense", ValueError),
        ("emb_initializer", lambda shape, dtype: tf.zeros([3]), ValueError),
        ("emb_initializer", keras.initializers.Constant(np.nan), ValueError),
        ("emb_initializer", keras.initializers.Constant(np.eye(4096, 2)), ValueError),
        ("emb_initializer", tf.constant_initializer(list(range(8192))), ValueError),
        ("device_vocabulary_size", 0, ValueError),
        ("host_vocabulary_size", 10**9 + 1, ValueError),
        ("ssd_vocabulary_size", 5, ValueError),
        ("ssd_data_path", "somewhere", ValueError),
        ("ssd_data_path", 5, TypeError),
        ("is_save", 1, TypeError),
        ("is_dp", "yes", TypeError),
        ("init_param", 10.5, ValueError),
        ("init_param", float("nan"), ValueError),
        ("all2all_gradients_op", "mean", ValueError),
        ("enable_merge", None, TypeError),
        ("padding_keys", [1.5], TypeError),
        ("padding_keys", 2**63, ValueError),
        ("padding_keys_mask", True, ValueError),
        ("padding_keys_len", 0, ValueError),
        ("padding_keys_len", 3, ValueError),
        ("value_dtype", tf.float64, ValueError),
        ("shard_num", 8193, ValueError),
        ("fusion_optimizer_var", 0, TypeError),
        ("hashtable_threshold", -1, ValueError),
        ("optimizer", "adam", TypeError),
        ("seed", 1.5, TypeError),
        ("device", "CPU:1", ValueError),
        ("device", "TPU:7", ValueError),
        ("strategy", "mirrored", TypeError),
    ],
)
def test_a_bad_argument_is_refused_by_name(argument, value, error):
    good = {"key_dtype": tf.int64, "dim": 2, "name": "t", "emb_initializer": "zeros"}
    with pytest.raises(error, match=argument):
        se.create_table(**{**good, argument: value})


def test_nothing_is_made_before_all_arguments_are_checked(tmp_path):
    with pytest.raises(ValueError, match="init_param"):
        make_table(form="disk", folder=tmp_path / "ssd", init_param=99)
    assert not list(tmp_path.iterdir())


def test_a_file_is_refused_as_the_disk_tiers_folder(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ValueError, match="ssd_data_path"):
        make_table(form="disk", folder=tmp_path / "file" / "ssd")


def test_merging_needs_a_growing_table():
    with pytest.raises(RuntimeError, match="enable_merge"):
        make_table(enable_merge=True, host_vocabulary_size=10)


@pytest.mark.parametrize(
    ("kind", "argument", "value", "error"),
    [
        (se.SGD, "learning_rate", -1, ValueError),
        (se.SGD, "learning_rate", "fast", TypeError),
        (se.Adagrad, "epsilon", float("inf"), ValueError),
        (se.Adam, "beta_1", 1, ValueError),
        (se.Ftrl, "learning_rate", 0, ValueError),
        (se.Ftrl, "learning_rate_power", 0.5, ValueError),
    ],
)
def test_a_bad_optimizer_is_refused_by_name(kind, argument, value, error):
    with pytest.raises(error, match=f"^{argument}="):
        kind(**{"learning_rate": 0.1, argument: value})


@pytest.mark.parametrize("variable", [tf.Variable, keras.Variable])
def test_a_variable_learning_rate_is_a_scalar_and_is_saved_as_its_value(variable):
    assert se.SGD(variable(0.5)).get_config() == {"learning_rate": 0.5}
    with pytest.raises(ValueError, match="learning_rate has shape"):
        se.SGD(variable([0.5]))


@pytest.mark.parametrize("name", [".", "..", "-", "_a.B-9", "../a", "/a//", "x" * 100])
def test_any_legal_name_works_and_is_kept(name, tmp_path):
    table = make_table(name=name)
    train(table, [1])
    se.save(table, tmp_path / "saved")
    assert table.table_name == name
    assert [path.name for path in tmp_path.iterdir()] == ["saved"]


def test_tables_of_one_name_are_separate():
    first, second = make_table(), make_table()
    se.sparse_lookup(first, [1, 2])
    assert (int(first.size()), int(second.size())) == (2, 0)


@pytest.mark.parametrize("dim", [1, 17, tf.TensorShape([67]), 8192])
def test_any_dim_trains(dim):
    table = make_table(dim, emb_initializer="ones", optimizer=se.SGD(0.25))
    train(table, [4, 4])
    close(peek(table, 4), np.full(tf.TensorShape(dim), 0.5))


def test_no_id_is_reserved(make):
    ids = [INT64_MIN, -1, 0, INT64_MAX]
    table = make(1)
    table.assign(ids, [[1], [2], [3], [4]])
    train(table, ids)
    assert contents(table) == {INT64_MIN: [0], -1: [1], 0: [2], INT64_MAX: [3]}


def test_an_int32_table_gives_int32_keys_and_refuses_wider_ids():
    table = make_table(key_dtype=tf.int32)
    se.sparse_lookup(table, np.array([-(2**31), 2**31 - 1]))
    with pytest.raises(tf.errors.InvalidArgumentError, match="outside int32"):
        se.sparse_lookup(table, [2**31])
    keys, _ = table.items()
    assert keys.dtype == tf.int32
    assert keys.numpy().tolist() == [-(2**31), 2**31 - 1]


INITIALIZERS = [
    lambda: keras.initializers.RandomNormal(0.0, 2.0),
    lambda: tf.random_normal_initializer(0.0, 2.0),
    lambda: tf.compat.v1.random_normal_initializer(0.0, 2.0),
    lambda: lambda shape, dtype: tf.random.normal(shape, 0.0, 2.0),
]


@pytest.mark.parametrize("initializer", INITIALIZERS)
def test_initial_rows_depend_on_the_id_and_the_seed_alone(initializer):
    one, same, other = (make_table(8, emb_initializer=initializer(), seed=s) for s in (1, 1, 2))
    ids = np.arange(3000)
    rows = se.sparse_lookup(one, ids).numpy()
    for batch in ids[:1500:-1], ids[:1501]:
        np.testing.assert_array_equal(se.sparse_lookup(same, batch), rows[batch])
    assert not np.array_equal(peek(other, ids), rows)
    assert len(np.unique(rows, axis=0)) == len(ids)
    assert abs(rows.mean()) < 0.1
    assert abs(rows.std() - 2) < 0.1
    assert np.abs(np.corrcoef(rows.T) - np.eye(8)).max() < 0.1


def test_the_tables_seed_replaces_the_initializers():
    def rows(own, seed):
        initializer = keras.initializers.RandomNormal(seed=own)
        return peek(make_table(emb_initializer=initializer, seed=seed), [1]).tolist()

    assert rows(5, seed=1) == rows(6, seed=1)
    assert rows(5, seed=None) == rows(5, seed=None) != rows(6, seed=None)
    assert rows(None, seed=None) != rows(None, seed=None)


def test_init_param_scales_the_initializer():
    table = make_table(emb_initializer=keras.initializers.Constant([1, 2]), init_param=-3)
    assert peek(table, 9).tolist() == [-3, -6]


def test_a_function_on_a_deleted_table_says_so():
    tables = [make_table()]
    size = tf.function(lambda: tables[0].size()).get_concrete_function()
    tables.clear()
    gc.collect()
    with pytest.raises(tf.errors.FailedPreconditionError, match="deleted"):
        size()
