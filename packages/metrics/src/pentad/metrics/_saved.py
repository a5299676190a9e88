"""The saved form of a running total: plain containers that `torch.load` reads as weights only."""

from __future__ import annotations

from typing import Any

import torch

from pentad.metrics import _tree

FORMAT_VERSION = 1


def pack(signature: str, parts: list[Any]) -> dict[str, Any]:
    statistics = _tree.snapshot(_tree.move(parts, "cpu"))
    return {"format": FORMAT_VERSION, "metric": signature, "statistics": statistics}


def unpack(total: Any, signature: str, device: torch.device) -> list[Any]:
    if not isinstance(total, dict) or "format" not in total:
        raise ValueError(f"expected what running_total() returns, but got {type(total).__name__}")
    if total["format"] != FORMAT_VERSION:
        raise ValueError(
            f"this running total has format {total['format']!r}, and this release reads format "
            f"{FORMAT_VERSION}: upgrade pentad-metrics"
        )
    if total.get("metric") != signature:
        raise ValueError(f"this running total is that of {total.get('metric')}, not {signature}")
    if not isinstance(total.get("statistics"), list):
        raise ValueError("this running total is damaged: its statistics are missing")
    return list(_tree.move(_tree.snapshot(total["statistics"]), device))
