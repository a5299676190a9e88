"""Loads the compiled operators, and names the constants that they share with Python."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import os
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar, cast

from .._core import c_interface, diagnostics
from .._core.errors import DamagedError, FullError

try:
    import tensorflow as tf
except ModuleNotFoundError as error:
    if error.name != "tensorflow":
        raise
    raise ImportError(
        "pentad.sparse_embedding needs TensorFlow 2.16 or later. Install your own, or the extra "
        "pentad-sparse-embedding[cpu] or pentad-sparse-embedding[cuda]. For PyTorch, install "
        "pentad-sparse-embedding[torch] and import pentad.sparse_embedding.torch"
    ) from None

import keras

if keras.backend.backend() != "tensorflow":
    raise ImportError(
        f"pentad.sparse_embedding needs Keras on TensorFlow, not on {keras.backend.backend()}. "
        "Set KERAS_BACKEND=tensorflow"
    )

if tuple(map(int, keras.__version__.split(".")[:2])) < (3, 12):
    raise ImportError(
        f"pentad.sparse_embedding needs Keras 3.12 or later, not {keras.__version__}. Upgrade it, "
        "as the extra pentad-sparse-embedding[cpu] does"
    )

_PATH = c_interface.path_of("_operators.so")
ops: Any = tf.load_op_library(_PATH)
if not hasattr(ops, "PentadCreate"):
    raise ImportError(
        f"pentad.sparse_embedding needs TensorFlow 2.16 or later, not {tf.__version__}"
    )

# The same library has the C interface, for the tables that its operators make.
LIBRARY = c_interface.Library(_PATH)

HOST = "/device:CPU:0"
TICKET_SIZE = 2048
# The value of a table's variable: too small to move a loss, but not zero, so that a penalty on the
# variable leaves a gradient, which the update refuses.
ANCHOR_VALUE = 2.0**-30
FAILURE_WORDS = 128
# The name that makes a resource handle unlike any other, each time that its operator runs.
ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"

_Function = TypeVar("_Function", bound=Callable[..., Any])


@ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_char_p, ctypes.c_int32, ctypes.c_void_p, ctypes.c_size_t)
def _warn(table_name: bytes, symptom: int, message: int, room: int) -> bool:
    """Operators call this from TensorFlow's threads, so a graph needs no Python in it to warn."""
    try:
        diagnostics.warn(table_name.decode(), diagnostics.Symptom(symptom))
    except Warning as error:
        text = str(error).encode()[:room]
        ctypes.memmove(message, text, len(text))
        return False
    return True


_on_warning = ctypes.CDLL(_PATH).pentad_on_warning
_on_warning(_warn)
atexit.register(_on_warning, None)


@contextlib.contextmanager
def as_tensorflow_errors() -> Iterator[None]:
    try:
        yield
    except FullError as error:
        raise tf.errors.ResourceExhaustedError(None, None, str(error)) from None
    except DamagedError as error:
        raise tf.errors.DataLossError(None, None, str(error)) from None


def unconverted(function: _Function) -> _Function:
    """Keeps AutoGraph out: nothing here needs it, and it would add seconds to the first trace."""
    return cast(_Function, tf.autograph.experimental.do_not_convert(function))


class Resource(tf.saved_model.experimental.TrackableResource):
    """A handle that is released with its owner, and that a SavedModel makes anew."""

    @property
    def handle(self) -> tf.Tensor:
        return self.resource_handle

    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        # TensorFlow cannot run operators by then, and the core drops its tables at exit.
        if not exiting():
            super().__del__()


def empty(dtype: tf.DType) -> tf.Tensor:
    """An optional input that is left out."""
    return tf.constant([], dtype)


def strings(items: Iterable[str | os.PathLike[str]]) -> tf.Tensor:
    """Text as bytes, since TensorFlow 2.16's C API cannot read a string tensor."""
    return tf.constant(c_interface.strings(items))


def shaped(tensor: tf.Tensor, *shape: int | None) -> tf.Tensor:
    """Gives an operator's output its static shape, which the C API cannot infer."""
    if not tf.executing_eagerly():
        tensor.set_shape(shape)
    return tensor


def fresh_name() -> str:
    """A name that no other resource has."""
    # Loading a SavedModel adds a suffix to every name, which would join all that are anonymous.
    return ANONYMOUS if tf.executing_eagerly() else f"pentad_{uuid.uuid4().hex}"


def new_handle(name: str | None = None, dtype: tf.DType = tf.float32) -> tf.Tensor:
    """The handle of a variable. No distribution strategy mirrors it."""
    return tf.raw_ops.VarHandleOp(
        dtype=dtype, shape=tf.TensorShape(None), shared_name=name or fresh_name()
    )


def or_empty(tensor: tf.Tensor | None, dtype: tf.DType) -> tf.Tensor:
    return empty(dtype) if tensor is None else tensor
