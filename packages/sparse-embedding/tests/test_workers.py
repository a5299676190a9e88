"""Several processes against one. Functions that take `(strategy, rank)` run on the workers."""

import contextlib
import time

import keras
import numpy as np
import pytest
import tensorflow as tf
from _cluster import IN_ONE_TEST_PROCESS, Cluster
from _common import INT64_MAX, INT64_MIN, close, contents
from _tables import OPTIMIZERS, form_options, make_table, peek, train

import pentad.sparse_embedding as se

pytestmark = IN_ONE_TEST_PROCESS

DIVIDE = "sum_gradients_and_div_by_ranksize"


@pytest.fixture(scope="module")
def clusters():
    started = {}
    yield lambda size: started.get(size) or started.setdefault(size, Cluster(size))
    for cluster in started.values():
        cluster.__exit__()


def same_tables(actual, expected):
    assert list(actual) == list(expected) != []
    close(list(actual.values()), list(expected.values()))


def batches(size):
    """For each step, each worker's ids. Some batches are empty, and one step's all are."""
    random = np.random.default_rng(size)
    lengths = [[40, 1, 0, 7], [0, 30, 3, 3], [0, 0, 0, 0], [9, 0, 200, 1], [5, 5, 5, 5]]
    return [[random.integers(-15, 15, n) for n in step[:size]] for step in lengths]


def custom_loop(strategy, rank, size, cases, folder):
    """Trains a table for each case. Without a strategy, it takes all the workers' batches."""
    strategy, shared = strategy or tf.distribute.get_strategy(), strategy is not None
    with strategy.scope():
        tables = [
            make_table(
                3, form, folder, "CPU:0", name=f"t{i}", optimizer=OPTIMIZERS[kind], **options
            )
            for i, (kind, form, options) in enumerate(cases)
        ]
        scale = tf.Variable([0.5, -1.0, 2.0])
        optimizer = se.Optimizer(keras.optimizers.SGD(0.001))
    variables = [scale, *(table.trainable_variables[0] for table in tables)]
    policy = {"access_threshold": 3, "eviction_threshold": 2}

    def replica_step(ids):
        with tf.GradientTape() as tape:
            pairs = [(table, ids) for table in tables]
            found = se.lookup_many(pairs, access_and_evict_config=policy)
            loss = tf.add_n([tf.reduce_sum(tf.sin(rows * scale + 1)) / 8 for rows in found])
        optimizer.apply(tape.gradient(loss, variables), variables)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int64)])
    def step(ids):
        strategy.run(replica_step, [ids])

    evicted = []
    for parts in batches(size):
        step(parts[rank] if shared else np.concatenate(parts))
        evicted.append([int(table.evict()) for table in tables])
    return list(map(contents, tables)), evicted, scale.numpy()


def check_custom_loop(cluster, cases, folder):
    tables, evicted, scale = custom_loop(None, 0, cluster.size, cases, folder)
    assert all(tables) and np.sum(evicted) > 0
    for result in cluster.run(custom_loop, cluster.size, cases, folder):
        for actual, expected in zip(result[0], tables, strict=True):
            same_tables(actual, expected)
        assert result[1] == evicted
        close(result[2], scale)


@pytest.mark.parametrize("size", [3, *(pytest.param(n, marks=pytest.mark.deep) for n in (2, 4))])
def test_every_optimizer_matches_one_process_on_lopsided_batches(clusters, size, tmp_path):
    cases = [(kind, "growing", {"enable_merge": True}) for kind in OPTIMIZERS]
    check_custom_loop(clusters(size), cases, tmp_path)


@pytest.mark.parametrize("size", [2, pytest.param(3, marks=pytest.mark.deep)])
def test_every_tier_matches_one_process_sharded_or_replicated(clusters, size, tmp_path):
    cases = [
        ("Adam", form, {"is_dp": dp}) for form in ("fixed", "all-tiers") for dp in (False, True)
    ]
    check_custom_loop(clusters(size), cases, tmp_path)


