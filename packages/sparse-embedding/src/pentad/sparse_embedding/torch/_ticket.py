"""The `.grad` of a table's parameter: two numbers that stand for the gradient of its rows.

A ticket has that gradient's 2-norm, over all ranks, and so is the same on each. Whatever scales it
(DDP's average, `GradScaler`, `clip_grad_norm_`) thereby scales the gradient. Any other change turns
it from its direction, and is refused.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch

from ._torch_compat import as_plain_tensors

SIZE = 2
# A gradient of zero still touches its rows.
_SMALLEST_NORM = 1e-18
# DDP may compress a ticket to bfloat16.
_TOLERANCE = 0.02
_NORMS = (torch.Tensor.norm, torch.norm, torch.linalg.norm, torch.linalg.vector_norm)
_CLAMPS = (torch.Tensor.clamp_, torch.Tensor.clip_, torch.clamp_, torch.clip_)
_ALIASES = (torch.Tensor.detach, torch.detach, torch.Tensor.data.__get__)  # type: ignore[attr-defined]


class Holder(Protocol):
    """What keeps the gradient that a ticket stands for."""

    def norm(self, ticket: torch.Tensor, order: float) -> float: ...

    def clamp(self, ticket: torch.Tensor, low: Any, high: Any) -> None: ...


def numbers_for(norm: float, leader: int) -> list[float]:
    """Tables on other ranks have another direction, so that an average with theirs shows."""
    angle = 0.1 + 0.1 * (leader * 0.618 % 1)
    norm = _SMALLEST_NORM if norm < _SMALLEST_NORM else norm
    return [norm * math.cos(angle), norm * math.sin(angle)]


def factor_between(written: Sequence[float], now: Sequence[float]) -> float | None:
    """What a ticket has been multiplied by, or None if it was changed in another way."""
    if not any(now):
        return 0.0
    if not all(map(math.isfinite, now)):
        return math.nan if all(map(math.isfinite, written)) else 1.0
    if not all(written):
        return None
    first, second = (new / old for old, new in zip(written, now, strict=True))
    return second if second and abs(first - second) <= _TOLERANCE * abs(second) else None


class Ticket(torch.Tensor):
    """Hands to the rows' gradient what two numbers cannot stand for: other norms, and clamping."""

    holder: Holder

    @classmethod
    def of(cls, tensor: torch.Tensor, holder: Holder) -> Ticket:
        ticket = tensor.as_subclass(cls)
        ticket.holder = holder
        return ticket

    @classmethod
    @torch.compiler.disable
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        first = args[0] if args else None

        def argument(position: int, *names: str) -> Any:
            given = [*args[position : position + 1], *(kwargs[n] for n in names if n in kwargs)]
            return given[0] if given else None

        with as_plain_tensors():
            if isinstance(first, cls) and function in _CLAMPS:
                first.holder.clamp(first, argument(1, "min"), argument(2, "max"))
                return first
            result = function(*args, **kwargs)
            order = argument(1, "p", "ord")
            if isinstance(first, cls) and function in _ALIASES:
                return cls.of(result, first.holder)
            if isinstance(first, cls) and function in _NORMS and order not in (None, 2, "fro"):
                return result.fill_(first.holder.norm(first, order))
            if getattr(function, "__name__", "") == "_foreach_norm" and order not in (None, 2):
                for norm, tensor in zip(result, args[0], strict=True):
                    if isinstance(tensor, cls):
                        norm.fill_(tensor.holder.norm(tensor, order))
            return result

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.as_subclass(torch.Tensor).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> torch.Tensor:
        return self.clone()
