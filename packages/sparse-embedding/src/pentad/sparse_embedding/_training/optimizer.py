"""The Keras optimizer that steps tables, and hands every other variable on."""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from .._binding.library import HOST, TICKET_SIZE, unconverted
from .._core import checks
from .._distributed.workers import Workers, local_replicas, shared_replica_context
from .._table.store import Store, merged_groups
from .._table.variable import inner_of, store_of
from . import update

# What Keras's optimizers read at each step, and so honour when it is set later.
_DENSE_SETTINGS = frozenset(
    (
        *("weight_decay", "clipnorm", "clipvalue", "global_clipnorm", "loss_scale_factor"),
        *("use_ema", "ema_momentum", "ema_overwrite_frequency", "gradient_accumulation_steps"),
    )
)


@keras.saving.register_keras_serializable("pentad.sparse_embedding")
class Optimizer(keras.optimizers.Optimizer):
    """Updates each table once a step by its own optimizer, and other variables by `dense`.

    The `loss_scale_factor`, `gradient_accumulation_steps`, `clipvalue`, `clipnorm` and
    `global_clipnorm` of `dense` cover the tables too, and clipping sees the sum over all workers.
    Its learning rate, weight decay and moving average are for the dense variables, and the last
    two warn of that. `exclude_from_weight_decay(var_names=["embeddings"])` says that it is meant.

    Args:
        dense: a Keras optimizer or its name. It may be left out if there are only tables.
        strategy: whose workers' dense gradients are summed; by default, that of the current scope
            or of the tables. Variables made outside its scope start from worker 0's values.
        average_dense: divides the summed dense gradients by the number of replicas.
        name: the optimizer's name.

    Examples:
        >>> import pentad.sparse_embedding as se
        >>> table = se.create_table(tf.int64, 1, "t", "zeros", optimizer=se.SGD(0.5))
        >>> with tf.GradientTape() as tape:
        ...     loss = tf.reduce_sum(se.sparse_lookup(table, [7, 7, 9]))
        >>> variables = table.trainable_variables
        >>> se.Optimizer().apply(tape.gradient(loss, variables), variables)
        >>> table.items()[1].numpy().tolist()
        [[-1.0], [-0.5]]
    """

    def __init__(
        self,
        dense: keras.optimizers.Optimizer | str | None = None,
        *,
        strategy: tf.distribute.Strategy | None = None,
        average_dense: bool = False,
        name: str | None = None,
    ) -> None:
        dense = _checked(dense)
        super().__init__(learning_rate=0.0, name=name)
        self.dense = dense
        self.average_dense = checks.flag("average_dense", average_dense)
        self._workers = Workers.of(strategy)

    def build(self, variables: Sequence[Any]) -> None:
        dense = [variable for variable in variables if store_of(variable) is None]
        if dense and self.dense is None:
            raise ValueError(
                f"{dense[0].name!r} is not a table's variable, so dense= needs a Keras optimizer: "
                "Optimizer(keras.optimizers.Adam())"
            )
        for store in filter(None, map(store_of, variables)):
            if self._workers.count == 1:
                self._workers = store.workers
        if dense and not self.dense.built:
            self.dense.build(dense)
            self._start_from_worker_0(dense)
        # Loading an `.h5` file builds the optimizer on no variables.
        if not (self.built and self._trainable_variables):
            super().build(list(variables))

    @unconverted
    def apply(self, grads: Sequence[Any], trainable_variables: Sequence[Any] | None = None) -> None:
        """One step, from a gradient (or None) for each variable."""
        grads = list(grads)
        variables = list(
            self._trainable_variables if trainable_variables is None else trainable_variables
        )
        if len(grads) != len(variables):
            raise ValueError(f"grads has {len(grads)} gradients for {len(variables)} variables")
        if not grads:
            return
        if all(gradient is None for gradient in grads):
            raise ValueError("No gradients provided for any variable.")
        with tf.init_scope():
            self.build(variables)
        stores, tickets = self._tickets(grads, variables)
        self._warn_of_dense_only_settings(variables)
        pairs = [(g, v) for g, v in zip(grads, variables, strict=True) if store_of(v) is None]
        dense_grads = self._reduce([g for g, _ in pairs if g is not None])
        square = 0.0
        if dense_grads and self._setting("global_clipnorm"):
            square = tf.linalg.global_norm([_coalesced(g) for g in dense_grads]) ** 2
        factor = self._step_tables(stores, tickets, square)
        if dense_grads:
            ready = iter(_scaled(dense_grads, factor * self._undo_second_sum()))
            self.dense.apply(
                [None if g is None else next(ready) for g, _ in pairs], [v for _, v in pairs]
            )
        self._iterations.assign_add(1)

    def _tickets(self, grads: list[Any], variables: list[Any]) -> tuple[list[Store], list[Any]]:
        """The tables to step, each once, and their variables' gradients."""
        found: dict[int, tuple[Store, Any]] = {}
        for gradient, variable in zip(grads, variables, strict=True):
            store = store_of(variable)
            if store is None:
                continue
            if store.in_graph:
                raise ValueError(
                    f"table {store.name!r} is in a TF1 graph: train it with "
                    "pentad.sparse_embedding.v1.Optimizer"
                )
            if store.workers.count != self._workers.count or (
                store.workers.count == 1 and Workers.of(None).count > 1
            ):
                raise ValueError(
                    f"table {store.name!r} belongs to one worker, but several train together. "
                    "Make it in the strategy's scope, or with strategy="
                )
            if gradient is None and not self._setting("gradient_accumulation_steps"):
                warnings.warn(f"There is no gradient for the table {store.name!r}", stacklevel=3)
                continue
            ticket = tf.zeros(TICKET_SIZE) if gradient is None else tf.cast(gradient, tf.float32)
            found.setdefault(id(store), (store, ticket))
        return [store for store, _ in found.values()], [ticket for _, ticket in found.values()]

    def _warn_of_dense_only_settings(self, variables: list[Any]) -> None:
        for variable in variables:
            if (store := store_of(variable)) is None:
                continue
            if self._setting("weight_decay") and not self._is_excluded(variable):
                warnings.warn(
                    f"weight_decay is for the dense variables, and the table {store.name!r} does "
                    "not decay. Penalize the looked-up rows with activity_regularizer, or say that "
                    "this is meant: exclude_from_weight_decay(var_names=['embeddings'])",
                    stacklevel=2,
                )
            if self._setting("use_ema"):
                warnings.warn(
                    f"use_ema is for the dense variables, and the table {store.name!r} keeps its "
                    "latest rows, not their moving average",
                    stacklevel=2,
                )

    def _is_excluded(self, variable: Any) -> bool:
        """From weight decay: by itself, by its name, or by the name of a stock layer's matrix."""
        pattern = self._setting("_exclude_from_weight_decay_pattern")
        listed = self._setting("_exclude_from_weight_decay") or ()
        named = pattern and any(re.search(pattern, name) for name in (variable.name, "embeddings"))
        return bool(named) or self.dense._var_key(variable) in listed

    def _replicas(self) -> int:
        """How many gradients are summed into one."""
        context = tf.distribute.get_replica_context()
        return self._workers.count * (local_replicas(context.strategy) if context else 1)

    def _keras_sums(self) -> bool:
        context = tf.distribute.get_replica_context()
        return context is not None and context.num_replicas_in_sync > 1

    def _clips(self) -> bool:
        return any(map(self._setting, ("clipvalue", "clipnorm", "global_clipnorm")))

    def _reduce(self, grads: list[Any]) -> list[Any]:
        """Sums dense gradients over replicas, unless Keras will and no clipping comes first."""
        if grads and self._replicas() > 1 and (self._clips() or not self._keras_sums()):
            grads = [tf.convert_to_tensor(gradient) for gradient in grads]
            if self._keras_sums():
                grads = tf.distribute.get_replica_context().all_reduce("sum", grads)
            else:
                grads = self._workers.all_reduce(grads)
        return _scaled(grads, 1 / self._replicas()) if self.average_dense else grads

    def _undo_second_sum(self) -> float:
        """Keras sums over replicas even what has been summed for clipping."""
        return 1 / self._replicas() if self._clips() and self._keras_sums() else 1.0

    def _step_tables(self, stores: list[Store], tickets: list[Any], dense_square: Any) -> Any:
        """Returns the factor by which `global_clipnorm` shrank every gradient."""
        context, replicas = shared_replica_context(), self._replicas()
        resident = context is None and self._workers.count == 1
        steps = self._setting("gradient_accumulation_steps")

        def take(tickets: list[Any], hold: bool) -> list[list[update.Gradient]]:
            return [
                update.take_pending(
                    [stores[i] for i in group],
                    [tickets[i] for i in group],
                    resident=resident,
                    hold=hold,
                )
                for group in merged_groups(stores)
            ]

        def apply_sum(tickets: list[Any], dense_square: Any) -> Any:
            groups = [update.send_to_owners(group) for group in take(tickets, hold=False)]
            gradients = [gradient for group in groups for gradient in group]
            loss_scale = self._setting("loss_scale_factor") or 1
            for gradient in gradients:
                divisor = replicas if gradient.store.config.averaged else 1
                gradient.scale = 1 / (divisor * loss_scale * (steps or 1))
            factor = self._clip(gradients, dense_square / loss_scale**2)
            for group in groups:
                update.apply(group)
            return factor

        def step(tickets: list[Any], dense_square: Any) -> Any:
            if not steps:
                return apply_sum(tickets, dense_square)

            def finish() -> None:
                apply_sum(tickets, dense_square)

            def hold() -> None:
                take(tickets, hold=True)

            tf.cond((self._iterations + 1) % steps == 0, finish, hold)
            return 1.0

        if context is None:
            return step(tickets, dense_square)

        def once(strategy: tf.distribute.Strategy, values: Any) -> Any:
            all_tickets, squares = zip(*strategy.experimental_local_results(values), strict=True)
            with tf.device(HOST):
                return step([tf.add_n(each) for each in zip(*all_tickets, strict=True)], squares[0])

        return context.merge_call(once, args=((tickets, dense_square),))

    def _clip(self, gradients: list[update.Gradient], dense_square: Any) -> Any:
        if limit := self._setting("clipvalue"):
            for gradient in gradients:
                gradient.values = tf.clip_by_value(gradient.values * gradient.scale, -limit, limit)
                gradient.scale = 1.0
        elif limit := self._setting("clipnorm"):
            for gradient, square in zip(gradients, update.squared_norms(gradients), strict=True):
                gradient.scale *= limit / tf.maximum(tf.sqrt(square), limit)
        elif limit := self._setting("global_clipnorm"):
            square = tf.add_n([tf.cast(dense_square, tf.float32), *update.squared_norms(gradients)])
            factor = limit / tf.maximum(tf.sqrt(square), limit)
            for gradient in gradients:
                gradient.scale *= factor
            return factor
        return 1.0

    def _setting(self, name: str) -> Any:
        return getattr(self.dense, name, None)

    def _start_from_worker_0(self, variables: list[Any]) -> None:
        if self._workers.count == 1:
            return
        for variable in variables:
            inner = inner_of(variable)
            if not isinstance(inner, tf.distribute.DistributedValues):
                variable.assign(self._workers.broadcast("dense variables", inner))

    # What follows is Keras's protocol for optimizers.

    @property
    def variables(self) -> list[Any]:
        return [*self._variables, *(self._setting("variables") or [])]

    @property
    def iterations(self) -> Any:
        steps = self._setting("gradient_accumulation_steps")
        return self._iterations // steps if steps else self._iterations

    @property
    def learning_rate(self) -> Any:
        return self._learning_rate if self.dense is None else self.dense.learning_rate

    @learning_rate.setter
    def learning_rate(self, value: Any) -> None:
        if self.dense is None:
            raise ValueError(
                "learning_rate is that of dense=, and there is none. For a table, give its own "
                "optimizer a schedule or a variable"
            )
        self.dense.learning_rate = value

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in _DENSE_SETTINGS or "dense" not in vars(self):
            super().__setattr__(name, value)
        elif self.dense is not None:
            setattr(self.dense, name, value)
            _checked(self.dense)
        elif value:
            raise ValueError(f"{name} is that of dense=, and there is none")

    @property
    def _model_variables_moving_average(self) -> list[Any]:
        """For `SwapEMAWeights`. Rows have no average, so a table's variable swaps with itself."""
        averages = self.dense._model_variables_moving_average
        return [
            variable if store_of(variable) else averages[self.dense._get_variable_index(variable)]
            for variable in self._trainable_variables
        ]

    def exclude_from_weight_decay(self, var_list: Any = None, var_names: Any = None) -> None:
        """Excludes variables from the weight decay of `dense`. Tables have none."""
        if self.dense is not None:
            self.dense.exclude_from_weight_decay(var_list, var_names)

    def set_weights(self, weights: Sequence[Any]) -> None:
        """Takes a value for each of `variables`."""
        super().set_weights(weights)
        if self._setting("built"):
            self.dense.set_weights(weights[len(self._variables) :])

    def scale_loss(self, loss: Any) -> Any:
        return loss if self.dense is None else self.dense.scale_loss(loss)

    def finalize_variable_values(self, var_list: Sequence[Any]) -> None:
        if self._setting("built"):
            self.dense.finalize_variable_values([v for v in var_list if store_of(v) is None])

    def get_config(self) -> dict[str, Any]:
        dense = keras.saving.serialize_keras_object(self.dense)
        return {"dense": dense, "average_dense": self.average_dense, "name": self.name}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Optimizer:
        dense = keras.saving.deserialize_keras_object(config["dense"], custom_objects)
        return cls(**{**config, "dense": dense})


