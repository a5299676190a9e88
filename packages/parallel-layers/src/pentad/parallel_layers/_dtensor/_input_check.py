"""Checks that the ranks of a grid pass the same plain tensors, by comparing a checksum."""

import dataclasses
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

import torch
from torch.distributed.tensor import DTensor

from .._torch_compat import (
    disable_torch_function,
    hidden_from_dispatch_modes,
    in_backward,
    in_pipeline_shape_inference,
)
from .._transport import Transport

_EVERY = 64  # calls between two checks, once the first have passed
_PROJECTIONS = 4
_ROUNDING = 8  # machine epsilons by which nondeterministic kernels may make two ranks differ


class InputCheck:
    """Compares inputs between ranks. On a GPU the verdict is read at the next call of its kind.

    Attributes:
        calls: The calls of each place that keeps no count of its own.
    """

    def __init__(self, enabled: bool) -> None:
        self.calls: Counter[Hashable] = Counter()
        self._enabled = enabled
        self._verdicts: dict[str, list[Callable[[], bool]]] = {}

    def always(self, transport: Transport, what: str, inputs: object) -> None:
        """Raise on every rank if the plain tensors in `inputs` differ."""
        if self._enabled and not in_backward():
            self._settle(what)
            self._compare(transport, what, list(_plain_tensors(inputs)))

    def once(self, transport: Transport, what: str, inputs: object) -> None:
        """The same, if there are any, for a call that may have no next: it waits for a GPU."""
        if self._enabled and next(_plain_tensors(inputs), None) is not None:
            self.always(transport, what, inputs)
            self._settle(what)

    def sometimes(
        self, transport: Transport, what: str, inputs: object, calls: Counter[Hashable]
    ) -> None:
        """Compare on calls 1, 2, 4 ... 64 and every 64th, of training and evaluation each."""
        if not self._enabled or in_backward() or not (tensors := list(_plain_tensors(inputs))):
            return
        key = what, torch.is_grad_enabled()
        count = calls[key] = calls[key] + 1
        if count % _EVERY == 0 or count.bit_count() == 1:
            self._compare(transport, what, tensors)
        elif self._verdicts:
            self._settle(what)

    def _compare(self, transport: Transport, what: str, tensors: Sequence[torch.Tensor]) -> None:
        if in_pipeline_shape_inference():
            return
        device = transport.device
        shapes = ", ".join(str(list(tensor.shape)) for tensor in tensors)
        with (
            disable_torch_function(),
            hidden_from_dispatch_modes(),
            torch.no_grad(),
            torch.autocast(device.type, enabled=False),
            transport.uncounted(),
        ):
            sums, tolerance = _checksum(tensors, device)
            ends = torch.stack([sums, -sums])
            label = f"a check of inputs of shape {shapes}"
            transport.all_reduce(ends, transport.all_axes, label, torch.maximum)()
            differs = (ends.sum(0) > tolerance).any()
            self._verdicts.setdefault(what, []).append(_read_later(differs))
        if device.type == "cpu":
            self._settle(what)

    def _settle(self, what: str) -> None:
        if any(verdict() for verdict in self._verdicts.pop(what, ())):
            raise ValueError(
                f"the ranks of a grid passed different values to {what}, but each must pass the "
                "same whole batch, and the same values in any other plain tensor. Seed the ranks "
                "alike, and give a DistributedSampler the number of the replica in place of the "
                "rank. In place of Transformers' Trainer or Accelerate's loaders, use "
                "pentad.parallel_layers.hf.Trainer. Grid(check_inputs=False) turns this check off"
            )


def _plain_tensors(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        if not (isinstance(value, DTensor) or value.is_meta or value.is_nested):
            yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _plain_tensors(item)
    elif isinstance(value, Mapping):
        yield from _plain_tensors([value[key] for key in sorted(value, key=str)])
    elif dataclasses.is_dataclass(value):
        yield from _plain_tensors([getattr(value, f.name) for f in dataclasses.fields(value)])


def _checksum(
    tensors: Sequence[torch.Tensor], device: torch.device
) -> tuple[torch.Tensor, torch.Tensor]:
    """A row of sums for the integers and one for the floats, and how far each may differ."""
    sums = torch.zeros(2, _PROJECTIONS + 1, dtype=torch.float64, device=device)
    tolerance = sums.new_full((2, 1), 1e-12)
    for index, tensor in enumerate(tensors, 1):
        sums[0] += math.sin(hash((index, *tensor.shape)) % 1_000_003)
        if tensor.is_complex():
            tensor = torch.view_as_real(tensor.resolve_conj())
        row = int(tensor.is_floating_point())
        if row:
            tolerance[row] += _ROUNDING * torch.finfo(tensor.dtype).eps
        if tensor.numel():
            sums[row] += _sketch(tensor.to_dense().to(device, torch.float64), index)
    return sums, tolerance


def _sketch(values: torch.Tensor, salt: int) -> torch.Tensor:
    """The logarithm of the norm, and projections of the direction that depend on the order."""
    matrix = torch.atleast_2d(values).flatten(1).nan_to_num(0.577, 2.718, -3.141)
    rows, columns = (
        torch.arange(salt, salt + size * _PROJECTIONS, dtype=values.dtype, device=values.device)
        .square_()
        .sin_()
        .view(size, _PROJECTIONS)
        for size in matrix.shape
    )
    norm = torch.linalg.vector_norm(matrix).clamp_(min=1e-300)
    return torch.cat([((matrix @ columns) * rows).sum(0) / norm, norm.log().unsqueeze(0)])


def _read_later(flag: torch.Tensor) -> Callable[[], bool]:
    """Start copying a flag to the host, without waiting for the device."""
    if flag.is_cpu:
        return lambda: bool(flag)
    copy, arrived = flag.to("cpu", non_blocking=True), torch.Event(flag.device)
    arrived.record()

    def read() -> bool:
        arrived.synchronize()
        return bool(copy)

    return read
