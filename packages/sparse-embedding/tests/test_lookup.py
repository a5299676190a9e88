import numpy as np
import pytest
import tensorflow as tf
from _common import close, contents, firsts
from _tables import make_table, peek, step, train
from hypothesis import given
from hypothesis import strategies as st

import pentad.sparse_embedding as se


def numbered(make, **options):
    """A table in which ids 0 to 9 have the rows [id, 10 * id]."""
    table = make(**options)
    table.assign(range(10), [[key, 10 * key] for key in range(10)])
    return table


@pytest.mark.parametrize("shape", [(), (0,), (3,), (2, 0), (2, 3), (2, 1, 3)])
def test_the_result_has_the_ids_shape_and_then_dim(make_either, shape):
    table = numbered(make_either)
    ids = np.arange(int(np.prod(shape))).reshape(shape) % 4
    expected = ids[..., None] * np.array([1, 10])
    close(se.sparse_lookup(table, ids), expected)
    traced = tf.function(lambda x: se.sparse_lookup(table, x))
    assert traced.get_concrete_function(tf.constant(ids)).output_shapes == expected.shape


def test_ids_of_unknown_rank_work():
    table = numbered(make_table)
    spec = [tf.TensorSpec(None, tf.int32)]
    pooled = tf.function(lambda x: se.sparse_lookup(table, x, combiner="sum"), spec)
    close(pooled([[1, 2], [3, 3]]), [[3, 30], [6, 60]])


def test_ragged_and_sparse_ids_keep_their_structure(make_either):
    table = numbered(make_either)
    ragged = tf.ragged.constant([[[1], []], [[2, 3]]])
    assert se.sparse_lookup(table, ragged).to_list() == [[[[1, 10]], []], [[[2, 20], [3, 30]]]]
    assert se.sparse_lookup(table, ragged, combiner="sum").to_list() == [
        [[1, 10], [0, 0]],
        [[5, 50]],
    ]
    pairs = tf.ragged.constant([[[1, 2]], []], ragged_rank=1)
    assert se.sparse_lookup(table, pairs, combiner="sum").to_list() == [[[3, 30]], []]
    unordered = tf.SparseTensor([[1, 1], [0, 0]], [2, 1], [2, 2])
    close(se.sparse_lookup(table, unordered), [[[1, 10], [0, 0]], [[0, 0], [2, 20]]])


def as_kind(kind, bags, dtype):
    ragged = tf.ragged.constant(bags, dtype, ragged_rank=1)
    return ragged if kind == "ragged" else ragged.to_sparse()


@given(
    bags=st.lists(
        st.lists(st.tuples(st.integers(0, 12), st.sampled_from([0, 0.5, 1, 2])), max_size=5),
        min_size=1,
        max_size=4,
    ),
    combiner=st.sampled_from(["sum", "mean", "sqrtn"]),
    kind=st.sampled_from(["ragged", "sparse"]),
    weighted=st.booleans(),
)
def test_pooling_and_its_gradients_match_a_dense_variable(
    make_either, bags, combiner, kind, weighted
):
    table = make_either(3, padding_keys=[0, 5])
    dense = tf.Variable(peek(table, range(13)))
    weights = tf.Variable(
        [w if weighted else 1.0 for bag in bags for _, w in bag], dtype=tf.float32
    )
    ids = as_kind(kind, [[key for key, _ in bag] for bag in bags], tf.int64)
    mix = tf.constant(np.random.default_rng(0).normal(size=(len(bags), 3)), tf.float32)
    with tf.GradientTape(persistent=True) as tape:
        given = ids.with_values(tf.identity(weights)) if weighted else None
        result = se.sparse_lookup(table, ids, combiner=combiner, weights=given)
        expected, used = [], iter(tf.unstack(weights))
        for bag in bags:
            terms = [(key, next(used)) for key, _ in bag]
            terms = [(dense[key], weight) for key, weight in terms if key not in (0, 5)]
            total = sum(w if combiner == "mean" else w * w for _, w in terms)
            pooled = sum((row * weight for row, weight in terms), 0 * dense[0])
            if combiner != "sum":
                pooled = (
                    pooled / total ** (1 if combiner == "mean" else 0.5) if total else 0 * pooled
                )
            expected.append(pooled)
        ours, theirs = tf.reduce_sum(result * mix), tf.reduce_sum(tf.stack(expected) * mix)
    close(result, np.stack(expected))
    zero = tf.UnconnectedGradients.ZERO
    tickets, for_weights = tape.gradient(ours, [table.trainable_variables, weights])
    if weighted:
        close(for_weights, tape.gradient(theirs, weights, unconnected_gradients=zero))
    se.Optimizer().apply(tickets, table.trainable_variables)
    close(peek(table, range(13)), dense - tf.convert_to_tensor(tape.gradient(theirs, dense)))


