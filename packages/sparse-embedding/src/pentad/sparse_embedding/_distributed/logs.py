"""The same logs on every worker under `fit` and `evaluate`, so that callbacks decide alike."""

from __future__ import annotations

from typing import Any

import keras
import tensorflow as tf

from .workers import Workers


def share_logs(model: keras.Model, workers: Workers) -> None:
    """Makes the model report its metrics over all workers' data.

    Keras has no hook between a step and the callbacks, so this wraps two methods of this one model.
    """
    if "get_metrics_result" in vars(model):
        return
    own_result, own_logs = model.get_metrics_result, model._get_metrics_result_or_logs

    def get_metrics_result() -> Any:
        variables = list({id(v): v for m in model.metrics for v in m.variables}.values())
        if not variables:
            return own_result()
        totals = workers.all_reduce([_share(variable, workers) for variable in variables])
        # The state is combined and not the results, so that one such as AUC is exact.
        state = [(v, tf.cast(total, v.dtype)) for v, total in zip(variables, totals, strict=True)]
        with keras.StatelessScope(state):
            return own_result()

    def get_logs(logs: Any) -> Any:
        """A custom step's own logs, which come from no metric, are averaged."""
        result = own_logs(logs)
        if result is not logs or not logs:
            return result
        values = [tf.cast(value, tf.float64) / workers.count for value in tf.nest.flatten(logs)]
        return tf.nest.pack_sequence_as(logs, workers.all_reduce(values))

    vars(model).update(get_metrics_result=get_metrics_result, _get_metrics_result_or_logs=get_logs)


def _share(variable: keras.Variable, workers: Workers) -> tf.Tensor:
    """This worker's term of the sum that `tf.distribute` would give for the variable."""
    weight = {"sum": 1, "mean": 1 / workers.count}.get(variable.aggregation, workers.rank == 0)
    return tf.cast(tf.convert_to_tensor(variable), tf.float64) * float(weight)
