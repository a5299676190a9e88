"""Runs a loss on either path. A loss is a `Kernel`: its formula, and its gradient by hand."""

from __future__ import annotations

import abc
import copy
from typing import Any, Callable, ClassVar, Iterator, TypeVar

import torch
from torch import Tensor

# Elements in a chunk. On a CPU it stays in cache between passes; on an accelerator it is large
# enough to hide the cost of launching each pass.
CPU_CHUNK = 1 << 19
ACCELERATOR_CHUNK = 1 << 25

_Self = TypeVar("_Self", bound="Kernel")


class Kernel(abc.ABC):
    """A loss over `[N, C]` logits, holding everything but the logits."""

    #: The attributes whose first axis is the rows.
    by_row: ClassVar[tuple[str, ...]]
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

    def start(self, logits: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor] | None]:
        """`values`; and, if they left part of the gradient, what finishes it from the upstream."""
        return self.values(logits), None

    def gradient(self, logits: Tensor, upstream: Tensor, out: Tensor) -> None:
        for rows in chunks(logits):
            chunk, result = logits[rows].to(self.dtype), out[rows]
            work = result if out.dtype == self.dtype else torch.empty_like(chunk)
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

    def is_learned(self) -> bool:
        """Whether a target or a weight wants a gradient, which only `formula` can give it."""
        return torch.is_grad_enabled() and any(t.requires_grad for t in self.tensors())


def slices(total: int, most: int) -> Iterator[slice]:
    """Near-equal slices of at most `most` rows; one empty slice if there are no rows."""
    count = max(1, -(-total // most))
    return (slice(total * i // count, total * (i + 1) // count) for i in range(count))


def chunks(logits: Tensor) -> Iterator[slice]:
    budget = CPU_CHUNK if logits.device.type == "cpu" else ACCELERATOR_CHUNK
    return slices(logits.shape[0], max(1, budget // logits.shape[1]))


def run(kernel: Kernel, logits: Tensor, fused: bool) -> Tensor:
    if fused and not kernel.is_learned():
        training = torch.is_grad_enabled() and logits.requires_grad
        losses: Tensor = _Fused.apply(logits, kernel, training)  # type: ignore[no-untyped-call]
        return losses
    return kernel.formula(logits)


class _Fused(torch.autograd.Function):
    """Allocates nothing of the logits' size but the gradient."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, kernel: Kernel, training: bool) -> Tensor:
        ctx.kernel = kernel
        # Saving the kernel's tensors lets autograd notice a target that is changed in place.
        ctx.save_for_backward(logits, *kernel.tensors())
        losses, ctx.finish = kernel.start(logits) if training else (kernel.values(logits), None)
        return losses

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        logits = ctx.saved_tensors[0]
        # It works in place, so another backward pass starts from the logits.
        finish, ctx.finish = ctx.finish, None
        if torch.is_grad_enabled():  # A second derivative may follow.
            losses = ctx.kernel.formula(logits)
            return torch.autograd.grad(losses, logits, upstream, create_graph=True)[0], None, None
        if finish is not None:
            return finish(upstream), None, None
        gradient = logits.new_empty(logits.shape)
        ctx.kernel.gradient(logits, upstream, gradient)
        return gradient, None, None
