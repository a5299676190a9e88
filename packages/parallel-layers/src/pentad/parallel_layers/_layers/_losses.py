"""Cross entropy and accuracy, on logits that stay where they are."""

import math
import warnings

import torch
from torch.distributed.tensor import DTensor

from .. import _checks
from .._dtensor import DTensorConverter, converter_of
from .._grid import Grid, resolve_grid
from .._ops import (
    LocalShard,
    all_reduce_copy,
    all_reduce_forward,
    local_nll,
    log_softmax,
    redistribute,
)
from .._sharding import axes_of
from ._base import Layer, collective


class _Score(Layer):
    """Compares logits `[..., classes]` with labels `[...]`."""

    def __init__(self, ignore_index: int, grid: Grid | None) -> None:
        super().__init__(resolve_grid(grid) or Grid(seed=0))
        self.ignore_index = _checks.integer("ignore_index", ignore_index)

    def _open(
        self, logits: torch.Tensor, target: torch.Tensor
    ) -> tuple[DTensorConverter, LocalShard]:
        """Take the logits on their own mesh, whichever grid this layer is on."""
        _checks.tensor("logits", logits)
        _checks.tensor("target", target)
        if not logits.is_floating_point():
            raise TypeError(f"logits is {logits.dtype}; pass floating-point scores")
        if logits.ndim == 0 or logits.shape[-1] == 0:
            raise ValueError(f"logits has shape {list(logits.shape)}; pass [..., classes]")
        if logits.ndim > 2:
            self._check_class_axis(logits, target)
        self._context.consistency.verify()
        converter = self._context.converter
        if isinstance(logits, DTensor) and logits.device_mesh != converter.mesh:
            converter = converter_of(logits)
        return converter, converter.to_local(logits)

    def _check_class_axis(self, logits: torch.Tensor, target: torch.Tensor) -> None:
        """Notice torch's `[batch, classes, ...]` where the target's shape would not show it."""
        if target.is_floating_point():
            if target.is_meta or target.shape != logits.shape or torch.compiler.is_compiling():
                return
            if _sums_to_one(target, 1) and not _sums_to_one(target, -1):
                raise ValueError(
                    f"target of shape {list(target.shape)} sums to 1 along axis 1, as for torch's "
                    "loss, but here classes lie on the last axis; pass logits.movedim(1, -1) and "
                    "target.movedim(1, -1)"
                )
        elif logits.shape[1] == logits.shape[-1] > logits.stride(1) == 1:
            # A right program has such logits too, from a convolution, so this cannot raise.
            warnings.warn(
                f"logits of shape {list(logits.shape)} were transposed, and the labels fit either "
                "axis. Here classes lie on the last axis: leave out a transpose that was meant "
                "for torch's loss, or else pass logits.contiguous()",
                stacklevel=2,
            )

    def _labels(
        self, converter: DTensorConverter, logits: torch.Tensor, target: torch.Tensor
    ) -> torch.Tensor:
        """The whole labels, checked."""
        if target.is_floating_point() or target.dtype == torch.bool:
            raise TypeError(f"target is {target.dtype}; pass class indices, as torch.int64")
        if target.shape != logits.shape[:-1]:
            raise ValueError(
                f"target has shape {list(target.shape)}, but logits has {list(logits.shape)}; "
                f"classes lie on the last axis, so pass labels of shape {list(logits.shape[:-1])}, "
                "or do not transpose the logits as for torch's loss"
            )
        labels = converter.full_tensor(target).long()
        counted = labels.masked_fill(labels == self.ignore_index, 0)
        _checks.indices("target", counted, "the number of classes", logits.shape[-1])
        return labels


def _sums_to_one(target: torch.Tensor, dim: int) -> bool:
    """Whether it holds probabilities along `dim`, with zeros for tokens that do not count."""
    sums = target.detach().sum(dim)
    return bool((sums * (sums - 1)).abs().lt(0.02).all())


