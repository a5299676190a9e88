"""Checks a user's calibration data, and cuts it to fit a network's inputs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch

from .._evaluator import Evaluator
from .._network import Network
from .._precision import Quantization
from .._signature import Axis, Signature
from .._state import State


def check(settings: Quantization | None, precision: Any, calibration: Any) -> None:
    if calibration is None:
        if settings and settings.activations:
            raise ValueError(
                f"precision={precision!r} needs calibration: an iterable of input tuples, such as "
                "[(batch,) for batch in batches]"
            )
    elif settings is None:
        raise ValueError(
            f"calibration is for precision 'int8' or 'fp8', or a Quantization, not {precision!r}"
        )
    elif isinstance(calibration, torch.Tensor | Mapping) or not isinstance(calibration, Iterable):
        raise TypeError(
            f"calibration must be an iterable of input tuples, not {type(calibration).__name__}"
        )


def fitted(signature: Signature, batches: Iterable[Any]) -> Iterator[Sequence[torch.Tensor]]:
    """The input tensors of each batch, checked, in pieces that lie within the profile."""
    count = 0
    for count, batch in enumerate(batches, 1):
        if not isinstance(batch, tuple | list | Mapping):
            raise TypeError(
                f"calibration item {count} must be a tuple of inputs, such as (x,), or a dict, not "
                f"{type(batch).__name__}"
            )
        try:
            if isinstance(batch, Mapping):
                batch = signature.positional((), batch)
            yield from map(signature.bind, _pieces(signature, batch))
        except (TypeError, ValueError) as error:
            raise type(error)(f"calibration item {count}: {error}") from None
    if not count:
        raise ValueError("calibration is empty: give it at least one tuple of inputs")


def with_state(
    network: Network, pieces: Sequence[Sequence[torch.Tensor]], carried: bool
) -> Iterator[Sequence[torch.Tensor]]:
    """Each piece and the state that it meets: if `carried`, as the pieces before it left that."""
    ports, cpu = network._signature().inputs, torch.device("cpu")
    fresh = State(network._state.ports, network._state.initial)
    evaluator, state = Evaluator(network, with_state=True) if fresh.ports else None, None
    for piece in pieces:
        initial = fresh.for_call(ports, piece, cpu)
        if evaluator is None or not carried:
            yield [*piece, *initial]
            continue
        try:
            given = [*piece, *(state or initial)]
            results = evaluator.run(given)
        except RuntimeError:  # A cache is full, so the next sequence starts.
            given = [*piece, *initial]
            results = evaluator.run(given)
        state = results[-len(initial) :]
        yield given


def _pieces(signature: Signature, batch: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """The batch, cut or repeated along its first axis if that alone lies outside the profile.

    A data loader's batches are seldom as long as the example's, and its last one is shorter.
    """
    tensors = signature.flatten(batch)
    axes = {port.shape[0] if port.shape else None for port in signature.inputs}
    rows = {len(x) if isinstance(x, torch.Tensor) and x.dim() else 0 for x in tensors}
    axis, count = axes.pop(), rows.pop()
    if axes or rows or axis is None or not count:
        # A loader may fill the same tensors again, and the pieces are read several times.
        yield [x.to("cpu", copy=True) if isinstance(x, torch.Tensor) else x for x in tensors]
        return
    low, high = (axis.low, axis.high or count) if isinstance(axis, Axis) else (axis, axis)
    length = min(max(count, low), max(high, low))
    for start in range(0, count, length):
        picked = torch.arange(start, start + length) % count
        yield [x.cpu()[picked] for x in tensors]
