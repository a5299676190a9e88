import keras
import numpy as np
import pytest
import tensorflow as tf
from _common import close, contents, firsts
from _tables import make_table, peek, step, train

import pentad.sparse_embedding as se


def test_lookups_of_one_step_are_summed_and_see_no_update(make):
    table = make(emb_initializer="ones")

    def loss():
        first, second = se.sparse_lookup(table, [1]), se.sparse_lookup(table, [[1, 2]])
        close(second, np.ones((1, 2, 2)))
        return tf.reduce_sum(first) + tf.reduce_sum(second)

    step(table, loss)
    assert firsts(table) == {1: -1, 2: 0}


SCHEDULE = keras.optimizers.schedules.ExponentialDecay(0.3, 1, 0.5)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("SGD", {"learning_rate": SCHEDULE}),
        ("Adagrad", {"learning_rate": SCHEDULE, "initial_accumulator_value": 0.3}),
        ("Adam", {}),
        ("Adam", {"learning_rate": SCHEDULE, "beta_1": 0.5}),
        ("Ftrl", {"learning_rate": 0.2, "l1_regularization_strength": 0.3, "beta": 0.5}),
        ("Ftrl", {"learning_rate_power": -0.3, "l2_shrinkage_regularization_strength": 0.2}),
    ],
)
def test_optimizers_match_keras_on_a_dense_variable(make_either, name, settings):
    table = make_either(5, optimizer=getattr(se, name)(**settings))
    dense, theirs = (
        keras.Variable(peek(table, range(6))),
        getattr(keras.optimizers, name)(**settings),
    )
    for gradient in np.random.default_rng(0).normal(size=(4, 6, 5)).astype("float32"):
        step(table, lambda: se.sparse_lookup(table, range(6)) * gradient)  # noqa: B023
        theirs.apply([tf.constant(gradient)], [dense])
    close(peek(table, range(6)), dense.numpy())


def test_a_large_batch_matches_numpy():
    random = np.random.default_rng(0)
    ids, gradient = random.zipf(1.1, 60_000) % 50_000, random.normal(size=(60_000, 8))
    table = make_table(8)
    expected = peek(table, range(50_000)).astype("float64")
    close(se.sparse_lookup(table, ids), expected[ids])
    step(table, lambda: se.sparse_lookup(table, ids) * gradient)
    np.subtract.at(expected, ids, gradient)
    close(peek(table, range(50_000)), expected, 1e-3)


def test_a_variable_learning_rate_is_read_at_each_step():
    rate, optimizer = tf.Variable(1.0), se.Optimizer()
    table = make_table(emb_initializer="zeros", optimizer=se.SGD(rate))
    train_step = tf.function(lambda: step(table, lambda: se.sparse_lookup(table, 1), optimizer))
    train_step()
    rate.assign(0.25)
    train_step()
    assert firsts(table) == {1: -1.25}


def in_cond(lookup):
    return tf.cond(tf.random.uniform([]) < 2, lambda: lookup([1, 1]), lambda: lookup([2]))


def in_loop(lookup):
    return tf.map_fn(lambda _: lookup([1]) / 64, tf.range(128), fn_output_signature=tf.float32)


def in_function(lookup):
    return tf.function(lambda: lookup([1, 1]))()


@pytest.mark.parametrize(
    ("wrapper", "traced"),
    [
        *((wrapper, traced) for wrapper in (in_cond, in_function) for traced in (False, True)),
        (in_loop, True),
        pytest.param(in_loop, False, marks=pytest.mark.deep),
    ],
)
def test_lookups_in_control_flow_make_one_update(make_either, wrapper, traced):
    table = make_either(emb_initializer="zeros", optimizer=se.Adagrad(1.0, 5.0))
    optimizer = se.Optimizer()

    def run():
        step(table, lambda: wrapper(lambda ids: se.sparse_lookup(table, ids)), optimizer)

    (tf.function(run) if traced else run)()
    assert firsts(table) == {1: pytest.approx(-2 / 3)}


def test_is_grad_false_adds_rows_but_no_gradient(make_either):
    table = make_either(emb_initializer="zeros")
    step(table, lambda: se.sparse_lookup(table, [1]) + se.sparse_lookup(table, [2], is_grad=False))
    assert firsts(table) == {1: -1, 2: 0}


def gradient_of(table, ids, factor=1.0):
    with tf.GradientTape() as tape:
        loss = factor * tf.reduce_sum(se.sparse_lookup(table, ids))
    return tape.gradient(loss, table.trainable_variables[0])


def apply(table, gradient):
    se.Optimizer().apply([gradient], table.trainable_variables)


def test_only_the_gradient_that_is_given_is_applied(make_either):
    table = make_either(emb_initializer="zeros")
    gradient_of(table, [1, 2])
    with tf.GradientTape(persistent=True) as tape:
        loss = tf.reduce_sum(se.sparse_lookup(table, [1]))
    twice = [tape.gradient(loss, table.trainable_variables[0]) for _ in range(2)]
    apply(table, twice[1])
    assert firsts(table) == {1: -1, 2: 0}


def test_gradients_can_be_scaled_and_added_by_hand(make_either):
    table = make_either(emb_initializer="zeros")
    apply(table, (gradient_of(table, [1, 2], 8.0) / 8 + 3 * gradient_of(table, [2])) / 2)
    assert firsts(table) == pytest.approx({1: -0.5, 2: -2})


def test_clipping_one_lookup_by_its_norm_by_hand_is_exact(make_either):
    table = make_either(1, emb_initializer="zeros")
    apply(table, tf.clip_by_norm(gradient_of(table, [1] * 3 + [2] * 4), 1.0))
    assert firsts(table) == pytest.approx({1: -0.6, 2: -0.8})


