"""The tensors that a network keeps between calls: a model's changing buffers, or a KV cache."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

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
        return _ByName(zip(names, self.values(), strict=True))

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


class _ByName(dict[str, Tensor]):
    """Assignment copies into the state, since nothing reads this dict again."""

    def __setitem__(self, name: str, value: Tensor) -> None:
        own = self[name]
        if value.shape != own.shape:
            raise ValueError(
                f"the state {name!r} has shape {tuple(own.shape)}, but was given "
                f"{tuple(value.shape)}"
            )
        own.copy_(value.detach())

    def update(self, *args: Any, **kwargs: Any) -> None:
        for name, value in dict(*args, **kwargs).items():
            self[name] = value

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)  # A copy or a pickle is no longer the state.


def _largest(port: Port) -> list[int]:
    return [axis if isinstance(axis, int) else axis.high or 0 for axis in port.shape]
