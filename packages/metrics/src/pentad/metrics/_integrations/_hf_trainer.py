"""A metric as the `compute_metrics` of a Hugging Face `Trainer`."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor

from pentad.metrics._classification._task_metric import TaskMetric
from pentad.metrics._core import _inputs
from pentad.metrics._core._metric import Metric
from pentad.metrics._core._running_total import Parts
from pentad.metrics._core._undefined import warn
from pentad.metrics._text._perplexity import Perplexity
from pentad.metrics._wrappers._collection import MetricCollection
from pentad.metrics._wrappers._wrapper import Wrapper

#: The label that Transformers' losses leave out, and with which the Trainer pads.
_PADDING = -100


def for_trainer(
    metric: Metric, prepare: Callable[[Any], tuple[Any, ...] | dict[str, Any]] | None = None
) -> Callable[..., dict[str, float]]:
    """`metric` as the `compute_metrics` of a Hugging Face `Trainer`.

    It works with `batch_eval_metrics` too. The Trainer has all-gathered the samples already,
    so this does not. Nested and per-class values are flattened to names such as `f1_3`.

    Args:
        metric: a metric or a collection. Its own running total is not used.
        prepare: turns an `EvalPrediction` into the metric's arguments, as a tuple or a dict. By
            default they are the model's first output and the labels, as Transformers' heads give
            them: logits with the classes last, two of them for a binary task, and the label -100
            for what is left out.
    """
    if prepare is None:
        metric = _expecting_logits(metric)
        if any(isinstance(m, Perplexity) and m.shift is None for m in metric.modules()):
            warn(
                "a causal language model's labels are not shifted yet: pass Perplexity(shift=True)"
                ", or shift=False for a masked or an encoder-decoder model",
                UserWarning,
            )
    parts: Parts = []

    def compute_metrics(prediction: Any, compute_result: bool = True) -> dict[str, float]:
        nonlocal parts
        earlier, parts = parts, []  # After an error, the next evaluation starts afresh.
        if prepare is None:
            args, kwargs = _arguments(metric, prediction)
        else:
            given = prepare(prediction)
            args, kwargs = ((), given) if isinstance(given, dict) else (given, {})
        batch = metric._parts_of_update(args, kwargs)
        total = metric._fold(earlier, batch)
        if not compute_result:
            parts = total
            return {}
        name = "" if isinstance(metric, MetricCollection) else metric.name
        return dict(_flatten(name, metric._value_of_parts(total)))

    return compute_metrics


def _expecting_logits(metric: Metric) -> Metric:
    """A head gives logits, unless `preprocess_logits_for_metrics` has made them probabilities."""

    def unspecified(root: Metric) -> list[TaskMetric]:
        found = [m for m in root.modules() if isinstance(m, TaskMetric)]
        return [m for m in found if m._needs_scale() and "scores" not in m._given_options]

    if unspecified(metric):
        metric = copy.deepcopy(metric)
        for member in unspecified(metric):
            member._keep_both()
    return metric


def _arguments(metric: Metric, prediction: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The first output and the labels, from the layout of Transformers' heads to the metric's."""
    outputs, labels = prediction.predictions, prediction.label_ids
    outputs = outputs[0] if isinstance(outputs, (tuple, list)) else outputs
    members = [m for m in metric.modules() if isinstance(m, Metric) and not isinstance(m, Wrapper)]
    if not all(isinstance(m, (TaskMetric, Perplexity)) for m in members) or any(
        m._overrides_update or not m._has_stock_stages for m in members
    ):
        return (outputs, labels), {}
    preds = _inputs.tensor("predictions", outputs)
    target = _inputs.tensor("label_ids", labels, preds)
    tasks = [m._task for m in members if isinstance(m, TaskMetric)]
    kinds = {task.kind for task in tasks}
    if kinds == {"binary"} and preds.shape == (*target.shape, 2):
        preds = preds[..., 1].double() - preds[..., 0].double()
        preds = preds if any(task.logits for task in tasks) else preds.sigmoid()
    elif len(tasks) == len(members) and preds.dim() == 3 and preds.shape[2] == tasks[0].size:
        if kinds == {"multilabel"}:
            preds, target = preds.movedim(2, 1), target.movedim(-1, 1)
        elif kinds == {"multiclass"} and preds.shape[:2] == target.shape:
            preds = preds.movedim(2, 1)
    counted = target != _PADDING
    return (preds, target), {} if bool(counted.all()) else {"weight": counted}


def _flatten(name: str, value: Any) -> Iterator[tuple[str, float]]:
    if isinstance(value, Tensor) and not value.dim():
        yield name, value.item()
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _flatten(f"{name}_{key}" if name else str(key), item)
