"""Finds the axis of classes, and turns logits into rows that have it last."""

from __future__ import annotations

from torch import Tensor

from pentad.ipu_losses._core import checks
from pentad.ipu_losses._torch_compat import warn

_AMBIGUOUS = (
    "The classes are taken to lie on dim 1, as in torch, but these shapes fit the last axis too, "
    "where the loss would differ. Pass dim=-1 for logits such as (batch, time, classes), or dim=1 "
    "for (batch, classes, ...)."
)


def class_axis(name: str, logits: Tensor, dim: int | None) -> int:
    checks.floating(name, logits)
    rank = logits.dim()
    if dim is not None and not -rank <= dim < rank:
        raise ValueError(f"dim={dim} is no axis of {name}, which has shape {tuple(logits.shape)}")
    axis = min(1, rank - 1) if dim is None else dim % rank
    if rank == 0 or logits.shape[axis] == 0:
        raise ValueError(f"{name} has shape {tuple(logits.shape)}, with no classes on dim {axis}")
    return axis


def warn_if_last_axis_fits(
    logits: Tensor, dim: int | None, rows: tuple[int, ...] | None, *per_class: Tensor | None
) -> None:
    """`rows` is the shape of the target's rows, or None if the target says nothing of the axis."""
    if dim is not None or logits.dim() < 3 or logits.shape[-1] == 1:
        return
    if rows is not None and rows != tuple(logits.shape[:-1]):
        return
    if all(each is None or each.shape[0] == logits.shape[-1] for each in per_class):
        warn(_AMBIGUOUS)


def to_rows(tensor: Tensor, axis: int) -> tuple[Tensor, tuple[int, ...]]:
    """The tensor as `[rows, C]`, with the shape that the rows had."""
    rank = tensor.dim()
    if rank == 2 and axis == 1:
        return tensor, (tensor.shape[0],)
    if axis != rank - 1:
        tensor = tensor.permute(*range(axis), *range(axis + 1, rank), axis)
    return tensor.reshape(-1, tensor.shape[-1]), tuple(tensor.shape[:-1])


def from_rows(flat: Tensor, shape: tuple[int, ...], axis: int) -> Tensor:
    """Undoes `to_rows`."""
    last = len(shape)
    return flat.reshape(*shape, flat.shape[1]).permute(*range(axis), last, *range(axis, last))


def flatten(name: str, logits: Tensor) -> tuple[Tensor, tuple[int, ...]]:
    """`to_rows` of logits whose classes lie where torch has them."""
    return to_rows(logits, class_axis(name, logits, None))
