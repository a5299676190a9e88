"""Embedding tables for TensorFlow and PyTorch whose ids have no bound.

Every id gets its own row, on a device, in memory or on disk, on one worker or many, and the rows
train as those of one dense variable would. The names here are for TensorFlow and Keras;
`pentad.sparse_embedding.torch` has PyTorch's.
"""

import importlib as _importlib
import typing as _typing

from ._core.frameworks import wants_tensorflow as _wants_tensorflow

# A program may import this package only to load a Keras file or a SavedModel that has tables.
if _typing.TYPE_CHECKING or _wants_tensorflow(__name__):
    from ._tensorflow import *  # noqa: F403
    from ._tensorflow import __all__ as __all__
else:

    def __getattr__(name):
        if name != "torch" and (name == "__all__" or not name.startswith("_")):
            front_end = _importlib.import_module("._tensorflow", __name__)
            if name in ("__all__", "v1", *front_end.__all__):
                return getattr(front_end, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
