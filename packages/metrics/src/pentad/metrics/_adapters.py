"""Metrics in other libraries' training loops."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor, nn

from pentad.metrics._base import Metric
from pentad.metrics._collection import MetricCollection
from pentad.metrics._combining import Combination


def for_lightning(metric: Metric) -> nn.Module:
    """`metric` as an object that `LightningModule.log` takes, reads at an epoch's end and resets.

    Keep the result as an attribute of the module, call or `update` it with each batch, and pass
    it to `self.log`. For a collection it is a `ModuleDict` of such objects, with a call and an
    `update` of its own, to pass to `self.log_dict`.
    """
    try:
        from pentad.metrics import _lightning
    except ImportError as error:
        raise ImportError("for_lightning needs Lightning: install lightning") from error
    members = [m for _, m in metric.items()] if isinstance(metric, MetricCollection) else [metric]
    for member in members:
        if isinstance(member, Combination) or not isinstance(member, Metric):
            raise TypeError(
                f"Lightning logs one number a name, which a {type(member).__name__} does not give: "
                "log the entries of its `aggregated` at the end of the epoch"
            )
    if isinstance(metric, MetricCollection):
        return _lightning.LoggedCollection(metric)
    logged: nn.Module = _lightning.Logged(metric)
    return logged


def for_trainer(
    metric: Metric, prepare: Callable[[Any], tuple[Any, ...] | dict[str, Any]] | None = None
) -> Callable[..., dict[str, float]]:
    """`metric` as the `compute_metrics` of a Hugging Face `Trainer`.

    It works with `batch_eval_metrics` too. The Trainer has gathered all ranks' samples already,
    so this does not. Nested and per-class values are flattened to names such as `f1_3`.

    Args:
        metric: a metric or a collection. Its own running total is not used.
        prepare: turns an `EvalPrediction` into the metric's arguments, as a tuple or a dict. By
            default they are the model's first output and the labels.
    """
    parts: list[Any] = []

    def compute_metrics(prediction: Any, compute_result: bool = True) -> dict[str, float]:
        nonlocal parts
        given = (prepare or _outputs_and_labels)(prediction)
        earlier, parts = parts, []  # After an error, the next evaluation starts afresh.
        batch = metric._measure(*(((), given) if isinstance(given, dict) else (given, {})))
        total = metric._fold(earlier, batch)
        if not compute_result:
            parts = total
            return {}
        name = "" if isinstance(metric, MetricCollection) else metric.name
        return dict(_flatten(name, metric._finish(total)))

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