def _checked(dense: Any) -> Any:
    dense = keras.optimizers.get(dense) if isinstance(dense, str) else dense
    if dense is None:
        return None
    if not isinstance(dense, keras.optimizers.Optimizer) or isinstance(dense, Optimizer):
        raise TypeError(
            f"dense={dense!r} is not a plain Keras optimizer. A table's own optimizer goes to "
            "create_table or Embedding, as optimizer="
        )
    if isinstance(dense, keras.optimizers.LossScaleOptimizer):
        raise ValueError(
            "dense is a LossScaleOptimizer, which has to skip the tables' steps too. Put it "
            "outside: LossScaleOptimizer(Optimizer(inner))"
        )
    if dense.global_clipnorm and dense.gradient_accumulation_steps:
        raise ValueError(
            "dense has both global_clipnorm and gradient_accumulation_steps, which cannot span "
            "tables and dense variables. Use clipnorm or clipvalue"
        )
    return dense


def _coalesced(gradient: Any) -> tf.Tensor:
    """Values with the gradient's norm, even where slices repeat an index."""
    if not isinstance(gradient, tf.IndexedSlices):
        return tf.cast(gradient, tf.float32)
    indices, inverse = tf.unique(gradient.indices)
    return tf.math.unsorted_segment_sum(
        tf.cast(gradient.values, tf.float32), inverse, tf.size(indices)
    )


def _scaled(grads: list[Any], factor: Any) -> list[Any]:
    if not tf.is_tensor(factor) and factor == 1:
        return grads
    return [tf.math.scalar_mul(tf.cast(factor, gradient.dtype), gradient) for gradient in grads]
