"""Tables in every arrangement of tiers, and short ways to train and read them."""

import os

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

import pentad.sparse_embedding as se

# The upper tiers are tiny, so that a few ids move rows through all of them.
FORMS = {
    "growing": {},
    "fixed": {
        "device_vocabulary_size": 2,
        "host_vocabulary_size": 5000,
        "fusion_optimizer_var": False,
        "hashtable_threshold": 4,
        "shard_num": 3,
    },
    "disk": {"host_vocabulary_size": 3, "ssd_vocabulary_size": 5000},
    "device": {"device": True, "device_vocabulary_size": 5000, "fusion_optimizer_var": False},
    "all-tiers": {
        "device": True,
        "device_vocabulary_size": 2,
        "host_vocabulary_size": 2,
        "ssd_vocabulary_size": 5000,
    },
}

OPTIMIZERS = {
    "SGD": se.SGD(0.3),
    "Adagrad": se.Adagrad(0.3, 0.2),
    "RowwiseAdagrad": se.RowwiseAdagrad(0.3),
    "Adam": se.Adam(0.1, 0.8, 0.9, 1e-3),
    "Ftrl": se.Ftrl(0.3, -0.5, 0.2, 0.01, 0.02, 0.03, 0.04),
}

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1


def form_options(form, folder=None, device="CPU:1"):
    options = dict(FORMS[form])
    if "device" in options:
        options["device"] = device
    if "ssd_vocabulary_size" in options:
        options["ssd_data_path"] = folder
    return options


def make_table(dim=2, form="growing", folder=None, device="CPU:1", **options):
    defaults = {"key_dtype": tf.int64, "name": "t", "emb_initializer": "random_normal", "seed": 1}
    defaults |= {"optimizer": se.SGD(1.0), **form_options(form, folder, device)}
    return se.create_table(dim=dim, **{**defaults, **options})


def step(table, loss, optimizer=None):
    """One update, from the gradient of the sum of `loss()`."""
    with tf.GradientTape() as tape:
        value = tf.reduce_sum(loss())
    variables = table.trainable_variables
    (optimizer or se.Optimizer()).apply(tape.gradient(value, variables), variables)


def train(table, ids, **options):
    """One update with a gradient of 1 for each value looked up."""
    step(table, lambda: se.sparse_lookup(table, ids, **options))


def peek(table, ids, **options):
    return se.sparse_lookup(table, ids, is_train=False, **options).numpy()


def contents(table):
    keys, rows = table.items()
    return dict(zip(keys.numpy().tolist(), rows.numpy().tolist(), strict=True))


def firsts(table):
    """Each row's first value."""
    return {key: row[0] for key, row in contents(table).items()}


def close(actual, expected, tolerance=1e-5):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def operators(folder):
    """Those that a SavedModel uses."""
    saved = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    return {op.name for op in saved.meta_graphs[0].meta_info_def.stripped_op_list.op}


def resident_bytes():
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
