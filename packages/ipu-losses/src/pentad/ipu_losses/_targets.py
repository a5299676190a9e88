"""Brings logits and the three kinds of target to one form: flat rows, with classes last."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor

from pentad.ipu_losses import _checks


class Mixed(NamedTuple):
    """K weighted labels a row. It means what its dense form means, without being expanded to it.

    An entry whose label is `ignore_index` adds nothing. A row that has such an entry, and no
    other entry with a weight, is ignored.

    Attributes:
        labels: class indices, `[N, K]`; with more axes than the batch, `[N, ..., K]`.
        weights: each label's share of the row, in the same shape.

    Examples:
        >>> import torch
        >>> from pentad.ipu_losses import Mixed, cross_entropy
        >>> target = Mixed(torch.tensor([[0, 2]]), torch.tensor([[0.75, 0.25]]))
        >>> cross_entropy(torch.zeros(1, 4), target)
        tensor(1.3863)
    """

    labels: Tensor
    weights: Tensor


class Rows(NamedTuple):
    """A target over N rows: either `labels`, all in range, or `dense`."""

    size: int
    labels: Tensor | None = None  # [N, K]
    shares: Tensor | None = None  # [N, K]; None for plain indices, where each is 1
    dense: Tensor | None = None  # [N, C]
    ignored: Tensor | None = None  # [N]; None where no row can be

    def denominator(self, class_weight: Tensor | None = None) -> Tensor | int:
        """The denominator of a mean. As in torch, class weights enter it only for plain indices."""
        if class_weight is not None and self.labels is not None and self.shares is None:
            return zero_rows(take(class_weight, self.labels), self.ignored).sum()
        return self.size if self.ignored is None else (~self.ignored).sum()


def take(per_class: Tensor, labels: Tensor) -> Tensor:
    return per_class.index_select(0, labels.reshape(-1)).reshape(labels.shape)


def zero_rows(tensor: Tensor, ignored: Tensor | None) -> Tensor:
    """Zeros in the ignored rows, whatever they held, and no gradient to them."""
    if ignored is None:
        return tensor
    return tensor.masked_fill(ignored if tensor.dim() == 1 else ignored.unsqueeze(1), 0)


def flatten(name: str, logits: Tensor) -> tuple[Tensor, tuple[int, ...]]:
    """`[C]` or `[N, C, ...]` as `[rows, C]`, with the shape that the rows had."""
    _checks.floating(name, logits)
    if logits.dim() == 0 or logits.shape[min(1, logits.dim() - 1)] == 0:
        raise ValueError(f"{name} has shape {tuple(logits.shape)}, with no classes on dim 1")
    if logits.dim() == 2:
        return logits, (logits.shape[0],)
    last = logits.permute(0, *range(2, logits.dim()), 1) if logits.dim() > 2 else logits
    return last.reshape(-1, last.shape[-1]), tuple(last.shape[:-1])


def resolve(
    target: Tensor | Mixed,
    shape: tuple[int, ...],
    classes: int,
    ignore_index: int,
    dtype: torch.dtype,
    *,
    on_host: bool,
    classes_last: bool = False,
    name: str = "target",
) -> Rows:
    """Checks `target` against rows of `shape`. Label values are checked only `on_host`."""
    size = math.prod(list(shape))
    if isinstance(target, Tensor) and target.is_floating_point():
        expected = (*shape, classes) if classes_last else (*shape[:1], classes, *shape[1:])
        if tuple(target.shape) != expected:
            raise ValueError(
                f"{name} is floating-point with shape {tuple(target.shape)}: a dense distribution "
                f"must have shape {expected}, and class indices an integer dtype"
            )
        dense = target.reshape(size, classes) if classes_last else flatten(name, target)[0]
        return Rows(size, dense=dense)

    labels, shares = _labels_and_shares(name, target, shape, size, dtype)
    if on_host and not _check_range(name, labels, classes, ignore_index):
        return Rows(size, labels, shares)
    skipped = labels == ignore_index
    labels = labels.masked_fill(skipped, 0)
    if shares is None:
        return Rows(size, labels, ignored=skipped.squeeze(1))
    shares = shares.masked_fill(skipped, 0)
    return Rows(size, labels, shares, ignored=skipped.any(1) & (shares == 0).all(1))


def _labels_and_shares(
    name: str, target: Tensor | Mixed, shape: tuple[int, ...], size: int, dtype: torch.dtype
) -> tuple[Tensor, Tensor | None]:
    if not isinstance(target, Mixed):
        _checks.integer(name, target)
        if tuple(target.shape) != shape:
            raise ValueError(
                f"{name} has shape {tuple(target.shape)}: class indices must have shape {shape}, "
                "and a dense distribution a floating-point dtype"
            )
        return target.reshape(size, 1).long(), None
    labels, shares = target
    _checks.integer(f"{name}.labels", labels)
    if labels.dim() == 0 or tuple(labels.shape[:-1]) != shape or labels.shape[-1] == 0:
        raise ValueError(
            f"{name}.labels has shape {tuple(labels.shape)}, but must have {shape} and then one "
            "axis of labels"
        )
    if shares.shape != labels.shape:
        raise ValueError(
            f"{name}.weights has shape {tuple(shares.shape)}, but {name}.labels has "
            f"{tuple(labels.shape)}"
        )
    flat = (size, labels.shape[-1])
    return labels.reshape(flat).long(), shares.reshape(flat).to(dtype)


def _check_range(name: str, labels: Tensor, classes: int, ignore_index: int) -> bool:
    """Refuses a label out of range, and says whether any may be `ignore_index`."""
    if labels.numel() == 0:
        return False
    low, high = map(int, torch.aminmax(labels))
    if low < 0 or high >= classes:
        bad = labels[((labels < 0) | (labels >= classes)) & (labels != ignore_index)]
        if bad.numel():
            raise ValueError(
                f"{name} holds the label {int(bad[0])}, which is neither one of the {classes} "
                f"classes (0 to {classes - 1}) nor ignore_index={ignore_index}"
            )
    return low <= ignore_index <= high
