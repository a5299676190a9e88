"""What TorchMetrics needs of libraries that the tests do not install, so that its own code runs.

torchvision's wheels need torch's CUDA build, and NLTK's sentence splitter needs a download.
"""

import functools
import importlib
import sys
import types

import torch
from oracles.detection import overlap

_KINDS = {"iou": "", "giou": "generalized_", "diou": "distance_", "ciou": "complete_"}
#: Names that TorchMetrics exports only beside those libraries, each with its module.
GATED = {
    "MeanAveragePrecision": "mean_ap",
    "FrechetInceptionDistance": "fid",
    "KernelInceptionDistance": "kid",
}
for kind, word in _KINDS.items():
    GATED[f"{word[:-1].capitalize()}IntersectionOverUnion"] = kind
    GATED[f"{word}intersection_over_union"] = kind


def _table(kind, first, second):
    return torch.tensor([[overlap(kind, a, b) for b in second.tolist()] for a in first.tolist()])


def _box_convert(boxes, in_fmt, out_fmt):
    assert in_fmt == "xyxy"
    return boxes if out_fmt == in_fmt else torch.cat([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], 1)


def install(monkeypatch):
    if importlib.util.find_spec("torchmetrics") is None:
        return
    for name in ("mean_ap", *_KINDS):
        for home in ("detection", "functional.detection")[: 1 + (name in _KINDS)]:
            module = importlib.import_module(f"torchmetrics.{home}.{name}")
            monkeypatch.setattr(module, "_TORCHVISION_AVAILABLE", True)
    ops = types.ModuleType("torchvision.ops")
    vars(ops).update(
        {f"{word}box_iou": functools.partial(_table, kind) for kind, word in _KINDS.items()}
    )
    ops.box_convert = _box_convert
    monkeypatch.setitem(sys.modules, ops.__name__, ops)
    if importlib.util.find_spec("nltk"):
        monkeypatch.setattr("nltk.sent_tokenize", str.splitlines)
        monkeypatch.setattr(
            "torchmetrics.functional.text.rouge._ensure_nltk_punkt_is_downloaded", list
        )
