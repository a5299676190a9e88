"""TorchMetrics' module paths, classes, arguments and defaults, over this package's catalogue.

Examples:
    >>> import torch
    >>> import pentad.metrics.compat as torchmetrics
    >>> from pentad.metrics.compat.classification import BinaryF1Score
    >>> BinaryF1Score()(torch.tensor([2.0, -1.0, 3.0]), torch.tensor([1, 1, 0]))
    tensor(0.5000)
    >>> torchmetrics.functional.mean_squared_error(torch.ones(2), torch.zeros(2))
    tensor(1.)
"""

from typing import Any

from pentad.metrics.compat import functional as functional  # The tables fill it, so it is first.
from pentad.metrics.compat._core import _modules

# isort: split
from pentad.metrics.compat import (
    aggregation,
    audio,
    classification,
    clustering,
    detection,
    image,
    nominal,
    regression,
    retrieval,
    segmentation,
    text,
    wrappers,
)
from pentad.metrics.compat import utilities as utilities
from pentad.metrics.compat._core._metric import CompositionalMetric, Metric
from pentad.metrics.compat.collections import MetricCollection

__all__ = ["Metric", "MetricCollection"]
#: The release of TorchMetrics whose interface this is, which programs compare to choose a path.
__version__ = "1.9.0"

vars(_modules.module(f"{__name__}.metric")).update(
    Metric=Metric, CompositionalMetric=CompositionalMetric
)
_DOMAINS = (
    nominal,
    clustering,
    aggregation,
    audio,
    classification,
    detection,
    image,
    regression,
    retrieval,
    segmentation,
    text,
    wrappers,
)
for _domain in _DOMAINS:
    globals().update({name: getattr(_domain, name) for name in _domain.__all__})
globals().update(image.TOP_LEVEL)


def __getattr__(name: str) -> Any:
    return _modules.absent(__name__, name)