class CrossEntropyLoss(_Score):
    """`F.cross_entropy` with the classes on the last axis, which never gathers sharded logits.

    For each token, `-sum(weight * q * log_softmax(logits))`, where `q` is the target's distribution
    mixed with `label_smoothing` of the uniform one. The result is a plain tensor.

    Args:
        weight: A plain tensor with a factor for each class.
        ignore_index: A label that adds nothing to the loss or to the count of a mean.
        reduction: `"mean"`, `"sum"` or `"none"`.
        label_smoothing: The share of the target that is spread over all classes.
        grid: By default the enclosing `with grid:`, else that of the logits.

    Examples:
        >>> import torch, pentad.parallel_layers as pl
        >>> pl.CrossEntropyLoss()(torch.zeros(2, 3, 4), torch.zeros(2, 3, dtype=torch.long))
        tensor(1.3863)
    """

    weight: torch.Tensor | None

    def __init__(
        self,
        weight: torch.Tensor | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
        *,
        grid: Grid | None = None,
    ) -> None:
        super().__init__(ignore_index, grid)
        if weight is not None:
            _checks.tensor("weight", weight)
        _checks.one_of("reduction", reduction, ("mean", "sum", "none"))
        self.register_buffer("weight", weight)
        self.reduction = reduction
        self.label_smoothing = _checks.probability("label_smoothing", label_smoothing)
        self._finish()

    @collective
    def forward(self, logits: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        """Return the loss.

        Args:
            logits: `[..., classes]`.
            target: Class indices `[...]`, or probabilities `[..., classes]`.
        """
        converter, (local, layout) = self._open(logits, target)
        transport, tokens, classes = converter.transport, layout[:-1], layout[-1]
        dtype = torch.promote_types(local.dtype, torch.float32)
        log_p = log_softmax(transport, LocalShard(local.to(dtype), layout))
        held = transport.position.span(classes)
        weight = self._class_weights(converter, log_p, classes.size)
        own_weight, smoothing = weight[held.start : held.stop], self.label_smoothing

        count: torch.Tensor | int
        if target.is_floating_point() and target.shape == logits.shape:
            if self.ignore_index >= 0:
                raise ValueError(f"ignore_index={self.ignore_index} needs labels as the target")
            q = redistribute(transport, converter.to_local(target), layout).local.to(dtype)
            q = (1 - smoothing) * q + smoothing / classes.size
            partial = -(log_p * q * own_weight).sum(-1)
            count = math.prod(logits.shape[:-1])
        else:
            labels = self._labels(converter, logits, target)
            counted = labels != self.ignore_index
            count = (weight[labels * counted] * counted).sum()
            index = transport.position.slices(tokens)
            partial = local_nll(log_p, labels[index] - held.start, own_weight)
            if smoothing:
                uniform = (log_p if self.weight is None else log_p * own_weight).sum(-1)
                partial = (1 - smoothing) * partial - smoothing / classes.size * uniform
            partial = torch.where(counted[index], partial, 0)

        if self.reduction == "none":
            loss = converter.all_gather(
                LocalShard(all_reduce_forward(transport, partial, classes.axes), tokens)
            )
        else:
            loss = all_reduce_forward(transport, partial.sum(), axes_of(layout))
            loss = loss / count if self.reduction == "mean" else loss
        return loss if torch.is_autocast_enabled(local.device.type) else loss.to(local.dtype)

    def extra_repr(self) -> str:
        """The options."""
        return self._describe("weight", "ignore_index", "reduction", "label_smoothing")

    def _class_weights(
        self, converter: DTensorConverter, like: torch.Tensor, classes: int
    ) -> torch.Tensor:
        if self.weight is None:
            return like.new_ones(classes)
        if self.weight.shape != (classes,):
            raise ValueError(
                f"weight has shape {list(self.weight.shape)}, but the logits have {classes} "
                "classes; pass one factor for each"
            )
        return converter.full_tensor(self.weight.detach()).to(like)


class Accuracy(_Score):
    """The share of labels that equal `logits.argmax(-1)`, which never gathers sharded logits.

    Ties go to the first class. The result is a plain float32 scalar, and NaN if no label counts.

    Args:
        ignore_index: A label that is not counted.
        grid: By default the enclosing `with grid:`, else that of the logits.

    Examples:
        >>> import torch, pentad.parallel_layers as pl
        >>> pl.Accuracy()(torch.eye(3), torch.tensor([0, 2, -100]))
        tensor(0.5000)
    """

    def __init__(self, ignore_index: int = -100, *, grid: Grid | None = None) -> None:
        super().__init__(ignore_index, grid)
        self._finish()

    @torch.no_grad()
    @collective
    def forward(self, logits: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        """Return the accuracy of `logits`, `[..., classes]`, on the labels `target`, `[...]`."""
        converter, (local, layout) = self._open(logits, target)
        labels = self._labels(converter, logits, target)
        transport, tokens, classes = converter.transport, layout[:-1], layout[-1]
        held = transport.position.span(classes)
        if held:
            best, guess = local.max(-1)
            guess += held.start
        else:
            best = local.new_full(local.shape[:-1], -math.inf)
            guess = torch.full_like(best, classes.size, dtype=torch.int64)
        # argmax ranks NaN above everything, and a backend's own maximum need not.
        key = torch.stack([best.isnan().to(best.dtype), best.masked_fill(best.isnan(), -math.inf)])
        any_nan, highest = all_reduce_copy(transport, key, classes.axes, torch.maximum)
        wins = torch.where(any_nan > 0, best.isnan(), best == highest)
        guess = -all_reduce_copy(
            transport, -guess.where(wins, classes.size), classes.axes, torch.maximum
        )
        counted, index = labels != self.ignore_index, transport.position.slices(tokens)
        correct = ((guess == labels[index]) & counted[index]).sum()
        return all_reduce_copy(transport, correct, axes_of(tokens)).float() / counted.sum()

    def extra_repr(self) -> str:
        """The options."""
        return self._describe("ignore_index")