@pytest.mark.parametrize(
    "change",
    [
        lambda table, gradient: tf.clip_by_value(gradient, -0.1, 0.1),
        lambda table, gradient: gradient + 1e-3,
        lambda table, gradient: tf.clip_by_norm(gradient + gradient_of(table, [1, 2]), 0.7),
        lambda table, gradient: gradient_of(make_table(), [1]),
        lambda table, gradient: (apply(table, gradient), gradient)[1],
    ],
    ids=["clipped by value", "shifted", "two clipped", "another table's", "applied twice"],
)
def test_a_gradient_that_cannot_be_honoured_is_refused(make_either, change):
    table = make_either()
    gradient = change(table, gradient_of(table, [1]))
    before = contents(table)
    with pytest.raises(tf.errors.FailedPreconditionError, match="gradient"):
        apply(table, gradient)
    assert contents(table) == before


def test_gradients_that_are_never_applied_are_let_go():
    table = make_table()
    for _ in range(20):
        gradient_of(table, [1])
        train(table, [1])
    assert table.stats()["pending_gradients"] <= 4


def test_a_pending_gradient_goes_with_its_row(make):
    table = make(emb_initializer="zeros")
    gradient = gradient_of(table, [1, 2])
    table.remove([1])
    se.sparse_lookup(table, [1, 3, 4, 5, 6, 7])
    apply(table, gradient)
    assert firsts(table) == {1: 0, 2: -1, 3: 0, 4: 0, 5: 0, 6: 0, 7: 0}


def test_a_plain_keras_optimizer_is_refused():
    table = make_table()
    with pytest.raises(ValueError, match="Wrap it"):
        keras.optimizers.SGD().apply([gradient_of(table, [1])], table.trainable_variables)


SETTINGS = [
    {"clipvalue": 0.4},
    {"clipnorm": 0.7},
    {"global_clipnorm": 0.7},
    {"gradient_accumulation_steps": 3},
]
COMBINED_SETTINGS = [
    {"global_clipnorm": 0.7, "loss_scale_factor": 64.0},
    {"gradient_accumulation_steps": 2, "clipnorm": 0.7, "loss_scale_factor": 8.0},
]


@pytest.mark.parametrize(
    ("settings", "traced"),
    [
        *((settings, False) for settings in SETTINGS + COMBINED_SETTINGS),
        *((settings, True) for settings in COMBINED_SETTINGS),
        *(pytest.param(settings, True, marks=pytest.mark.deep) for settings in SETTINGS),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else None,
)
def test_the_dense_optimizers_settings_cover_the_table(make_either, settings, traced):
    table = make_either(3, optimizer=se.Adagrad(0.2))
    dense = keras.Variable(peek(table, range(8)))

    def run(lookup, variable, optimizer):
        head = keras.Variable([1.0, -2.0, 0.5])

        def train_step(ids):
            with tf.GradientTape() as tape:
                scores = (lookup(ids) + lookup(ids[::-1] // 2)) * head
                loss = optimizer.scale_loss(tf.reduce_sum((scores - 1) ** 2))
            grads = map(tf.convert_to_tensor, tape.gradient(loss, [variable, head]))
            optimizer.apply_gradients(zip(grads, [variable, head], strict=True))

        train_step = tf.function(train_step) if traced else train_step
        for ids in np.random.default_rng(0).integers(0, 8, (6, 5)):
            train_step(ids)
        return head.numpy(), int(optimizer.iterations)

    ours = se.Optimizer(keras.optimizers.Adagrad(0.2, **settings))
    head, steps = run(lambda ids: se.sparse_lookup(table, ids), table.trainable_variables[0], ours)
    expected = run(
        lambda ids: tf.gather(dense, ids), dense, keras.optimizers.Adagrad(0.2, **settings)
    )
    close(head, expected[0])
    close(peek(table, range(8)), dense.numpy())
    assert steps == expected[1] == table.stats()["step"]


def test_dynamic_loss_scaling_skips_a_step_that_overflows(make_either):
    table = make_either(emb_initializer="zeros")
    optimizer = keras.optimizers.LossScaleOptimizer(se.Optimizer())
    for factor in 1.0, 1e38, 2.0:
        loss = lambda: optimizer.scale_loss(factor * se.sparse_lookup(table, [1]))  # noqa: B023, E731
        step(table, loss, optimizer)
    assert firsts(table) == {1: -3}
    assert table.stats()["step"] == 2


@pytest.mark.parametrize(
    ("dense", "message"),
    [
        (lambda: se.SGD(0.1), "plain Keras optimizer"),
        (lambda: keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD()), "outside"),
        (lambda: keras.optimizers.SGD(global_clipnorm=1, gradient_accumulation_steps=2), "both"),
    ],
)
def test_a_dense_optimizer_that_cannot_be_honoured_is_refused(dense, message):
    with pytest.raises((TypeError, ValueError), match=message):
        se.Optimizer(dense())


def test_dense_variables_need_a_dense_optimizer():
    with pytest.raises(ValueError, match="dense="):
        se.Optimizer().apply([tf.ones(2)], [tf.Variable([1.0, 2.0])])


def test_a_second_derivative_through_a_table_is_refused(make_either):
    table = make_either()
    with tf.GradientTape() as outer:
        with tf.GradientTape() as inner:
            loss = tf.reduce_sum(se.sparse_lookup(table, [1]) ** 2)
        [gradient] = inner.gradient(loss, table.trainable_variables)
    with pytest.raises(ValueError, match="differentiated again"):
        outer.gradient(gradient, table.trainable_variables)
