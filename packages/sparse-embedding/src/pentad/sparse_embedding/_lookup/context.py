"""What a lookup learns from the Keras model and the gradient tape around it."""

from __future__ import annotations

import contextvars
import functools
import inspect
import traceback
import warnings
from collections.abc import Callable
from typing import Any, TypeVar, cast

import keras
import tensorflow as tf
from keras.src.backend.common import global_state
from tensorflow.python.eager import record

from .._binding.library import HOST, ops
from .._core.diagnostics import Symptom, warn
from .._distributed.files import save_whole_files
from .._distributed.logs import share_logs
from .._table.table import Table, tables_in
from .fetch import Found

_Function = TypeVar("_Function", bound=Callable[..., Any])
# Large ids that fit a float32 count as rounded once chance would give them one time in 2^10.
_BITS_OF_EVIDENCE = 10

# While `export` traces a model: for a table, the function that fetches keys from its copy.
EXPORTING: contextvars.ContextVar[Callable[[Table], Callable[[tf.Tensor], Found]] | None] = (
    contextvars.ContextVar("exporting", default=None)
)


def _keras_call() -> Any:
    """The running call of a layer: its outermost `entry_layer`, and `training` if it was given."""
    return global_state.get_global_attribute("current_call_ctx")


def _model() -> keras.Model | None:
    layer = getattr(_keras_call(), "entry_layer", None)
    return layer if isinstance(layer, keras.Model) else None


def follows_keras(lookup: _Function) -> _Function:
    """Where the caller leaves `is_train` out, it is false in a Keras model's inference."""
    position = list(inspect.signature(lookup).parameters).index("is_train")

    @functools.wraps(lookup)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if len(args) <= position and "is_train" not in kwargs and _in_inference():
            kwargs["is_train"] = False
        return lookup(*args, **kwargs)

    return cast(_Function, wrapper)


def _in_inference() -> bool:
    call = _keras_call()
    training = getattr(call, "training", None)
    if call is None or training or record.could_possibly_record():
        return False
    if training is None and _model() is None:
        return False
    if tf.executing_eagerly():
        return True
    # A trace is used again, so it may rely only on what holds for each of its calls.
    names = [frame.f_code.co_name for frame, _ in traceback.walk_stack(inspect.currentframe())]
    traced = names[: names.index("trace_function")] if "trace_function" in names else names
    if "predict_step" in traced or "test_step" in traced:
        return True
    if "predict_step" in names or "test_step" in names:
        warnings.warn(
            "a lookup in a tf.function of its own cannot follow the model's `training`, so it adds "
            "rows in inference too. Pass is_train=training",
            stacklevel=3,
        )
        return False
    return training is not None and _holds_call(call.entry_layer)


def _holds_call(layer: keras.layers.Layer) -> bool:
    """Whether the whole call of `layer` lies inside the function that is being traced."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_code.co_name == "trace_function":
            return False
        if frame.f_code.co_name == "__call__" and frame.f_locals.get("self") is layer:
            break
    return True


def join_model(table: Table, ids: Any, keys: tf.Tensor) -> None:
    """Readies the running model for several workers, and warns if its casts may merge ids."""
    model, store = _model(), table._store
    if model is None:
        return
    # In a strategy's scope, the metrics' variables are shared already.
    if (
        store.workers.count > 1
        and model.compiled
        and model.distribute_strategy.num_replicas_in_sync == 1
    ):
        share_logs(model, store.workers)
        save_whole_files(model, store.workers.rank)
    if ids.dtype == tf.string:
        return
    inputs = tf.nest.flatten(getattr(model, "inputs", None) or [])
    if ids.dtype.size < store.key_dtype.size and any(ids.dtype == i.dtype for i in inputs):
        warn(store.name, Symptom.NARROW_INPUT)
    cast_here = tf.is_symbolic_tensor(ids) and ids.op.type == "Cast"
    certain = cast_here and ids.op.inputs[0].dtype == tf.float32
    ops.pentad_check_rounding(store.handle, keys, 1 if certain else _BITS_OF_EVIDENCE)


def expect_step(table: Table, rows: tf.Tensor) -> list[tf.Operation]:
    """Looks out for a table that is never stepped, where the core cannot tell from its gradients.

    The lookup has to run the operations that this returns.
    """
    store, model = table._store, _model()
    if store.in_graph:
        with tf.device(HOST), tf.control_dependencies([rows]):
            return [ops.pentad_note_run(store.handle)]
    if store.stepped or model is None or not record.could_possibly_record():
        return []
    # Keras's own step trains the model's weights and no others, so there is no need to wait.
    fits = model.compiled and type(model).train_step is keras.Model.train_step
    if fits and not any(own is table for own in tables_in(model)):
        warn(store.name, Symptom.NEVER_STEPPED)
    return []
