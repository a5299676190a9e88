"""A metric as an object for Lightning's `self.log`."""

from __future__ import annotations

from torch import nn

from pentad.metrics._core._metric import Metric
from pentad.metrics._wrappers._collection import MetricCollection
from pentad.metrics._wrappers._wrapper import Wrapper


def for_lightning(metric: Metric) -> nn.Module:
    """`metric` as an object that `LightningModule.log` takes, reads at an epoch's end and resets.

    Keep the result as an attribute of the module, call or `update` it with each batch, and pass
    it to `self.log`. For a collection it is a `ModuleDict` of such objects, to pass to
    `self.log_dict`, with a call, `update`, `compute`, `reset` and `clone` of its own.
    """
    try:
        from pentad.metrics._integrations import _lightning_logged
    except ImportError as error:
        raise ImportError("for_lightning needs Lightning: install lightning") from error
    members = [m for _, m in metric.items()] if isinstance(metric, MetricCollection) else [metric]
    for member in members:
        if isinstance(member, Wrapper) or not isinstance(member, Metric):
            raise TypeError(
                f"Lightning logs one number a name, which a {type(member).__name__} does not give: "
                "log the entries of its `aggregated` at the end of the epoch"
            )
    if isinstance(metric, MetricCollection):
        return _lightning_logged.LoggedCollection(metric)
    logged: nn.Module = _lightning_logged.Logged(metric)
    return logged