def fit(strategy, rank, size, settings):
    random = np.random.default_rng(0)
    ids, labels = random.integers(0, 30, (3, 24, 2)), random.random((3, 24, 1))
    if strategy is not None:
        ids, labels = ids[:, rank::size], labels[:, rank::size]
    options = {"strategy": strategy, "all2all_gradients_op": DIVIDE, "seed": 1}
    layers = [se.Embedding(2, optimizer=r, combiner="sum", **options) for r in OPTIMIZERS.values()]
    inputs = keras.Input((2,), dtype="int64")
    # Each worker draws other dense weights, and all must start from worker 0's.
    head = keras.layers.Dense(1, kernel_initializer=keras.initializers.GlorotUniform(seed=rank))
    model = keras.Model(inputs, head(keras.layers.concatenate([f(inputs) for f in layers])))
    dense = keras.optimizers.SGD(0.1, **settings)
    model.compile(se.Optimizer(dense, strategy=strategy, average_dense=True), "mse")
    model.fit(*map(np.concatenate, (ids, labels)), ids.shape[1], verbose=0, shuffle=False)
    return [contents(layer.table) for layer in layers], head.kernel.numpy()


@pytest.mark.parametrize(
    ("size", "settings"),
    [
        (2, {"global_clipnorm": 0.2}),
        pytest.param(3, {}, marks=pytest.mark.deep),
        pytest.param(4, {}, marks=pytest.mark.deep),
        pytest.param(2, {"gradient_accumulation_steps": 2}, marks=pytest.mark.deep),
    ],
    ids=str,
)
def test_fit_matches_one_process_with_every_optimizer(clusters, size, settings):
    tables, kernel = fit(None, 0, size, settings)
    for result in clusters(size).run(fit, size, settings):
        for actual, expected in zip(result[0], tables, strict=True):
            same_tables(actual, expected)
        close(result[1], kernel)


def train_one_id(strategy, rank, options):
    table = make_table(1, emb_initializer="zeros", strategy=strategy, **options)
    train(table, [7])
    return contents(table)


@pytest.mark.parametrize("is_dp", [False, True])
@pytest.mark.parametrize(("operation", "moved"), [("sum_gradients", 2), (DIVIDE, 1)])
def test_one_id_on_two_workers_takes_both_gradients(clusters, is_dp, operation, moved):
    options = {"is_dp": is_dp, "all2all_gradients_op": operation}
    assert clusters(2).run(train_one_id, options) == [{7: [-moved]}] * 2


def unseeded_initial_rows(strategy, rank):
    table = make_table(seed=None, strategy=strategy, is_dp=True)
    return se.sparse_lookup(table, range(9), is_train=False).numpy().tolist()


def test_without_a_seed_all_workers_draw_the_same_initial_rows(clusters):
    first, second = clusters(2).run(unseeded_initial_rows)
    assert first == second


def shards(strategy, rank, stride):
    table = make_table(1, strategy=strategy)
    se.sparse_lookup(table, np.arange(20_000) * stride)
    return table.stats()["rows"], int(table.size())


@pytest.mark.parametrize("size", [2, 3, pytest.param(4, marks=pytest.mark.deep)])
def test_sequential_ids_and_multiples_of_the_worker_count_spread_evenly(clusters, size):
    for stride in 1, size, 2**32:
        for own, total in clusters(size).run(shards, stride):
            assert total == 20_000
            assert own == pytest.approx(total / size, rel=0.05)


def collective_calls(strategy, rank, count):
    tables = [make_table(name=f"t{i}", strategy=strategy, enable_merge=True) for i in range(count)]
    variables = [table.trainable_variables[0] for table in tables]
    optimizer = se.Optimizer()

    @tf.function(autograph=False)
    def step():
        with tf.GradientTape() as tape:
            found = se.lookup_many([(table, [1, 2]) for table in tables])
        optimizer.apply(tape.gradient(found, variables), variables)

    operations = step.get_concrete_function().graph.get_operations()
    return sum(operation.type.startswith("Collective") for operation in operations)


