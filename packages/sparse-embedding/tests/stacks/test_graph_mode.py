"""TF1 programs, each beside the same program on a dense variable."""

import gc

import numpy as np
import pytest
import tensorflow as tf
from _cluster import IN_ONE_TEST_PROCESS, PROCESSES
from _common import close
from _tables import form_options, make_table

import pentad.sparse_embedding as se

v1 = tf.compat.v1
pytestmark = pytest.mark.filterwarnings("error:.*table")
IDS = np.random.default_rng(0).integers(0, 20, (6, 4, 3))


class Program:
    """Builds in the default graph. Every row starts as [0.1, -0.2]."""

    def __init__(self, stock=False, dataset=False, by_hand=False, **options):
        first = v1.constant_initializer(np.tile([0.1, -0.2], (20 if stock else 4096, 1)))
        self.step = v1.train.get_or_create_global_step()
        rate = v1.train.exponential_decay(0.3, self.step, 2, 0.5)
        optimizer = v1.train.AdagradOptimizer(rate)
        if stock:
            rows = v1.get_variable("rows", [20, 2], initializer=first)
            look_up = lambda ids, **_: tf.gather(rows, ids)  # noqa: E731
        else:
            sparse, optimizer = se.Adagrad(rate, epsilon=0.0), se.v1.Optimizer(optimizer)
            self.table = se.create_table(
                tf.int64, tf.TensorShape([2]), "user/table", first, optimizer=sparse, **options
            )
            look_up = lambda ids, **given: se.sparse_lookup(self.table, ids, **given)  # noqa: E731
        self.ids = ids = v1.placeholder(tf.int64, [None, 3])
        if dataset:
            ids = v1.data.make_one_shot_iterator(v1.data.Dataset.from_tensor_slices(IDS)).get_next()
        head = v1.get_variable("head", initializer=[1.0, 2.0])
        self.loss = tf.reduce_mean((look_up(ids) * head + look_up(ids[:, :1]) - 1) ** 2)
        if by_hand:
            grads, variables = zip(*optimizer.compute_gradients(self.loss), strict=True)
            pairs = zip([tf.convert_to_tensor(g) / 2 for g in grads], variables, strict=True)
            self.train = optimizer.apply_gradients(pairs, self.step)
        else:
            self.train = optimizer.minimize(self.loss, self.step)
        self.state = [look_up(tf.range(20), is_train=False), head, self.step]
        self.initialize = v1.global_variables_initializer()

    def run(self, session, batches=IDS):
        return [session.run([self.loss, self.train], {self.ids: ids})[0] for ids in batches]


def results(**options):
    with tf.Graph().as_default(), v1.Session() as session:
        program = Program(**options)
        session.run(program.initialize)
        return [program.run(session), *session.run(program.state)]


