"""Brings the three kinds of target to one form: flat rows, with classes last."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pentad.ipu_losses._core import checks
from pentad.ipu_losses._core.axes import to_rows
from pentad.ipu_losses._core.paths import is_on_host


class Mixed(NamedTuple):
    """K weighted labels a row. It means what its dense form means, without being expanded to it.

    An entry whose label is `ignore_index` adds nothing, and its row counts by the share of its
    weight that is on other labels: in a mean's denominator, and in the smoothing.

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

    def to(self, *args: Any, **kwargs: Any) -> Mixed:
        """As `Tensor.to`. A dtype applies to the weights alone."""
        weights = self.weights.to(*args, **kwargs)
        labels = self.labels.to(weights.device, non_blocking=kwargs.get("non_blocking", False))
        return Mixed(labels, weights)

    def cuda(self, *args: Any, **kwargs: Any) -> Mixed:
        """As `Tensor.cuda`."""
        return Mixed(self.labels.cuda(*args, **kwargs), self.weights.cuda(*args, **kwargs))


class Rows(NamedTuple):
    """A target over N rows: either `labels` or `dense`."""

    labels: Tensor | None = None  # [N, K]
    shares: Tensor | None = None  # [N, K]; None for plain indices, where each is 1
    dense: Tensor | None = None  # [N, C]
    share: Tensor | None = None  # [N]: how much each row counts, once `skip_ignored` has looked

    @property
    def ignored(self) -> Tensor | None:
        return None if self.share is None else self.share == 0

    def counts(self, class_weight: Tensor | None = None) -> Tensor:
        """Each row's part of a mean's denominator. As in torch, class weights enter it only for
        plain indices."""
        assert self.labels is not None and self.share is not None
        if class_weight is None or self.shares is not None:
            return self.share
        return zero_rows(take(class_weight, self.labels).squeeze(1), self.ignored)


def read_target(
    target: Tensor | Mixed,
    shape: tuple[int, ...],
    classes: int,
    axis: int,
    dtype: torch.dtype,
    name: str = "target",
) -> Rows:
    """Checks `target` against rows of `shape`, with the classes at `axis`. Labels stay as given."""
    full = (*shape[:axis], classes, *shape[axis:])
    given = labels_shape(name, target)
    if given == full:
        return Rows(dense=to_rows(_dense(name, target, dtype), axis)[0])
    fits = given == shape or given == (*shape[:axis], 1, *shape[axis:])
    if isinstance(target, Mixed):
        if not fits:
            raise ValueError(
                f"{name}.labels has shape {tuple(target.labels.shape)}, but must have {shape} and "
                f"then one axis of labels{_dim_hint(given, full)}"
            )
        labels, shares = target.labels.long(), target.weights.to(dtype)
        if len(given) == 1:
            return Rows(labels, shares)
        return Rows(*(each.reshape(-1, labels.shape[-1]) for each in (labels, shares)))
    if target.is_floating_point():
        raise ValueError(
            f"{name} is floating-point with shape {given}: a dense distribution must have shape "
            f"{full}, and class indices an integer dtype"
        )
    checks.integer(name, target)
    if not fits:
        raise ValueError(
            f"{name} has shape {given}: class indices must have shape {shape}, and a dense "
            f"distribution {full}{_dim_hint(given, full)}"
        )
    return Rows(target.reshape(-1, 1).long())


def labels_shape(name: str, target: Tensor | Mixed) -> tuple[int, ...]:
    """A target's shape; that of a `Mixed` is without its axis of labels."""
    if isinstance(target, Tensor):
        return tuple(target.shape)
    if not isinstance(target, Mixed):
        raise TypeError(f"{name} must be a tensor or a Mixed, not {type(target).__name__}")
    labels, shares = target
    checks.integer(f"{name}.labels", labels)
    if labels.dim() == 0 or labels.shape[-1] == 0:
        raise ValueError(f"{name}.labels has shape {tuple(labels.shape)}, with no axis of labels")
    if shares.shape != labels.shape:
        raise ValueError(
            f"{name}.weights has shape {tuple(shares.shape)}, but {name}.labels has "
            f"{tuple(labels.shape)}"
        )
    return tuple(labels.shape[:-1])


