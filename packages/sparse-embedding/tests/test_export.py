import keras
import numpy as np
import pytest
import tensorflow as tf
from _common import INT64_MAX, INT64_MIN, close
from _tables import form_options, make_table, operators, train

import pentad.sparse_embedding as se

IDS = np.array([[1, 2, 0], [INT64_MIN, INT64_MAX, -5], [3, 999, 0]])


def trained_model(**options):
    inputs = {
        "ids": keras.Input((3,), dtype="int64", name="ids"),
        "word": keras.Input((), dtype="string", name="word"),
    }
    bags = se.Embedding(5, combiner="sqrtn", padding_keys=0, **options)(inputs["ids"])
    words = se.Embedding(5, serving_default_value=0.5)(inputs["word"])
    known = keras.layers.StringLookup(vocabulary=["a"], output_mode="one_hot")(inputs["word"])
    joined = keras.layers.Dropout(0.5)(keras.layers.Concatenate()([bags, words]))
    model = keras.Model(inputs, keras.layers.Dense(2)(joined) + keras.ops.cast(known, "float32"))
    model.compile(se.Optimizer("adam"), "mse")
    model.train_on_batch(
        {"ids": np.arange(9).reshape(3, 3), "word": tf.constant(list("abb"))}, np.ones((3, 2))
    )
    return model, {"ids": tf.constant(IDS), "word": tf.constant(list("abz"))}


@pytest.mark.parametrize("form", [pytest.param("growing", marks=pytest.mark.deep), "all-tiers"])
def test_an_export_has_stock_operators_and_the_same_outputs(form, tmp_path):
    model, inputs = trained_model(**form_options(form, tmp_path / "ssd"))
    se.export(model, tmp_path / "export")
    loaded = tf.saved_model.load(tmp_path / "export")
    close(loaded.serve(inputs), model(inputs))
    close(loaded.signatures["serving_default"](**inputs)["output_0"], model(inputs))
    assert not [name for name in operators(tmp_path / "export") if name.startswith("Pentad")]


@pytest.mark.parametrize("form", [pytest.param("growing", marks=pytest.mark.deep), "all-tiers"])
def test_the_keras_export_holds_its_own_copy_of_the_tables(form, tmp_path):
    model, inputs = trained_model(**form_options(form, tmp_path / "ssd"))
    expected = model(inputs)
    model.export(tmp_path / "export", verbose=False)
    loaded = tf.saved_model.load(tmp_path / "export")
    model.train_on_batch(inputs, np.ones((3, 2)))
    close(loaded.serve(inputs), expected)
    assert not np.allclose(model(inputs), expected)
    assert "PentadFetch" in operators(tmp_path / "export")


@pytest.mark.parametrize("rows", [0, 5])
def test_a_function_exports_with_the_same_initial_rows_bit_for_bit(rows, tmp_path):
    table = make_table(37, seed=INT64_MIN + 3)
    train(table, range(rows))

    @tf.function(input_signature=[tf.RaggedTensorSpec([None, None], tf.int64)])
    def rows_of(ids):
        return {"rows": se.sparse_lookup(table, ids, is_train=False)}

    random = np.random.default_rng(0).integers(INT64_MIN, INT64_MAX, 500)
    ids = tf.ragged.constant([IDS.ravel(), [], random], tf.int64)
    expected = rows_of(ids)["rows"]
    se.export(rows_of, tmp_path)
    loaded = tf.saved_model.load(tmp_path)
    assert loaded.serve(ids)["rows"].to_list() == expected.to_list()


def test_an_export_runs_in_a_session_as_a_model_server_loads_it(tmp_path):
    model, inputs = trained_model()
    se.export(model, tmp_path)
    feeds = {name: value.numpy() for name, value in inputs.items()}
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        graph = tf.compat.v1.saved_model.load(session, ["serve"], str(tmp_path))
        signature = graph.signature_def["serving_default"]
        feeds = {signature.inputs[name].name: value for name, value in feeds.items()}
        served = session.run(signature.outputs["output_0"].name, feeds)
    close(served, model(inputs))


def test_what_cannot_be_exported_is_refused(tmp_path):
    table = make_table()
    with pytest.raises(ValueError, match="input_signature"):
        se.export(se.Embedding(2), tmp_path)
    with pytest.raises(ValueError, match="live table"):
        se.export(
            lambda x: x + table.size(), tmp_path, input_signature=[tf.TensorSpec([], tf.int64)]
        )


def test_an_export_refuses_the_ids_that_a_float_input_rounds(tmp_path):
    model = keras.Sequential([keras.Input((), dtype="int64"), se.Embedding(2)])
    se.export(model, tmp_path, input_signature=[tf.TensorSpec([None], tf.float64)])
    served, ids = tf.saved_model.load(tmp_path), np.array([3, 2**24 - 1])
    close(served.serve(ids.astype("float64")), model(ids))
    with pytest.raises(tf.errors.InvalidArgumentError, match="int64 input"):
        served.serve(np.array([2.0**53 + 2]))
