"""TorchMetrics' functions. Each domain's table adds its own."""

from __future__ import annotations

from typing import Any

from pentad.metrics.compat._core._modules import absent

__all__: list[str] = []


def __getattr__(name: str) -> Any:
    return absent(__name__, name)
