"""The module paths that pickles of release 0.1.0 name, so that those keep opening."""

from __future__ import annotations

import sys
import types
from typing import Any

from ._checkpoint.save_load import load, save
from ._core.features import FeatureSpec
from ._keras.callbacks import EvictionCallback
from ._keras.embedding import Embedding
from ._lookup.lookup import lookup_many, sparse_lookup
from ._serving.export import export
from ._table.optimizers import SGD, Adagrad, Adam, Ftrl, RowwiseAdagrad
from ._table.table import Table, create_table
from ._training.optimizer import Optimizer

_OLD_HOMES: dict[str, list[Any]] = {
    "_checkpoint": [load, save],
    "_export": [export],
    "_features": [FeatureSpec],
    "_layer": [Embedding, EvictionCallback],
    "_lookup": [lookup_many, sparse_lookup],
    "_optimizer": [Optimizer],
    "_rules": [SGD, Adagrad, Adam, Ftrl, RowwiseAdagrad],
    "_table": [Table, create_table],
}

for _home, _members in _OLD_HOMES.items():
    _path = f"{__package__}.{_home}"
    # Some of these are now folders, which the imports above have loaded.
    _module = sys.modules.setdefault(_path, types.ModuleType(_path))
    vars(_module).update({member.__name__: member for member in _members})