@pytest.mark.parametrize("combiner", ["sum", "mean", "sqrtn"])
def test_empty_bags_are_zeros(make_either, combiner):
    table = numbered(make_either)
    bags = tf.ragged.constant([[], [1], []], tf.int64)
    close(se.sparse_lookup(table, bags, combiner=combiner), [[0, 0], [1, 10], [0, 0]])
    close(se.sparse_lookup(table, tf.zeros([2, 0], tf.int64), combiner=combiner), np.zeros((2, 2)))
    assert se.sparse_lookup(table, tf.zeros([0, 3], tf.int64), combiner=combiner).shape == (0, 2)


def test_weights_broadcast_to_every_kind_of_ids():
    table = numbered(make_table)
    ragged = tf.ragged.constant([[1, 2], [3, 4]])
    for ids in ragged, ragged.to_tensor(), ragged.to_sparse():
        close(
            se.sparse_lookup(table, ids, combiner="sum", weights=[[2], [3]]), [[6, 60], [21, 210]]
        )


def test_inference_changes_nothing_and_reads_the_future_initial_row(make):
    table = make()
    before = table.stats()
    row = peek(table, [4], timestamp=9, access_and_evict_config={"access_threshold": 5})
    assert table.stats() == before
    np.testing.assert_array_equal(se.sparse_lookup(table, [4]), row)


def test_inference_trains_only_the_rows_that_exist(make):
    table = make(emb_initializer="zeros")
    table.assign([1], [[0, 0]])
    train(table, [1, 2], is_train=False)
    assert firsts(table) == {1: -1}


def test_the_default_broadcasts_to_the_result(make_either):
    table = numbered(make_either)
    close(peek(table, [1, 99], serving_default_value=-1), [[1, 10], [-1, -1]])
    close(peek(table, [[99, 2]], serving_default_value=[7, 8]), [[[7, 8], [2, 20]]])
    close(
        peek(table, [98, 1, 98], serving_default_value=[[1], [2], [3]]), [[1, 1], [1, 10], [3, 3]]
    )
    assert np.isnan(peek(table, [1, 99], serving_default_value=np.nan)).tolist() == [
        [False, False],
        [True, True],
    ]
    pooled = peek(table, [[2, 99], [98, 99]], serving_default_value=[[4], [6]], combiner="mean")
    close(pooled, [[3, 12], [6, 6]])
    ragged = tf.ragged.constant([[99, 1], [98]])
    options = {"is_train": False, "serving_default_value": [[[4]], [[6]]]}
    assert se.sparse_lookup(table, ragged, **options).to_list() == [[[4, 4], [1, 10]], [[6, 6]]]
    close(se.sparse_lookup(table, ragged.to_sparse(), **options)[:, :, 0], [[4, 1], [6, 0]])


def test_a_trainable_default_takes_the_gradient_of_ids_that_wait(make_either):
    table, default = make_either(), tf.Variable([5.0, 6.0])
    with tf.GradientTape() as tape:
        rows = se.sparse_lookup(
            table,
            [1, 2, 2, 3],
            serving_default_value=default,
            access_and_evict_config={"access_threshold": 2},
        )
    close(rows[0], [5, 6])
    close(tape.gradient(rows, default), [2, 2])


def test_masked_padding_is_never_updated(make):
    table = make(
        emb_initializer="ones", padding_keys=0, padding_keys_mask=True, optimizer=se.Ftrl(1.0)
    )
    train(table, [0, 1])
    assert contents(table)[0] == [1, 1] != contents(table)[1]


def test_unmasked_padding_trains_outside_pooling(make_either):
    table = make_either(emb_initializer="zeros", padding_keys=0)
    train(table, [0, 1])
    train(table, [[0, 1]], combiner="sum")
    assert firsts(table) == {0: -1, 1: -2}