def test_26_merged_tables_make_as_many_collective_calls_as_one(clusters):
    assert clusters(2).run(collective_calls, 26) == clusters(2).run(collective_calls, 1) != [0, 0]


EXTREMES = [INT64_MIN, -1, 0, INT64_MAX]


def resume(strategy, rank, folder, source, is_dp):
    """Loads `source`, takes a step that worker 0 alone has ids for, and saves the changes."""
    options = form_options("disk", folder / "ssd")
    table = make_table(optimizer=OPTIMIZERS["Adam"], strategy=strategy, is_dp=is_dp, **options)
    if source.exists():
        se.load(table, source)
    step = table.stats()["step"]
    train(table, [*EXTREMES, *range(step, step + 9)] * (rank == 0))
    table.remove([step + 1] * (rank == 0))
    se.save(table, source, incremental=True)
    return contents(table)


@pytest.mark.parametrize("last", [3, pytest.param(4, marks=pytest.mark.deep)])
def test_a_checkpoint_moves_between_any_numbers_of_workers(clusters, last, tmp_path):
    for size, is_dp in (2, False), (3, False), (3, False), (2, True), (1, False), (last, False):
        expected = resume(None, 0, tmp_path, tmp_path / "alone", False)
        arguments = (tmp_path, tmp_path / "shared", is_dp)
        results = (
            clusters(size).run(resume, *arguments) if size > 1 else [resume(None, 0, *arguments)]
        )
        for actual in results:
            same_tables(actual, expected)
    assert set(EXTREMES) < set(expected)


def export(strategy, rank, folder):
    layer = se.Embedding(2, strategy=strategy, name="ids")
    model = keras.Sequential([keras.Input((), dtype="int64"), layer])
    train(layer.table, [rank, 5, 6])
    se.export(model, folder / "export")
    model.save_weights(folder / f"{rank}.weights.h5")
    return model(np.arange(10)).numpy()


def test_workers_export_one_model_and_their_keras_files_hold_every_shard(clusters, tmp_path):
    expected, _ = clusters(2).run(export, tmp_path)
    loaded = tf.saved_model.load(tmp_path / "export")
    np.testing.assert_array_equal(loaded.serve(np.arange(10)), expected)
    alone = keras.Sequential([keras.Input((), dtype="int64"), se.Embedding(2, name="ids")])
    alone.load_weights(tmp_path / "1.weights.h5")
    np.testing.assert_array_equal(alone(np.arange(10)), expected)


def feed_updates(strategy, rank, folder):
    with strategy.scope():
        table, scale = make_table(), tf.Variable(1.0)
    train(table, [rank, 5, 6])

    def serve(ids):
        return se.sparse_lookup(table, ids) * scale

    spec = [tf.TensorSpec([None], tf.int64)]
    feed = se.export(serve, folder, input_signature=spec, updatable=True)
    train(table, range(10 + rank, 20, 2)), table.remove([5, 6]), scale.assign(2.0)
    return {name: value.numpy() for name, value in feed.next().items()}, peek(table, range(20))


def test_each_worker_gets_the_whole_update(clusters, tmp_path):
    for update, rows in clusters(2).run(feed_updates, tmp_path):
        served = tf.saved_model.load(tmp_path)
        served.update(update)
        close(served.serve(np.arange(20)), 2 * rows)


