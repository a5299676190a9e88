"""The gradient of a table's rows, from the backward pass to the step."""

from __future__ import annotations

import collections
import math
import weakref
from typing import Any

import numpy as np
import torch

from .._core.c_interface import Array
from .._core.step_calls import Gradient
from . import _ticket, _torch_compat
from ._recomputation import Admissions
from ._store import Store

# Backward passes before the first step. Those that an optimizer is accumulating may be many more.
_PASSES_ALLOWED, _ACCUMULATED_ALLOWED = 20, 1024


class PendingGradient:
    """What `.grad` is to a dense weight: it adds up over backward passes until that is cleared.

    Each lookup leaves its part here, and gives the table's parameter a gradient of zero. Once that
    has arrived, the parts are summed, sent to their owners, and written as a ticket.

    Attributes:
        claimed: whether an `Optimizer` has the table.
        admissions: which ids had rows, and so get a gradient, in lookups that may be repeated.
    """

    def __init__(self, store: Store) -> None:
        self._store, self.claimed, self.admissions = store, False, Admissions()
        self._arrived = False
        self._parts: dict[int | None, list[Gradient]] = collections.defaultdict(list)
        self._gradient: Gradient | None = None
        self._written = [0.0] * _ticket.SIZE
        self._watched: weakref.ref[torch.Tensor] | None = None
        self._stepped, self._passes, self._lost = False, 0, 0

    def __len__(self) -> int:
        return int(self._gradient is not None)

    def watch(self, anchor: torch.Tensor) -> None:
        """Copying or loading a module may replace its parameter, and that drops its hooks."""
        if self._watched is None or self._watched() is not anchor:
            self._watched = weakref.ref(anchor)
            anchor.register_hook(self._refuse_penalty)
            anchor.register_post_accumulate_grad_hook(self._accumulate)

    def add(self, part: Gradient) -> None:
        self._parts[_torch_compat.backward_pass()].append(part)

    def check_stepped(self) -> None:
        unstepped = self._lost if self.claimed else self._passes
        if not self._stepped and (
            unstepped >= _PASSES_ALLOWED or self._passes >= _ACCUMULATED_ALLOWED
        ):
            raise RuntimeError(
                f"the table {self._store.label!r} has had {self._passes} backward passes and "
                "is never stepped, so its rows do not train. Call step() on "
                "pentad.sparse_embedding.torch.Optimizer(model, dense), with a model that holds "
                "the table. If it is frozen on purpose, call requires_grad_(False) on it"
            )

    def scale(self, ticket: torch.Tensor | None) -> float:
        """What the gradient is to be multiplied by, given the parameter's `.grad`."""
        now = [0.0] * _ticket.SIZE if ticket is None else ticket.tolist()
        factor = _ticket.factor_between(self._written, now)
        if factor is None:
            raise RuntimeError(
                f"the gradient of the table {self._store.label!r} may be zeroed, scaled, or "
                "clipped by torch.nn.utils, but it was changed in another way: by hand, by FSDP "
                "(give it the table's parameter in ignored_params), or by a DDP whose ranks are "
                "not the table's. Call zero_grad(), and compute it again"
            )
        if factor == 0 and self._gradient is not None:
            # GradScaler skips a step for a gradient that is not finite.
            self._lost += all(map(math.isfinite, self._written))
            self.clear()
        return factor

    def step(self, learning_rate: float, scale: float) -> None:
        if self._gradient is not None:
            with self._store.ranks.together():
                self._store.native.update(self._gradient, learning_rate, scale)
            self._stepped = True

    def clear(self) -> None:
        self._gradient, self._written = None, [0.0] * _ticket.SIZE

    def begin_forward(self) -> None:
        """Lets go of what the last backward pass needed, or left when it raised."""
        if self._parts or self._arrived:
            self.admissions.clear()
        self._parts.clear()
        self._arrived = False

    def forget(self, ticket: torch.Tensor | None, keys: Array | None) -> None:
        """Drops the gradient of some ids, or of all. The step that follows still counts."""
        if (gradient := self._settled(ticket)) and ticket is not None:
            if keys is None:
                self._write(ticket, self._store.native.total([]), norm=0.0)
            else:
                self._write(ticket, gradient.where(~np.isin(gradient.keys, keys)))

    def norm(self, ticket: torch.Tensor, order: float) -> float:
        gradient = self._settled(ticket)
        values = gradient.values.ravel() if gradient else np.empty(0)
        own = np.linalg.norm(values.astype(np.float64), order) if values.size else 0.0
        norms = self._store.of_shards(f"the {order}-norm of the gradient", float(own))
        return float(norms.sum() if order == 0 else np.linalg.norm(norms, order))

    def clamp(self, ticket: torch.Tensor, low: Any, high: Any) -> None:
        if gradient := self._settled(ticket):
            bounds = (None if bound is None else float(bound) for bound in (low, high))
            np.clip(gradient.values, *bounds, out=gradient.values)  # type: ignore[call-overload]
            self._write(ticket, gradient)

    def _settled(self, ticket: torch.Tensor | None) -> Gradient | None:
        """The gradient, with the ticket's scaling carried out."""
        factor = self.scale(ticket)
        if self._gradient is not None and ticket is not None and factor != 1:
            with np.errstate(all="ignore"):
                self._gradient.values[...] *= factor
            self._written = ticket.tolist()
        return self._gradient

    def _write(self, ticket: torch.Tensor, gradient: Gradient, norm: float | None = None) -> None:
        """Without the `norm`, all ranks must call this."""
        store = self._store
        if norm is None:
            own = store.native.norm(gradient.values)
            norm = math.hypot(*store.of_shards("the norm of the gradient", own))
        numbers = _ticket.numbers_for(norm, store.ranks.leader)
        with torch.no_grad():
            ticket.copy_(torch.from_numpy(np.array(numbers)))
        self._gradient, self._written = gradient, ticket.tolist()

    @torch.compiler.disable
    def _accumulate(self, anchor: torch.Tensor) -> None:
        """It runs before DDP reads the ticket, which then averages equal ones."""
        native, ticket = self._store.native, anchor.grad
        assert ticket is not None
        parts = self._parts.pop(_torch_compat.backward_pass(), [])
        new = self._store.send_to_owners(native.total(parts))
        old = self._settled(ticket)
        self._write(ticket, native.total([old, new]) if old else new)
        self._arrived = True
        self._passes += all(map(math.isfinite, self._written))

        def mark() -> None:
            if anchor.grad is not None and not isinstance(anchor.grad, _ticket.Ticket):
                anchor.grad = _ticket.Ticket.of(anchor.grad, self)

        # DDP may still put a view of its bucket in the ticket's place.
        _torch_compat.after_backward(mark)

    def _refuse_penalty(self, gradient: torch.Tensor | None) -> None:
        if gradient is not None and any(gradient.tolist()):
            raise RuntimeError(
                f"the loss uses the parameter of the table {self._store.label!r}, which "
                "holds none of its rows. Leave it out of a penalty over model.parameters(), and "
                "penalize the looked-up rows instead"
            )