def test_a_feature_spec_picks_its_ids_thresholds_and_timestamps():
    table = make_table(name="movies")
    spec = se.FeatureSpec("seen", "movies", "ids", 3, 10, faae_coefficient=2, timestamp_key="at")
    se.sparse_lookup(table, spec, batch={"ids": [1, 1, 2], "at": [5, 7, 6]}, modify_graph=True)
    stats = table.stats()
    assert list(contents(table)) == [1]
    assert [stats[key] for key in ("clock", "eviction_threshold", "waiting_ids")] == [7, 10, 1]
    by_position = se.FeatureSpec("movies", index_key=1)
    assert se.sparse_lookup(table, by_position, batch=(None, [1, 2, 3])).shape == (3, 2)


def test_lookup_many_equals_separate_lookups_and_merges_operators():
    def run(merge):
        tables = [
            make_table(dim, name=f"t{i}", seed=i, enable_merge=merge, optimizer=sparse)
            for i, (dim, sparse) in enumerate([(2, se.Adam()), (2, se.SGD(1)), (3, se.SGD(1))])
        ]
        a, b, c = tables
        variables, optimizer = [t.trainable_variables[0] for t in tables], se.Optimizer()

        @tf.function
        def train_step():
            with tf.GradientTape() as tape:
                found = se.lookup_many(
                    [(a, [1, 2]), (b, [[1, 3]], {"combiner": "mean"}), (c, [1]), (a, [2, 5])]
                )
                loss = sum(tf.reduce_sum(rows**2) for rows in found)
            optimizer.apply(tape.gradient(loss, variables), variables)

        train_step(), train_step()
        types = [op.type for op in train_step.get_concrete_function().graph.get_operations()]
        return (
            [contents(t) for t in tables],
            sum(kind.startswith("PentadFetch") for kind in types),
            types.count("PentadUpdate"),
        )

    separate, merged = run(False), run(True)
    assert merged[0] == separate[0]
    assert [list(rows) for rows in merged[0]] == [[1, 2, 5], [1, 3], [1]]
    assert (separate[1:], merged[1:]) == ((4, 3), (3, 2))


def test_a_lookups_name_names_its_operators():
    table = make_table()
    traced = tf.function(lambda: se.sparse_lookup(table, [1], name="user ids"))
    operations = traced.get_concrete_function().graph.get_operations()
    assert "user.ids/PentadFetchResult" in [op.name for op in operations]


def test_a_tables_calls_run_in_program_order(make_either):
    table = make_either(1, emb_initializer="zeros")
    optimizer = se.Optimizer()

    @tf.function
    def program():
        before = se.sparse_lookup(table, 1)
        table.assign([1], [[5.0]])
        assigned = se.sparse_lookup(table, 1)
        step(table, lambda: se.sparse_lookup(table, 1), optimizer)
        trained, size = se.sparse_lookup(table, 1), table.size()
        table.remove([1])
        return before[0], assigned[0], trained[0], size, table.size()

    for _ in range(20):
        assert [float(value) for value in program()] == [0, 5, 4, 1, 0]


@pytest.mark.parametrize(
    ("argument", "options", "error"),
    [
        ("hashtable", {"hashtable": {}}, TypeError),
        ("ids", {"ids": [1.0]}, TypeError),
        ("ids", {"ids": [1, "a"]}, TypeError),
        ("dim", {"dim": 3}, ValueError),
        ("multi_lookup", {"multi_lookup": 1}, TypeError),
        ("lookup_ids", {"lookup_ids": [3]}, ValueError),
        ("is_timestamp", {"ids": se.FeatureSpec("t", is_timestamp=True)}, ValueError),
        ("ids", {"ids": [[1], []]}, TypeError),
        ("ids", {"ids": None}, TypeError),
        ("table_name", {"ids": se.FeatureSpec("other"), "batch": {"other": [1]}}, ValueError),
        ("batch", {"ids": se.FeatureSpec("t"), "batch": {}}, ValueError),
        ("batch", {"ids": se.FeatureSpec("t")}, ValueError),
        ("batch", {"batch": 3}, TypeError),
        ("send_count", {"send_count": 0}, ValueError),
        ("is_train", {"is_train": None}, TypeError),
        ("name", {"name": "n" * 256}, ValueError),
        ("modify_graph", {"modify_graph": 1}, TypeError),
        ("is_grad", {"is_grad": "no"}, TypeError),
        ("threshhold", {"access_and_evict_config": {"threshhold": 1}}, ValueError),
        ("access_threshold", {"access_and_evict_config": {"access_threshold": -2}}, ValueError),
        ("faae_coefficient", {"access_and_evict_config": {"faae_coefficient": 0}}, ValueError),
        ("serving_default_value", {"serving_default_value": [1, 2, 3]}, ValueError),
        ("serving_default_value", {"serving_default_value": "a"}, TypeError),
        ("timestamp", {"timestamp": 1.5}, TypeError),
        ("timestamp", {"timestamp": [1, 2, 3]}, ValueError),
        ("combiner", {"combiner": "max"}, ValueError),
        ("combiner", {"combiner": "sum", "ids": 1}, ValueError),
        ("weights", {"weights": [1, 1]}, ValueError),
        ("weights", {"weights": [[1, 1]], "combiner": "sum"}, ValueError),
    ],
)
def test_a_bad_argument_is_refused_by_name_before_the_table_changes(argument, options, error):
    table = make_table()
    with pytest.raises(error, match=argument):
        se.sparse_lookup(**{"hashtable": table, "ids": [1, 2], **options})
    assert table.size() == 0


