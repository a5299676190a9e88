"""Training in TF1 graphs, which run in a `Session`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from ._table.store import Store, merged_groups
from ._table.variable import inner_of, store_of
from ._training import update

__all__ = ["Optimizer"]

_v1 = tf.compat.v1


class Optimizer(tf.compat.v1.train.Optimizer):
    """Updates each table once a step by its own optimizer, and other variables by `dense`.

    Args:
        dense: a `tf.compat.v1.train.Optimizer`. It may be left out if there are only tables.
        name: names the operations.

    Examples:
        >>> import pentad.sparse_embedding as se
        >>> with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        ...     table = se.create_table(tf.int64, 1, "t", "zeros", optimizer=se.SGD(0.5))
        ...     loss = tf.reduce_sum(se.sparse_lookup(table, [7, 7, 9]))
        ...     train = se.v1.Optimizer().minimize(loss)
        ...     session.run(tf.compat.v1.global_variables_initializer())
        ...     session.run(train)
        ...     session.run(table.items())[1].tolist()
        [[-1.0], [-0.5]]
    """

    def __init__(self, dense: Any = None, name: str = "SparseOptimizer") -> None:
        if not isinstance(dense, _v1.train.Optimizer | None) or isinstance(dense, Optimizer):
            raise TypeError(
                f"dense={dense!r} is not a plain tf.compat.v1.train.Optimizer. A table's own "
                "optimizer goes to create_table, as optimizer="
            )
        if isinstance(dense, _v1.mixed_precision.MixedPrecisionLossScaleOptimizer):
            raise ValueError(
                "dense is a MixedPrecisionLossScaleOptimizer, which has to skip the tables' steps "
                "too. Put it outside: MixedPrecisionLossScaleOptimizer(Optimizer(inner), ...)"
            )
        super().__init__(use_locking=False, name=name)
        self.dense = dense
        if dense is not None:
            self._track_trackable(dense, "dense")

    def compute_gradients(
        self, loss: Any, var_list: Any = None, *args: Any, **kwargs: Any
    ) -> list[tuple[Any, Any]]:
        """Pairs of a gradient and a variable. A table's gradient may be scaled, or summed."""
        if var_list is not None:
            var_list = [inner_of(variable) for variable in tf.nest.flatten(var_list)]
        source: Any = super() if self.dense is None else self.dense
        pairs = source.compute_gradients(loss, var_list, *args, **kwargs)
        # A step then waits for all the loss's lookups, even those that give no gradient.
        with tf.control_dependencies([] if callable(loss) else [loss]):
            return [(g if g is None or not store_of(v) else tf.identity(g), v) for g, v in pairs]

    def apply_gradients(
        self,
        grads_and_vars: Iterable[tuple[Any, Any]],
        global_step: Any = None,
        name: str | None = None,
    ) -> Any:
        """The operation that takes one step, and then adds 1 to `global_step`."""
        pairs = [(g, inner_of(v)) for g, v in grads_and_vars if g is not None]
        if not pairs:
            raise ValueError("No gradients provided for any variable.")
        dense = [(g, v) for g, v in pairs if store_of(v) is None]
        if dense and self.dense is None:
            raise ValueError(
                f"{dense[0][1].name!r} is not a table's variable, so dense= needs an optimizer: "
                "v1.Optimizer(tf.compat.v1.train.AdamOptimizer())"
            )
        with tf.name_scope(self.get_name()):
            updates = _step_tables(pairs)
        with tf.control_dependencies(updates):
            if dense and self.dense is not None:
                return self.dense.apply_gradients(dense, global_step, name)
            counted = [] if global_step is None else [_v1.assign_add(global_step, 1)]
            step = tf.group(*updates, *counted, name=name or self.get_name())
        if not tf.executing_eagerly():
            _v1.add_to_collection(_v1.GraphKeys.TRAIN_OP, step)
        return step

    def get_slot(self, var: Any, name: str) -> Any:
        """A slot of `dense`. A table keeps its optimizer state beside its rows."""
        return None if self.dense is None else self.dense.get_slot(var, name)

    def get_slot_names(self) -> list[str]:
        """Those of `dense`."""
        return [] if self.dense is None else list(self.dense.get_slot_names())

    def variables(self) -> list[Any]:
        """Those of `dense`."""
        return [] if self.dense is None else list(self.dense.variables())


def _step_tables(pairs: list[tuple[Any, Any]]) -> list[tf.Tensor]:
    tickets: dict[Store, list[tf.Tensor]] = {}
    for gradient, variable in pairs:
        if store := store_of(variable):
            tickets.setdefault(store, []).append(tf.cast(gradient, tf.float32))
    stores = list(tickets)
    replicas = tf.distribute.get_strategy().num_replicas_in_sync
    if replicas > 1 or any(store.workers.count > 1 for store in stores):
        raise ValueError(
            "v1.Optimizer trains on one replica of one worker. For more, use "
            "pentad.sparse_embedding.Optimizer with tf.function"
        )
    updates = []
    for positions in merged_groups(stores):
        group = [stores[position] for position in positions]
        sums = [tf.add_n(tickets[store]) for store in group]
        updates.append(update.apply(update.take_pending(group, sums, resident=True)))
    return updates
