"""The TensorFlow front end's public names. Importing it registers the operators and layers."""

# First, for its plain error where TensorFlow is missing.
from ._binding import library as _library  # noqa: F401

# isort: split
from . import _pickle_aliases, v1  # noqa: F401
from ._checkpoint.manager import CheckpointManager
from ._checkpoint.save_load import load, save, scan
from ._core.features import FeatureSpec
from ._core.native_table import Records
from ._keras.callbacks import CheckpointCallback, EvictionCallback
from ._keras.embedding import Embedding
from ._lookup.lookup import lookup_many, sparse_lookup
from ._serving.export import export
from ._serving.feed import Feed
from ._table.optimizers import SGD, Adagrad, Adam, Ftrl, RowwiseAdagrad
from ._table.table import Table, create_table
from ._training.optimizer import Optimizer

__all__ = [
    "SGD",
    "Adagrad",
    "Adam",
    "CheckpointCallback",
    "CheckpointManager",
    "Embedding",
    "EvictionCallback",
    "FeatureSpec",
    "Feed",
    "Ftrl",
    "Optimizer",
    "Records",
    "RowwiseAdagrad",
    "Table",
    "create_table",
    "export",
    "load",
    "lookup_many",
    "save",
    "scan",
    "sparse_lookup",
]