def test_assign_refuses_rows_of_another_shape():
    with pytest.raises(ValueError, match="rows has the shape"):
        make_table().assign([1, 2], [[1, 2, 3, 4]])


@pytest.mark.parametrize("key_dtype", [tf.int64, tf.string])
def test_a_table_takes_strings_as_the_layer_does(key_dtype):
    table, layer = make_table(key_dtype=key_dtype, padding_keys=""), se.Embedding(2)
    se.sparse_lookup(table, [["a", ""], ["é", "a\0"]], combiner="sum")
    layer(tf.constant(["a", "é", "a\0"]), training=True)
    assert table.items()[0].numpy().tolist() == layer.table.items()[0].numpy().tolist()
    table.assign(["b"], [[1, 2]]), table.remove(np.array(["a"]))
    assert (peek(table, b"b").tolist(), table.size()) == ([1, 2], 3)
    with pytest.raises(TypeError, match="key_dtype"):
        se.sparse_lookup(make_table(key_dtype=tf.int32), ["a"])


@pytest.mark.filterwarnings("ignore:weights of the shape")
@pytest.mark.parametrize("length", [2, 3])
@pytest.mark.parametrize("kind", ["dense", "ragged", "sparse", "dynamic", "unknown"])
def test_a_value_for_each_example_goes_along_the_batch(kind, length):
    table = make_table(1, emb_initializer="ones")

    def look_up(ids, weights, times):
        forms = {"ragged": tf.RaggedTensor.from_tensor, "sparse": tf.sparse.from_dense}
        return se.sparse_lookup(
            table,
            forms.get(kind, tf.identity)(ids),
            access_and_evict_config={"eviction_threshold": 5},
            combiner="sum",
            weights=weights,
            timestamp=times,
        )

    if shapes := {"dynamic": [[None, length], [None], [None]], "unknown": [None] * 3}.get(kind):
        signature = list(map(tf.TensorSpec, shapes, [tf.int32, tf.float32, tf.int32]))
        look_up = tf.function(look_up, input_signature=signature, autograph=False)
    ids = tf.reshape(tf.range(1, 2 * length + 1), [2, length])
    close(look_up(ids, [1.0, 10.0], [10, 20]), [[length], [10 * length]])
    table.evict()
    assert table.items()[0].numpy().tolist() == ids[1].numpy().tolist()


def test_weights_for_each_position_stay_so_and_a_tie_is_pointed_out():
    table = make_table(1, emb_initializer="ones")

    def look_up(ids):
        return se.sparse_lookup(table, ids, combiner="sum", weights=[1.0, 10.0])

    close(look_up([[1, 2]] * 3), [[11]] * 3)
    traced = tf.function(look_up, input_signature=[tf.TensorSpec([None, 2], tf.int32)])
    close(traced([[1, 2]] * 2), [[11]] * 2)
    with pytest.warns(UserWarning, match="both the first and the last axes"):
        look_up([[1, 2]] * 2)


def test_mxrecs_keywords_give_a_feature_its_ids_and_timestamps():
    table, spec, at = make_table(), se.FeatureSpec("t"), se.FeatureSpec("at", is_timestamp=True)
    se.sparse_lookup(table, spec, lookup_ids=[1], dim=2, multi_lookup=True)
    by_name = {"feature_spec_name_ids_dict": {"t": [2]}}
    se.sparse_lookup(table, spec, batch={"at": 9, "timestamp": 5}, timestamp=at, **by_name)
    assert (table.size(), table.stats()["clock"]) == (2, 9)
