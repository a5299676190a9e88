"""Measures the tensors of a float network on a user's data, on the CPU."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch

from ._evaluator import Evaluator
from ._lowering.quantizer import Observation
from ._network import Network
from ._signature import Axis, Signature
from ._trt import ITensor


def check_options(precision: str | None, calibration: Any) -> None:
    quantized = precision in ("int8", "fp8")
    if quantized and calibration is None:
        raise ValueError(
            f"precision={precision!r} needs calibration: an iterable of input tuples, such as "
            "[(batch,) for batch in batches]"
        )
    if calibration is not None and not quantized:
        raise ValueError(f"calibration is for precision 'int8' or 'fp8', not {precision!r}")
    if quantized and (
        isinstance(calibration, torch.Tensor) or not isinstance(calibration, Iterable)
    ):
        raise TypeError(
            f"calibration must be an iterable of input tuples, not {type(calibration).__name__}"
        )


def observe(
    network: Network,
    results: Mapping[str, ITensor],
    sites: Mapping[str, ITensor],
    batches: Iterable[Any],
) -> dict[str, Observation]:
    """The extremes of each of `results` and `sites`, and histograms of the latter."""
    watched = {**results, **sites}
    seen: dict[ITensor, Observation] = collections.defaultdict(Observation)
    tensors, in_detail = set(watched.values()), set(sites.values())

    def record(tensor: ITensor, value: torch.Tensor) -> None:
        if tensor in tensors:
            seen[tensor].add(value, histogram=tensor in in_detail)

    evaluator = Evaluator(network, watched.values())
    for piece in fitted(network._signature(), batches):
        evaluator.run(piece, record)
    return {name: seen[tensor] for name, tensor in watched.items()}


def fitted(signature: Signature, batches: Iterable[Any]) -> Iterator[Sequence[torch.Tensor]]:
    """The input tensors of each batch, checked, in pieces that lie within the profile."""
    count = 0
    for count, batch in enumerate(batches, 1):
        if not isinstance(batch, tuple | list):
            raise TypeError(
                f"calibration item {count} must be a tuple of inputs, such as (x,), not "
                f"{type(batch).__name__}"
            )
        try:
            yield from map(signature.bind, _pieces(signature, batch))
        except (TypeError, ValueError) as error:
            raise type(error)(f"calibration item {count}: {error}") from None
    if not count:
        raise ValueError("calibration is empty: give it at least one tuple of inputs")


def _pieces(signature: Signature, batch: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """The batch, cut or repeated along its first axis if that alone lies outside the profile.

    A data loader's batches are seldom as long as the example's, and its last one is shorter.
    """
    tensors = signature.flatten(batch)
    axes = {port.shape[0] if port.shape else None for port in signature.inputs}
    rows = {len(x) if isinstance(x, torch.Tensor) and x.dim() else 0 for x in tensors}
    axis, count = axes.pop(), rows.pop()
    if axes or rows or axis is None or not count:
        yield tensors
        return
    low, high = (axis.low, axis.high or count) if isinstance(axis, Axis) else (axis, axis)
    length = min(max(count, low), max(high, low))
    for start in range(0, count, length):
        picked = torch.arange(start, start + length) % count
        yield [x.cpu()[picked] for x in tensors]
