"""The tensors that a network keeps between calls: a model's changing buffers, or a KV cache."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from ._signature import STATE, Axis, Port


class State:
    """Allocated at the first call, on its device. An initial value of None stands for zeros.

    A port's first axis may follow an input's. Memory is then held for its greatest length.
    """

    def __init__(self, ports: Sequence[Port] = (), initial: Sequence[Tensor | None] = ()) -> None:
        self.ports, self.initial = tuple(ports), tuple(initial)
        self._values: list[Tensor] = []

    def values(self, device: torch.device | None = None) -> list[Tensor]:
        with torch.inference_mode(False):  # later calls write to these, in either mode
            if not self._values:
                self._values = [
                    torch.empty(_largest(port), dtype=port.dtype, device=device or "cpu")
                    for port in self.ports
                ]
                self.reset()
            elif device is not None:
                self._values = [each.to(device) for each in self._values]
        return self._values

    def by_name(self) -> dict[str, Tensor]:
        names = (port.name.removeprefix(STATE) for port in self.ports)
        return dict(zip(names, self.values(), strict=True))

    def reset(self) -> None:
        for value, initial in zip(self._values, self.initial, strict=False):
            _ = value.zero_() if initial is None else value.copy_(initial)

    def for_call(
        self, inputs: Sequence[Port], tensors: Sequence[Tensor], device: torch.device
    ) -> list[Tensor]:
        """Views of the part that a call on these tensors reads and writes."""
        lengths = {
            axis.name: length
            for port, tensor in zip(inputs, tensors, strict=True)
            for axis, length in zip(port.shape, tensor.shape, strict=True)
            if isinstance(axis, Axis)
        }
        return [
            value[: lengths[port.shape[0].name]]
            if port.shape and isinstance(port.shape[0], Axis)
            else value
            for port, value in zip(self.ports, self.values(device), strict=True)
        ]


def _largest(port: Port) -> list[int]:
    return [axis if isinstance(axis, int) else axis.high or 0 for axis in port.shape]
