"""A metric as the `compute_metrics` of a Hugging Face `Trainer`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor

from pentad.metrics._core._metric import Metric
from pentad.metrics._core._running_total import Parts
from pentad.metrics._wrappers._collection import MetricCollection


def for_trainer(
    metric: Metric, prepare: Callable[[Any], tuple[Any, ...] | dict[str, Any]] | None = None
) -> Callable[..., dict[str, float]]:
    """`metric` as the `compute_metrics` of a Hugging Face `Trainer`.

    It works with `batch_eval_metrics` too. The Trainer has all-gathered the samples already,
    so this does not. Nested and per-class values are flattened to names such as `f1_3`.

    Args:
        metric: a metric or a collection. Its own running total is not used.
        prepare: turns an `EvalPrediction` into the metric's arguments, as a tuple or a dict. By
            default they are the model's first output and the labels.
    """
    parts: Parts = []

    def compute_metrics(prediction: Any, compute_result: bool = True) -> dict[str, float]:
        nonlocal parts
        given = (prepare or _outputs_and_labels)(prediction)
        earlier, parts = parts, []  # After an error, the next evaluation starts afresh.
        batch = metric._parts_of_batch(*(((), given) if isinstance(given, dict) else (given, {})))
        total = metric._fold(earlier, batch)
        if not compute_result:
            parts = total
            return {}
        name = "" if isinstance(metric, MetricCollection) else metric.name
        return dict(_flatten(name, metric._value_of_parts(total)))

    return compute_metrics


def _outputs_and_labels(prediction: Any) -> tuple[Any, Any]:
    outputs = prediction.predictions
    return outputs[0] if isinstance(outputs, (tuple, list)) else outputs, prediction.label_ids


def _flatten(name: str, value: Any) -> Iterator[tuple[str, float]]:
    if isinstance(value, Tensor) and not value.dim():
        yield name, value.item()
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _flatten(f"{name}_{key}" if name else str(key), item)
