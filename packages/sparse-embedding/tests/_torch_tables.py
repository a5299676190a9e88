"""What `_tables` has for TensorFlow, in the same words, for PyTorch."""

import torch
from _common import optimizers_of

import pentad.sparse_embedding.torch as se

FORMS = {
    "growing": {},
    "fixed": {
        "host_vocabulary_size": 5002,
        "fusion_optimizer_var": False,
        "hashtable_threshold": 4,
        "shard_num": 3,
    },
    "disk": {"host_vocabulary_size": 3, "ssd_vocabulary_size": 5000},
}
OPTIMIZERS = optimizers_of(se)
FullError, DamagedError = se.FullError, se.DamagedError
_INITIALIZERS = {"zeros": torch.nn.init.zeros_, "ones": torch.nn.init.ones_, None: None}


def make_table(dim=2, form="growing", folder=None, device=None, emb_initializer=None, **options):
    defaults = {"name": "t", "seed": 1, "optimizer": se.SGD(1.0), **FORMS[form]}
    if "ssd_vocabulary_size" in defaults:
        defaults["ssd_data_path"] = folder
    options = defaults | options
    if top := options.pop("device_vocabulary_size", 0):
        options["host_vocabulary_size"] += top
    return se.Table(dim, initializer=_INITIALIZERS[emb_initializer], **options)


def _look_up(table, ids, training, access_and_evict_config=None, timestamp=None, **options):
    combiner = options.pop("combiner", None)
    kind, mode = (se.EmbeddingBag, [combiner]) if combiner else (se.Embedding, [])
    layer = kind(table.dim, *mode, initializer=torch.nn.init.zeros_, **options)
    layer.table = table
    names = ("access_threshold", "eviction_threshold", "faae_coefficient")
    before, given = table._store.policy, {name: table.stats()[name] for name in names}
    table.set_thresholds(**access_and_evict_config or {})
    try:
        return layer.train(training)(ids, timestamp=timestamp)
    except FullError:
        # In TensorFlow the thresholds are part of the lookup, and are undone with it.
        table.set_thresholds(**given)
        table._store.policy = before
        raise


def peek(table, ids, **options):
    with torch.no_grad():
        return _look_up(table, ids, False, **options).numpy()


def visit(table, ids, timestamp=None, **config):
    _look_up(table, ids, True, config, timestamp)


class Trainer:
    def __init__(self, table):
        self.table, self._optimizer = table, se.Optimizer(table)

    def backward(self, ids, gradient, **options):
        rows = _look_up(self.table, ids, True, **options)
        rows.backward(torch.as_tensor(gradient).expand_as(rows))
        return rows.detach().numpy()

    def step(self):
        self._optimizer.step()
        self._optimizer.zero_grad()


def train(table, ids, **options):
    (trainer := Trainer(table)).backward(ids, 1.0, **options)
    trainer.step()
