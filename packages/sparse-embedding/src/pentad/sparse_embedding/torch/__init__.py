"""The same tables for PyTorch. This imports neither TensorFlow nor Keras."""

import importlib.util as _util

if _util.find_spec("torch") is None:
    raise ImportError(
        "pentad.sparse_embedding.torch needs PyTorch. Install your own, or the extra "
        "pentad-sparse-embedding[torch]"
    )

from .._core.errors import DamagedError, FullError
from .._core.native_table import Records
from ._checkpoint import load, save, scan
from ._layers import Embedding, EmbeddingBag
from ._optimizer import Optimizer
from ._table import Table
from ._table_optimizers import SGD, Adagrad, Adam, Ftrl, RowwiseAdagrad

__all__ = [
    "SGD",
    "Adagrad",
    "Adam",
    "DamagedError",
    "Embedding",
    "EmbeddingBag",
    "Ftrl",
    "FullError",
    "Optimizer",
    "Records",
    "RowwiseAdagrad",
    "Table",
    "load",
    "save",
    "scan",
]
