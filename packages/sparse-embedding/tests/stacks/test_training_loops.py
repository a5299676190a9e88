"""However a program finds its variables and steps them, a table trains, raises or warns."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from _common import close, contents
from _tables import make_table, peek
from _twins import IDS, VOCABULARY, fit, layers, model_on, same_outputs

import pentad.sparse_embedding as se

pytestmark = pytest.mark.filterwarnings("error:.*table")
MODES = pytest.mark.parametrize("mode", [lambda f: f, tf.function], ids=["eager", "traced"])


class Tower(tf.Module):
    def __init__(self, source):
        super().__init__()
        self.sources, self.scale = {"items": [source]}, tf.Variable(2.0)

    def __call__(self, ids):
        [source] = self.sources["items"]
        if isinstance(source, se.Table):
            return self.scale * se.sparse_lookup(source, ids)
        return self.scale * (source(ids) if callable(source) else tf.gather(source, ids))


def run(tower, optimizer, mode, find=lambda tower, tape: tower.trainable_variables, steps=3):
    @mode
    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((tower(IDS) - 1) ** 2)
        variables = find(tower, tape)
        grads = [tf.convert_to_tensor(g) for g in tape.gradient(loss, variables)]
        optimizer.apply_gradients(zip(grads, variables, strict=True))

    for _ in range(steps):
        step()


@MODES
@pytest.mark.parametrize("held", ["table", "layer"])
@pytest.mark.parametrize("watched", [False, True])
def test_a_modules_variables_and_a_tapes_train_the_rows(watched, held, mode, tmp_path):
    layer, stock = layers()
    ours = Tower(layer if held == "layer" else layer.table)
    twin = Tower(tf.Variable(stock.get_weights()[0]))
    options = {"find": lambda tower, tape: tape.watched_variables()} if watched else {}
    run(ours, se.Optimizer(keras.optimizers.Adagrad(0.2)), mode, **options)
    run(twin, keras.optimizers.Adagrad(0.2), mode, **options)
    close(ours.scale * peek(layer.table, range(VOCABULARY)), twin(np.arange(VOCABULARY)))
    se.save(ours, tmp_path), se.load(loaded := layers()[0], tmp_path)
    assert contents(loaded.table) == contents(layer.table)


@MODES
@pytest.mark.parametrize(
    "stock",
    [
        keras.optimizers.Adam,
        lambda: keras.optimizers.SGD(gradient_accumulation_steps=2),
        lambda: keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD()),
        lambda: tf.compat.v1.train.GradientDescentOptimizer(0.1),
    ],
    ids=["adam", "accumulating", "loss scale", "tf1"],
)
@pytest.mark.parametrize("inner", [False, True])
def test_a_stock_optimizer_is_refused(inner, stock, mode):
    table = make_table()
    options = {} if inner else {"find": lambda *_: table.trainable_variables}
    with pytest.raises(ValueError, match="Wrap it"):
        run(Tower(table), stock(), mode, **options)


def test_a_table_in_a_lambda_warns_in_the_first_step():
    table = make_table(name="hidden")
    hidden = keras.layers.Lambda(lambda ids: se.sparse_lookup(table, ids), output_shape=(3, 2))
    with pytest.warns(UserWarning, match="'hidden' is looked up for training and never stepped"):
        fit(model_on(hidden))


@MODES
def test_a_table_that_a_loop_leaves_out_warns(mode):
    with pytest.warns(UserWarning, match="never stepped") as caught:
        run(Tower(make_table()), keras.optimizers.SGD(), mode, lambda t, _: [t.scale], steps=25)
    assert len([w for w in caught if "never stepped" in str(w.message)]) == 1


@MODES
def test_gradients_that_are_never_applied_warn_and_accumulated_ones_do_not(mode):
    def gradients(table, count, lookups):
        @mode
        def gradient():
            with tf.GradientTape() as tape:
                rows = [se.sparse_lookup(table, [1]) for _ in range(lookups)]
            return tape.gradient(rows, table.trainable_variables[0])

        return [gradient() for _ in range(count)]

    for count, lookups in (16, 1), (1, 30):
        table = make_table()
        se.Optimizer().apply([sum(gradients(table, count, lookups))], table.trainable_variables)
        gradients(table, 25, 1)
    with pytest.warns(UserWarning, match="never stepped"):
        gradients(make_table(), 21, 1)


def test_a_warning_that_is_an_error_stops_the_step():
    with pytest.raises(tf.errors.FailedPreconditionError, match="never stepped"):
        run(Tower(make_table()), keras.optimizers.SGD(), tf.function, lambda t, _: [t.scale], 25)


@MODES
def test_a_table_that_is_frozen_on_purpose_is_quiet_and_stays(mode):
    tower = Tower(table := make_table())
    table.trainable, before = False, peek(table, IDS)
    assert len(tower.trainable_variables) == 1
    run(tower, se.Optimizer("sgd"), mode, lambda _, tape: tape.watched_variables(), steps=25)
    close(peek(table, IDS), before)


def test_weight_decay_and_its_exclusions_reach_the_dense_optimizer():
    ours, stock = (model_on(layer) for layer in layers())
    for model in ours, stock:
        model.optimizer.weight_decay = 0.5
        model.optimizer.exclude_from_weight_decay(var_names=["bias", "embeddings"])
        fit(model)
    same_outputs(ours, stock)
    with pytest.raises(ValueError, match="clipnorm is that of dense="):
        se.Optimizer().clipnorm = 1.0


def test_swap_ema_weights_evaluates_the_dense_weights_averages():
    histories = []
    for layer in layers(trainable=False):
        model = model_on(layer, use_ema=True, ema_momentum=0.5)
        swap = keras.callbacks.SwapEMAWeights()
        histories.append(fit(model, epochs=2, validation_split=0.25, callbacks=[swap]))
    close(*(history["val_loss"] for history in histories))

    model, seen = model_on(layers()[0], use_ema=True, ema_momentum=0.5), []
    kernel = model.get_layer("top").kernel
    note = keras.callbacks.LambdaCallback()
    note.on_test_begin = lambda logs: seen.append(kernel.numpy())
    with pytest.warns(match="stay as they are"), pytest.warns(match="keeps its latest rows"):
        fit(model, validation_split=0.25, callbacks=[keras.callbacks.SwapEMAWeights(), note])
    # At its end, fit overwrites the weights with their averages.
    close(seen[0], kernel.numpy())


@pytest.mark.parametrize("penalty", [tf.nn.l2_loss, tf.norm, keras.regularizers.L1(1e-6)])
def test_a_penalty_over_all_variables_is_refused_before_a_row_changes(penalty):
    table = make_table()
    before, variables = peek(table, [1]), table.trainable_variables
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(se.sparse_lookup(table, [1])) + 1e-6 * penalty(variables[0])
    with pytest.raises(tf.errors.FailedPreconditionError, match="out of a penalty"):
        se.Optimizer().apply(tape.gradient(loss, variables), variables)
    close(peek(table, [1]), before)


def test_a_regularizer_or_a_constraint_on_a_tables_variable_says_that_it_has_no_rows():
    [variable] = make_table().trainable_variables
    with pytest.raises(ValueError, match="activity_regularizer"):
        variable.regularizer = keras.regularizers.L2()
    for each in variable, variable.value:
        with pytest.warns(UserWarning, match="stay as they are"):
            each.assign(tf.clip_by_value(each, -1, 1))


def test_weight_decay_warns_unless_the_table_is_excluded():
    variables = (tower := Tower(make_table())).sources["items"][0].trainable_variables
    find = lambda *_: [*variables, tower.scale]  # noqa: E731
    with pytest.warns(UserWarning, match="does not decay"):
        run(tower, se.Optimizer("adamw"), lambda f: f, find, steps=1)
    for exclusion in {"var_list": variables}, {"var_names": ["rows"]}:
        (optimizer := se.Optimizer("adamw")).exclude_from_weight_decay(**exclusion)
        run(tower, optimizer, lambda f: f, find, steps=1)
