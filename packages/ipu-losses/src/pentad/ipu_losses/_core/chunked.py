"""The fused path of a loss that has no kernel of its own: its gradient by hand, chunk by chunk."""

from __future__ import annotations

import abc
import copy
from typing import Any, Callable, Iterator, TypeVar

import torch
from torch import Tensor

from pentad.ipu_losses._core.paths import is_learned
from pentad.ipu_losses._torch_compat import has_memory

# Elements in a chunk. On a CPU it stays in cache between passes; on an accelerator it is large
# enough to hide the cost of launching each pass.
CPU_CHUNK = 1 << 19
ACCELERATOR_CHUNK = 1 << 25

_Self = TypeVar("_Self", bound="ChunkedLoss")


class ChunkedLoss(abc.ABC):
    """A loss over `[N, C]` logits, holding everything but the logits."""

    #: The attributes whose first axis is the rows.
    by_row: tuple[str, ...]
    dtype: torch.dtype

    @abc.abstractmethod
    def formula(self, logits: Tensor) -> Tensor:
        """The loss of each row, in operators that PopTorch lowers. This is the portable path."""

    @abc.abstractmethod
    def chunk_gradient(self, logits: Tensor, upstream: Tensor, out: Tensor) -> None:
        """Writes the gradient of a few rows to `out`, which may be `logits` itself."""

    def values(self, logits: Tensor) -> Tensor:
        """What `formula` gives, a chunk at a time."""
        return torch.cat([self.select(rows).formula(logits[rows]) for rows in chunks(logits)])

    def gradient(self, logits: Tensor, upstream: Tensor, out: Tensor) -> None:
        for rows in chunks(logits):
            chunk, result = logits[rows].to(self.dtype), out[rows]
            work = result if out.dtype == self.dtype else chunk.new_empty(chunk.shape)
            self.select(rows).chunk_gradient(chunk, upstream[rows], work)
            if work is not result:
                result.copy_(work)

    def select(self: _Self, rows: slice | Tensor) -> _Self:
        part = copy.copy(self)
        for name in self.by_row:
            if getattr(self, name) is not None:
                setattr(part, name, getattr(self, name)[rows])
        return part

    def tensors(self) -> list[Tensor]:
        return [value for value in vars(self).values() if isinstance(value, Tensor)]


def slices(total: int, most: int) -> Iterator[slice]:
    """Near-equal slices of at most `most` rows; one empty slice if there are no rows."""
    count = max(1, -(-total // most))
    return (slice(total * i // count, total * (i + 1) // count) for i in range(count))


def chunks(logits: Tensor) -> Iterator[slice]:
    budget = CPU_CHUNK if logits.device.type == "cpu" else ACCELERATOR_CHUNK
    return slices(logits.shape[0], max(1, budget // logits.shape[1]))


def run(loss: ChunkedLoss, logits: Tensor, fused: bool) -> Tensor:
    if fused and not is_learned(loss.tensors()):
        losses: Tensor = _Fused.apply(logits, loss)  # type: ignore[no-untyped-call]
        return losses
    return loss.formula(logits)


class _Fused(torch.autograd.Function):
    """Allocates nothing of the logits' size but the gradient."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, loss: ChunkedLoss) -> Tensor:
        ctx.loss = loss
        # Saving the loss's tensors lets autograd notice a target that is changed in place.
        ctx.save_for_backward(logits, *loss.tensors())
        return loss.values(logits)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        logits = ctx.saved_tensors[0]
        if needs_formula(upstream):
            return by_formula(ctx.loss.formula, logits, upstream), None
        gradient = logits.new_empty(logits.shape)
        ctx.loss.gradient(logits, upstream, gradient)
        return gradient, None


def needs_formula(upstream: Tensor) -> bool:
    """Whether a backward pass is one that only autograd can do: of second order, or batched."""
    return torch.is_grad_enabled() or not has_memory(upstream)


def by_formula(formula: Callable[[Tensor], Tensor], logits: Tensor, upstream: Tensor) -> Tensor:
    again = torch.is_grad_enabled()
    with torch.enable_grad():
        losses = formula(logits)
    return torch.autograd.grad(losses, logits, upstream.expand(losses.shape), create_graph=again)[0]