def same(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        close(ours, theirs)


@pytest.mark.parametrize("options", [{}, {"dataset": True}, {"by_hand": True}], ids=str)
def test_a_graph_trains_as_on_a_dense_variable(options):
    same(results(**options), results(stock=True, **options))


def without_tf2(disable, folder):
    getattr(v1, disable)()
    program = Program()
    with v1.Session() as session:
        session.run(program.initialize)
        same([program.run(session), *session.run(program.state)], results(stock=True))
    test_a_program_in_mxrecs_style_admits_and_evicts("timestamp")
    test_a_saver_carries_the_rows_whatever_its_variables(v1.global_variables, folder)


@IN_ONE_TEST_PROCESS
@pytest.mark.parametrize(
    "disable",
    ["disable_eager_execution", pytest.param("disable_v2_behavior", marks=pytest.mark.deep)],
)
def test_programs_run_with_tf2_switched_off(disable, tmp_path):
    process = PROCESSES.Process(target=without_tf2, args=(disable, tmp_path), daemon=True)
    process.start()
    process.join()
    assert process.exitcode == 0


def test_each_session_has_its_own_rows_which_go_with_it(tmp_path):
    with tf.Graph().as_default():
        program = Program(**form_options("disk", tmp_path))
        size = program.table.size()
        first, second = v1.Session(), v1.Session()
    with pytest.raises(tf.errors.FailedPreconditionError):
        first.run(size)
    first.run(program.initialize), program.run(first), second.run(program.initialize)
    assert (first.run(size), second.run(size)) == (len(np.unique(IDS)), 0)
    same(first.run(program.state), results(stock=True)[1:])
    first.close(), second.close()
    del first, second
    gc.collect()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("variables", [lambda: None, v1.global_variables])
def test_a_saver_carries_the_rows_whatever_its_variables(variables, tmp_path):
    for batches in IDS[:3], IDS[3:]:
        with tf.Graph().as_default(), v1.Session() as session:
            program, saver = Program(), v1.train.Saver(variables())
            if path := v1.train.latest_checkpoint(tmp_path):
                saver.restore(session, path)
            else:
                session.run(program.initialize)
            program.run(session, batches)
            path, state = saver.save(session, str(tmp_path / "model")), session.run(program.state)
    same(state, results(stock=True)[1:])
    with tf.Graph().as_default(), v1.Session() as session:
        v1.train.import_meta_graph(f"{path}.meta").restore(session, path)
        close(session.run(program.state[0].name), state[0])


def test_a_monitored_session_resumes_from_its_checkpoints(tmp_path):
    for batches in IDS[:3], IDS[3:]:
        with tf.Graph().as_default():
            program = Program()
            with v1.train.MonitoredTrainingSession(
                checkpoint_dir=str(tmp_path), save_summaries_steps=0, log_step_count_steps=0
            ) as session:
                program.run(session, batches)
                state = session.run(program.state)
    same(state, results(stock=True)[1:])


@pytest.mark.parametrize("column", ["timestamp", "seen_at"])
def test_a_program_in_mxrecs_style_admits_and_evicts(column):
    with tf.Graph().as_default(), v1.Session() as session:
        specs = [
            se.FeatureSpec("ids", "user/table", access_threshold=2, eviction_threshold=10),
            se.FeatureSpec(column, is_timestamp=True),
        ]
        table = se.create_table(
            tf.int64, 2, "user/table", v1.truncated_normal_initializer(), 100, padding_keys=-1
        )
        batch = {"ids": v1.placeholder(tf.int64), column: v1.placeholder(tf.int64)}
        rows = se.sparse_lookup(table, specs[0], 64, dim=None, batch=batch, combiner="mean")
        session.run(v1.global_variables_initializer())
        session.run(rows, {batch["ids"]: [[1, 1, -1], [2, 2, 3]], batch[column]: [100, 120]})
        assert session.run(table.evict()) == 1
        session.run(table.assign([7, 8], [[1, 2], [3, 4]])), session.run(table.remove([8]))
        assert session.run(table.items())[0].tolist() == [2, 7]
        assert session.run(table.stats())["waiting_ids"] == 1


def test_a_graphs_thresholds_win_over_its_checkpoints(tmp_path):
    for threshold, evicted in (5, None), (60, 1):
        with tf.Graph().as_default(), v1.Session() as session:
            table, config = make_table(), {"eviction_threshold": threshold}
            rows = se.sparse_lookup(
                table, [1, 2, 3], timestamp=[10, 50, 100], access_and_evict_config=config
            )
            saver = v1.train.Saver(table.trainable_variables)
            if evicted is None:
                session.run(v1.global_variables_initializer()), session.run(rows)
                path = saver.save(session, str(tmp_path / "model"))
            else:
                saver.restore(session, path)
                assert session.run(table.evict()) == evicted


def test_lookups_in_control_flow_make_one_update():
    with tf.Graph().as_default(), v1.Session() as session:
        table = make_table(1, emb_initializer="zeros", optimizer=se.Adagrad(1.0, 5.0))
        flag = v1.placeholder_with_default(True, [])
        once = tf.cond(flag, lambda: se.sparse_lookup(table, 7), lambda: tf.zeros([1]))
        looped = tf.map_fn(
            lambda key: se.sparse_lookup(table, key) / 2,
            tf.constant([7, 7]),
            fn_output_signature=tf.float32,
        )
        train = se.v1.Optimizer().minimize(tf.reduce_sum(once) + tf.reduce_sum(looped))
        session.run(v1.global_variables_initializer()), session.run(train)
        close(session.run(table.items())[1], [[-2 / 3]])


def test_clipping_by_hand_takes_the_norm_of_the_summed_gradient():
    with tf.Graph().as_default(), v1.Session() as session:
        table = make_table(1, emb_initializer="zeros", optimizer=se.SGD(1.0))
        head = v1.get_variable("head", initializer=0.0)
        loss = tf.reduce_sum(se.sparse_lookup(table, [1] * 3 + [2] * 4)) + 12 * head
        optimizer = se.v1.Optimizer(v1.train.GradientDescentOptimizer(1.0))
        grads, variables = zip(*optimizer.compute_gradients(loss), strict=True)
        clipped, norm = tf.clip_by_global_norm(grads, 1.0)
        train = optimizer.apply_gradients(zip(clipped, variables, strict=True))
        session.run(v1.global_variables_initializer())
        close(session.run([norm, train])[0], 13)
        close(session.run(table.items())[1], [[-3 / 13], [-4 / 13]])
        close(session.run(head), -12 / 13)


def test_the_graphs_seed_repeats_the_initial_rows():
    def rows(seed):
        with tf.Graph().as_default(), v1.Session() as session:
            v1.set_random_seed(seed)
            found = se.sparse_lookup(make_table(seed=None), [1])
            session.run(v1.global_variables_initializer())
            return session.run(found).tolist()

    assert rows(1) == rows(1) != rows(2)


def test_a_table_that_a_graph_does_not_train_is_refused_or_warns():
    with tf.Graph().as_default(), v1.Session() as session:
        table, head = make_table(name="_a/-"), v1.get_variable("head", initializer=1.0)
        loss = tf.reduce_sum(se.sparse_lookup(table, [1]) * head)
        stock = v1.train.GradientDescentOptimizer(0.1)
        with pytest.raises(ValueError, match=r"v1\.Optimizer"):
            stock.minimize(loss)
        train = stock.minimize(loss, var_list=[head])
        session.run(v1.global_variables_initializer())
        with pytest.warns(UserWarning, match="never stepped"):
            [session.run(train) for _ in range(21)]


def test_what_a_graph_cannot_do_is_refused_with_the_remedy(tmp_path):
    with tf.Graph().as_default():
        with pytest.raises(ValueError, match="device="):
            make_table(form="device")
        with pytest.raises(RuntimeError, match="Saver"):
            se.save(make_table(), tmp_path)
        with pytest.raises(ValueError, match="dense="):
            se.v1.Optimizer().minimize(tf.square(v1.get_variable("head", initializer=1.0)))
        with pytest.raises(TypeError, match="create_table"):
            se.v1.Optimizer(se.SGD(0.1))


def test_the_layer_trains_in_a_graph_unless_it_is_told_not_to():
    with tf.Graph().as_default(), v1.Session() as session:
        layer = se.Embedding(1, embeddings_initializer="zeros", optimizer=se.SGD(1.0))
        loss = layer(tf.constant(["a"])) + layer(tf.constant(["b"]), training=False)
        train = se.v1.Optimizer().minimize(loss, var_list=layer.trainable_variables)
        session.run(v1.global_variables_initializer()), session.run(train)
        close(session.run(layer.table.items())[1], [[-1]])


def test_what_would_not_reach_the_rows_is_refused():
    with tf.Graph().as_default(), v1.Session() as session:
        for setting in "regularizer", "constraint":
            scope = v1.variable_scope("model", **{setting: tf.nn.l2_loss})
            with scope, pytest.raises(ValueError, match="outside it"):
                make_table()
        [variable] = (table := make_table()).trainable_variables
        with pytest.raises(ValueError, match="cannot be averaged"):
            v1.train.ExponentialMovingAverage(0.9).apply(v1.trainable_variables())
        with pytest.raises(ValueError, match="constrained"):
            v1.assign(variable, tf.clip_by_value(variable, -1, 1))
        loss = tf.reduce_sum(se.sparse_lookup(table, [1])) + tf.nn.l2_loss(variable)
        train = se.v1.Optimizer().minimize(loss)
        session.run(variable.initializer)
        with pytest.raises(tf.errors.FailedPreconditionError, match="out of a penalty"):
            session.run(train)
