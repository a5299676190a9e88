"""Each twin with the options and the data on which it must equal TorchMetrics."""

import importlib

import pytest
import stand_ins
import torch

from pentad.metrics import compat
from twins import (  # noqa: F401
    aggregation,
    audio,
    classification,
    clustering,
    detection,
    image,
    regression,
    retrieval,
    segmentation,
    text,
)
from twins.case import TWINS as TWINS


def libraries():
    pytest.importorskip("torchmetrics")
    return compat.__name__, "torchmetrics"


def find(library, path):
    module, _, name = f"{library}.{path}".rpartition(".")
    if library == "torchmetrics" and name in stand_ins.GATED:
        module = f"{module}.{stand_ins.GATED[name]}"
    return getattr(importlib.import_module(module), name)


def assert_same(ours, theirs, tolerance=2e-5):
    options = {"rtol": tolerance, "atol": tolerance, "equal_nan": True}
    torch.testing.assert_close(ours, theirs, check_dtype=False, **options)
