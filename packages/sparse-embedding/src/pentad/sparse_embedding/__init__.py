"""Embedding tables for TensorFlow whose ids have no bound.

Every id gets its own row, on a device, in memory or on disk, on one worker or many, and the rows
train as those of one dense variable would.
"""

# First, for its plain error where TensorFlow is missing.
from . import _native  # noqa: F401
from ._checkpoint import load, save
from ._export import export
from ._features import FeatureSpec
from ._layer import Embedding, EvictionCallback
from ._lookup import lookup_many, sparse_lookup
from ._optimizer import Optimizer
from ._rules import SGD, Adagrad, Adam, Ftrl, RowwiseAdagrad
from ._table import Table, create_table

__all__ = [
    "SGD",
    "Adagrad",
    "Adam",
    "Embedding",
    "EvictionCallback",
    "FeatureSpec",
    "Ftrl",
    "Optimizer",
    "RowwiseAdagrad",
    "Table",
    "create_table",
    "export",
    "load",
    "lookup_many",
    "save",
    "sparse_lookup",
]
