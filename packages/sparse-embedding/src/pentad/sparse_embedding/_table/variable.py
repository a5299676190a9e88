"""The one small variable that stands for all of a table's rows among a model's weights."""

from __future__ import annotations

import functools
import warnings
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

import keras
import numpy as np
import tensorflow as tf

from .._binding.library import ANCHOR_VALUE, TICKET_SIZE
from . import weights
from .graph_store import GraphStore, GraphVariable
from .store import Store


class _AnyLength(tf.TensorShape):
    """Keras compares a variable's shape with an array's, and a table's bytes have any length."""

    def __eq__(self, other: object) -> bool:
        return len(other) == 1 if isinstance(other, tuple) else bool(super().__eq__(other))

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tf.TensorShape.__hash__


class TableVariable(keras.Variable):
    """Its gradient is a ticket for the rows' gradient, which is pending in the core.

    Attributes:
        inner: the `tf.Variable` behind it, once Keras has made that. Tapes, `tf.Module` and TF1's
            collections give users that one, so it stands for the table too.
    """

    def __init__(self, store: Store) -> None:
        self.store = store
        self.inner: list[tf.Variable] = []
        value = keras.initializers.Constant(ANCHOR_VALUE)
        super().__init__(value, shape=(TICKET_SIZE,), dtype="float32", autocast=False, name="rows")
        self._track_trackable(store, "table")

    def _initialize(self, value: Any) -> None:
        store = self.store
        super()._initialize(GraphVariable(store) if isinstance(store, GraphStore) else value)
        self.inner.append(self._value)
        if not store.in_graph:
            self._value.assign = functools.partial(_keep_rows, weakref.ref(self._value))
        for variable in self._copies():
            variable._pentad_store, variable._constraint = store, self.constraint

    def _copies(self) -> list[tf.Variable]:
        """The inner variable, and under a strategy each replica's."""
        return [copy for whole in self.inner for copy in (whole, *getattr(whole, "values", ()))]

    @property
    def trainable(self) -> bool:
        return self._trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        self._trainable = bool(value)
        for variable in self._copies():
            variable._trainable = self._trainable

    @property
    def constraint(self) -> Callable[[Any], NoReturn]:
        """Keras's and TF1's optimizers run this after stepping a variable. Ours never do."""
        return functools.partial(_refuse_step, self.store.name)

    @property
    def regularizer(self) -> None:
        return None

    @regularizer.setter
    def regularizer(self, value: Any) -> None:
        if value is not None:
            raise ValueError(
                f"a regularizer cannot reach the rows of the table {self.store.name!r}. Penalize "
                "the looked-up rows with the layer's activity_regularizer, or use Ftrl's penalties"
            )

    # TF1's optimizers ask for these two on their way to the constraint.

    @property
    def _in_graph_mode(self) -> bool:
        return self.store.in_graph

    @property
    def device(self) -> str:
        return str(self.value.device)

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        """A checkpoint of a model's variables alone holds the rows too."""
        return {"table": self.store} if save_type == "checkpoint" else {}

    def _restore_from_tensors(self, restored_tensors: dict[str, tf.Tensor]) -> Any:
        """A checkpoint of 0.1.0 holds zeros, on which a penalty would go unnoticed."""
        value = tf.fill([TICKET_SIZE], ANCHOR_VALUE)
        return super()._restore_from_tensors(dict.fromkeys(restored_tensors, value))

    # `get_weights` reads `numpy`, `.h5` files read `__array__`, and both return through `assign`.

    @property
    def shape(self) -> tf.TensorShape:
        return _AnyLength([TICKET_SIZE])

    def numpy(self) -> Any:
        return weights.snapshot(self.store) if tf.executing_eagerly() else super().numpy()

    def __array__(self, dtype: Any = None, *, copy: bool | None = None) -> Any:
        whole = self.store.config.saved and tf.executing_eagerly()
        return np.asarray(self.store.serialize() if whole else self.value, dtype)

    def assign(self, value: Any) -> Any:
        store = self.store
        if tf.executing_eagerly():
            given = value.numpy() if isinstance(value, TableVariable) else value
            if isinstance(given, weights.TableWeights) and given.rows.shard == store.shard:
                weights.restore(store, given.rows)
                return self.value
            if isinstance(given, np.ndarray) and given.dtype == np.uint8:
                store.deserialize(given)
                return self.value
        return self.value.assign(value)


def _keep_rows(reference: weakref.ref[Any], value: Any, *args: Any, **kwargs: Any) -> Any:
    """The inner variable's `assign`. It cannot raise, as older lists of weights hold no rows."""
    variable: Any = reference()
    warnings.warn(
        f"the rows of the table {variable._pentad_store.name!r} stay as they are: the value given "
        "for it holds none, or only another worker's. Give set_weights the arrays of get_weights "
        "unchanged, or use save_weights and load_weights. To constrain or average rows, use "
        "table.items() and table.assign()",
        stacklevel=3,
    )
    return type(variable).assign(variable, tf.fill([TICKET_SIZE], ANCHOR_VALUE))


def _refuse_step(table_name: str, value: Any) -> NoReturn:
    raise ValueError(
        f"a stock optimizer cannot update the table {table_name!r}. Wrap it: "
        "pentad.sparse_embedding.Optimizer(keras.optimizers.Adam()), or for one of TF1, "
        "pentad.sparse_embedding.v1.Optimizer(tf.compat.v1.train.AdamOptimizer())"
    )


def store_of(variable: Any) -> Store | None:
    """The table that a variable stands for, if any."""
    if isinstance(variable, TableVariable):
        return variable.store
    return getattr(variable, "_pentad_store", None)


def inner_of(variable: Any) -> Any:
    """The `tf.Variable` behind one of Keras, or else the variable itself."""
    return variable.value if isinstance(variable, keras.Variable) else variable
