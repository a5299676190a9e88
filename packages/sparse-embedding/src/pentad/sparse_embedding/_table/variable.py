"""The one small variable that stands for all of a table's rows among Keras's weights."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any, NoReturn

import keras

from .._binding.library import TICKET_SIZE
from .store import Store


class TableVariable(keras.Variable):
    """Its gradient is a ticket for the rows' gradient, which is pending in the core."""

    def __init__(self, store: Store) -> None:
        super().__init__(
            "zeros", shape=(TICKET_SIZE,), dtype="float32", autocast=False, name="rows"
        )
        self.store = store

    @property
    def constraint(self) -> Callable[[Any], NoReturn]:
        """A Keras optimizer runs this after stepping the variable, which ours never does."""
        return self._refuse_step

    def _refuse_step(self, value: Any) -> NoReturn:
        raise ValueError(
            f"a Keras optimizer cannot update the table {self.store.name!r}. Wrap it: "
            "pentad.sparse_embedding.Optimizer(keras.optimizers.Adam())"
        )

    def assign(self, value: Any) -> Any:
        """Only `set_weights` has a reason to call this."""
        warnings.warn(
            f"the rows of the table {self.store.name!r} stay as they are: get_weights "
            "and set_weights leave them out, and so does restore_best_weights. Use "
            "ModelCheckpoint, or save_weights and load_weights",
            stacklevel=2,
        )
        return super().assign(value)


def store_of(variable: Any) -> Store | None:
    """The table that a variable stands for, if any."""
    return variable.store if isinstance(variable, TableVariable) else None
