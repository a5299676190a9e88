"""Tables in every arrangement of tiers, and short ways to train and read them."""

import os

import tensorflow as tf
from _common import optimizers_of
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

OPTIMIZERS = optimizers_of(se)
FullError, DamagedError = tf.errors.ResourceExhaustedError, tf.errors.DataLossError


def form_options(form, folder=None, device="CPU:1"):
    options = dict(FORMS[form])
    if "device" in options:
        options["device"] = device
    if "ssd_vocabulary_size" in options:
        options["ssd_data_path"] = folder
    return options


def make_table(dim=2, form="growing", folder=None, device=None, **options):
    defaults = {"key_dtype": tf.int64, "name": "t", "emb_initializer": "random_normal", "seed": 1}
    defaults |= {"optimizer": se.SGD(1.0), **form_options(form, folder, device or "CPU:1")}
    if "device_vocabulary_size" in options:
        defaults.setdefault("device", device)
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


def visit(table, ids, timestamp=None, **config):
    """A training lookup without a gradient."""
    se.sparse_lookup(table, ids, timestamp=timestamp, access_and_evict_config=config)


class Trainer:
    """Accumulates the gradients of lookups, and applies them in one step."""

    def __init__(self, table):
        self.table, self._optimizer, self._tickets = table, se.Optimizer(), []

    def backward(self, ids, gradient, **options):
        with tf.GradientTape() as tape:
            rows = se.sparse_lookup(self.table, ids, **options)
        gradient = tf.broadcast_to(gradient, rows.shape)
        self._tickets.append(tape.gradient(rows, self.table.trainable_variables[0], gradient))
        return rows.numpy()

    def step(self):
        self._optimizer.apply([tf.add_n(self._tickets)], self.table.trainable_variables)
        self._tickets = []


def peek(table, ids, **options):
    return se.sparse_lookup(table, ids, is_train=False, **options).numpy()


def operators(folder):
    """Those that a SavedModel uses."""
    saved = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    return {op.name for op in saved.meta_graphs[0].meta_info_def.stripped_op_list.op}


def resident_bytes():
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