def fit_with_callbacks(strategy, rank, folder):
    """Worker 0's validation labels agree with the training data, and worker 1's oppose it."""
    ids = np.random.default_rng(0).integers(0, 9, 32)
    labels, opposed = ids % 2, np.where(np.arange(32) % 2, 1 - ids % 2, ids % 2)
    mine = slice(None) if strategy is None else slice(rank, None, 2)
    options = {"strategy": strategy, "all2all_gradients_op": DIVIDE, "optimizer": se.SGD(1.0)}
    items = se.Embedding(2, seed=1, **options)
    if strategy is None:
        items = keras.layers.Embedding(9, 2, weights=[peek(items.table, range(9))])
    head = keras.layers.Dense(1, "sigmoid", kernel_initializer="ones")
    model = keras.Sequential([keras.Input((), dtype="int64"), items, head])
    optimizer = keras.optimizers.SGD(1.0)
    if strategy is not None:
        optimizer = se.Optimizer(optimizer, strategy=strategy, average_dense=True)
    model.compile(optimizer, "binary_crossentropy", metrics=["auc"], jit_compile=False)
    batches = []
    callbacks = [
        keras.callbacks.ReduceLROnPlateau(patience=1, factor=0.999999),
        keras.callbacks.EarlyStopping(patience=2, restore_best_weights=True),
        keras.callbacks.ModelCheckpoint(folder / "best.keras", save_best_only=True),
        keras.callbacks.ModelCheckpoint(folder / "last.weights.h5", save_weights_only=True),
        keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda _, logs: batches.append(logs["loss"])
        ),
    ]
    history = model.fit(
        *(ids[mine], labels[mine], len(ids[mine]) // 2, 9),
        validation_data=(ids[mine], opposed[mine]),
        callbacks=callbacks,
        shuffle=False,
        verbose=0,
    ).history
    return history | {"batches": batches, "outputs": model(np.arange(9)).numpy().tolist()}


def test_workers_get_the_logs_of_one_process_so_that_callbacks_decide_alike(clusters, tmp_path):
    expected = fit_with_callbacks(None, 2, tmp_path)
    first, second = clusters(2).run(fit_with_callbacks, tmp_path)
    assert first == second and len(first["loss"]) < 9 and len(set(first["learning_rate"])) > 1
    for name, values in expected.items():
        close(first[name], values, 1e-4)
    best = keras.models.load_model(tmp_path / "best.keras")
    close(best(np.arange(9)), first["outputs"])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["best.keras", "last.weights.h5"]


def wild_timestamp(strategy, rank):
    table, config = make_table(strategy=strategy), {"eviction_threshold": 50}
    train(table, range(9), timestamp=10**9, access_and_evict_config=config)
    train(table, range(9, 18), timestamp=10**12 if rank else 10**9 + 1)
    return int(table.evict()), table.stats()["clock"]


def test_one_workers_wild_timestamp_moves_no_clock(clusters):
    assert clusters(2).run(wild_timestamp) == [(0, 10**9 + 1)] * 2


def load_beside_a_save(strategy, rank, folder):
    """Worker 1 comes late, and first tries to land a save."""
    table = make_table(strategy=strategy, is_dp=True)
    if rank == 1:
        time.sleep(0.3)
        with contextlib.suppress(TimeoutError):
            se.save(make_table(), folder, timeout=0.1)
    se.load(table, folder)
    return contents(table)


def test_workers_load_the_same_checkpoint_while_a_save_lands(clusters, tmp_path):
    train(table := make_table(), [1])
    se.save(table, tmp_path)
    first, second = clusters(2).run(load_beside_a_save, tmp_path)
    assert first == second


def long_chain(strategy, rank, folder):
    table = make_table(strategy=strategy)
    for key in range(19):
        table.assign([key, key + 1], [[key, 0]] * 2)
        se.save(table, folder, incremental=True)
    return contents(table)


def test_workers_join_their_increments(clusters, tmp_path):
    expected, _ = clusters(2).run(long_chain, tmp_path)
    se.load(table := make_table(), tmp_path)
    assert contents(table) == expected and len(list(tmp_path.glob("*.rows"))) == 8


class OwnLogs(keras.Sequential):
    def test_step(self, data):
        return {"largest": tf.reduce_max(self(data))}


def evaluate_own_logs(strategy, rank):
    items = se.Embedding(1, strategy=strategy)
    items.table.assign([rank], [[rank]])
    model = OwnLogs([keras.Input((), dtype="int64"), items])
    model.compile()
    return model.evaluate(np.array([rank]), verbose=0, return_dict=True)


def test_a_custom_steps_own_logs_are_averaged_over_workers(clusters):
    assert clusters(2).run(evaluate_own_logs) == [{"largest": 0.5}] * 2
