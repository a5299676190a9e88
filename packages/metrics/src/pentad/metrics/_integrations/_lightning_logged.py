"""Lightning logs tensors and TorchMetrics objects, so these wrap a metric as the latter."""

from __future__ import annotations

from typing import Any

import torchmetrics
from torch import nn

from pentad.metrics import _torch_compat
from pentad.metrics._core._metric import Metric
from pentad.metrics._wrappers._collection import MetricCollection


class Logged(torchmetrics.Metric):  # type: ignore[misc]
    def __init__(self, metric: Metric) -> None:
        super().__init__(sync_on_compute=False, compute_with_cache=False)
        self.metric = metric

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.note(self.metric(*args, **kwargs))

    def note(self, value: Any) -> Any:
        """Counts a batch, and leaves its value where Lightning looks for that of a step."""
        self._update_count += 1
        self._forward_cache = value
        return value

    def update(self, *args: Any, **kwargs: Any) -> None:
        self.metric.update(*args, **kwargs)

    def compute(self) -> Any:
        return self.metric.value()

    def reset(self) -> None:
        super().reset()
        self.metric.reset()

    def _apply(self, fn: Any, exclude_state: Any = "") -> Any:
        # TorchMetrics stops a model's casts here, but results should follow them.
        _torch_compat.convert(self.metric, fn)
        return super()._apply(fn, exclude_state)


class LoggedCollection(nn.ModuleDict):
    def __init__(self, collection: MetricCollection) -> None:
        super().__init__()
        logged = {name: Logged(metric) for name, metric in collection.items()}
        super().update(logged)
        # Not a child: `log_dict` would take it for an entry.
        self.__dict__["_held"] = collection, logged

    def forward(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        collection, logged = self.__dict__["_held"]
        return {name: logged[name].note(x) for name, x in collection(*args, **kwargs).items()}

    def update(self, *args: Any, **kwargs: Any) -> None:
        collection, logged = self.__dict__["_held"]
        collection.update(*args, **kwargs)
        for each in logged.values():
            each.note(None)

    def compute(self) -> dict[str, Any]:
        values: dict[str, Any] = self.__dict__["_held"][0].value()
        return values

    def reset(self) -> None:
        for each in self.__dict__["_held"][1].values():
            each.reset()

    def clone(self, prefix: str | None = None, postfix: str | None = None) -> LoggedCollection:
        return LoggedCollection(self.__dict__["_held"][0].clone(prefix, postfix))
