"""A module that knows its device and dtype without holding a tensor."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from pentad.metrics._torch_compat import Conversion, ObservedModule

_CPU, _META = torch.device("cpu"), torch.device("meta")


class DeviceDtypeModule(ObservedModule):
    def __init__(self) -> None:
        super().__init__()
        device = torch.empty(0).device
        # A model that is built on the meta device may get its weights without any call to `.to()`.
        self._device = _CPU if device == _META else device
        self._dtype: torch.dtype | None = None

    @property
    def device(self) -> torch.device:
        """Where results come back."""
        return self._device

    @property
    def dtype(self) -> torch.dtype:
        """What floating results are cast to. It reaches neither inputs nor statistics."""
        return self._dtype or torch.get_default_dtype()

    @property
    def _statistics_device(self) -> torch.device:
        """Where statistics are kept: the meta device would lose them."""
        return _CPU if self._device == _META else self._device

    def _on_conversion(self, conversion: Conversion) -> None:
        # A conversion that sets a dtype makes two probes of different dtypes agree.
        try:
            single, double = _probe(conversion, self._device)
        except NotImplementedError:  # Nothing can be copied off the meta device.
            single, double = _probe(conversion, _CPU)
        self._device = single.device
        if single.dtype == double.dtype:
            self._dtype = single.dtype

    def __setstate__(self, state: dict[str, Any]) -> None:
        nn.Module.__setstate__(self, state)
        # `torch.load(map_location=...)` moves tensors only, so one stands in for the device.
        self._device = self.__dict__.pop("_where").device

    def __getstate__(self) -> dict[str, Any]:
        return {**nn.Module.__getstate__(self), "_where": torch.empty(0, device=self._device)}


def _probe(conversion: Conversion, device: torch.device) -> list[Tensor]:
    return [
        conversion(torch.zeros(1, dtype=t, device=device)) for t in (torch.float32, torch.float64)
    ]