def _dim_hint(given: tuple[int, ...], full: tuple[int, ...]) -> str:
    return ". For classes on the last axis, pass dim=-1" if given == full[:-1] else ""


def _dense(name: str, target: Tensor | Mixed, dtype: torch.dtype) -> Tensor:
    """A target with one entry per logit: probabilities, one-hot integers, or a mix of those."""
    if isinstance(target, Tensor) and target.is_floating_point():
        return target
    hot = target if isinstance(target, Tensor) else target.labels
    if is_on_host(hot):
        check_zero_or_one(name, hot)
    return hot.to(dtype) if isinstance(target, Tensor) else (hot * target.weights.to(dtype)).sum(-1)


def value_range(values: Tensor) -> tuple[float, float] | None:
    """The least and the greatest value, if they can be read at no cost."""
    if not is_on_host(values) or not values.numel():
        return None
    if values.dtype == torch.bool:
        return 0, 1
    values = values.detach()
    if values.is_floating_point() and values.element_size() < 4:
        values = values.float()
    low, high = torch.aminmax(values)
    return low.item(), high.item()


def check_zero_or_one(name: str, values: Tensor, others: str = "") -> None:
    if bool(((values < 0) | (values > 1)).any()):
        raise ValueError(
            f"{name} has one integer for each logit, so it may hold only 0 and 1{others}"
        )


def check_labels(name: str, labels: Tensor, classes: int, ignore_index: int) -> None:
    """Refuses a label out of range. It reads the labels on the host."""
    bad = labels[((labels < 0) | (labels >= classes)) & (labels != ignore_index)]
    if bad.numel():
        raise ValueError(
            f"{name} holds the label {int(bad[0])}, which is neither one of the {classes} "
            f"classes (0 to {classes - 1}) nor ignore_index={ignore_index}"
        )


def skip_ignored(
    labels: Tensor, shares: Tensor | None, ignore_index: int, dtype: torch.dtype
) -> Rows:
    """Turns each ignored label into class 0 with no weight, and finds how much each row counts."""
    skipped = labels == ignore_index
    labels = labels.masked_fill(skipped, 0)
    if shares is None:
        return Rows(labels, share=(~skipped).squeeze(1).to(dtype))
    kept = shares.masked_fill(skipped, 0)
    real = kept.sum(1)
    share = real / shares.sum(1).masked_fill(real == 0, 1)
    return Rows(labels, kept, share=share.masked_fill(~skipped.any(1), 1))


def resolve(
    rows: Rows,
    classes: int,
    ignore_index: int,
    dtype: torch.dtype,
    check: bool,
    name: str = "target",
) -> Rows:
    """`skip_ignored` of any target. With `check`, labels on the host must be in range."""
    if rows.labels is None:
        return rows
    if check and rows.labels.is_cpu:
        check_labels(name, rows.labels, classes, ignore_index)
    return skip_ignored(rows.labels, rows.shares, ignore_index, dtype)


def take(per_class: Tensor, labels: Tensor) -> Tensor:
    return per_class.index_select(0, labels.reshape(-1)).reshape(labels.shape)


def zero_rows(tensor: Tensor, ignored: Tensor | None) -> Tensor:
    """Zeros in the ignored rows, whatever they held, and no gradient to them."""
    if ignored is None:
        return tensor
    return tensor.masked_fill(ignored if tensor.dim() == 1 else ignored.unsqueeze(1), 0)


def drop_padding(logits: Tensor, padding: Tensor | None) -> Tensor:
    return logits if padding is None else logits.masked_fill(padding, -math.inf)


def weigh(weights: Tensor, log_probs: Tensor) -> Tensor:
    """`weights * log_probs`, where zero times minus infinity is zero."""
    return weights * log_probs.masked_fill((weights == 0) & (log_probs == -math.inf), 0)
