"""Every use of torch's private interfaces."""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import Self

from torch import Tensor, nn

#: What `.to()`, `.half()`, `.cuda()` and the like do to each tensor of a module.
Conversion = Callable[[Tensor], Tensor]


class ObservedModule(nn.Module, abc.ABC):
    """A module that is told of casts, moves and replication, for which torch has no public hook."""

    @abc.abstractmethod
    def _on_conversion(self, conversion: Conversion) -> None:
        """Runs on every cast and move, a parent module's too."""

    @abc.abstractmethod
    def _on_shallow_copy(self) -> None:
        """Runs on a copy that shares its attributes with the original."""

    def _apply(self, fn: Conversion, recurse: bool = True) -> Self:
        self._on_conversion(fn)
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        return self

    def _replicate_for_data_parallel(self) -> Self:
        replica: Self = super()._replicate_for_data_parallel()  # type: ignore[no-untyped-call]
        replica._on_shallow_copy()
        return replica


def convert(module: nn.Module, conversion: Conversion) -> None:
    """Casts or moves `module` as its parent would."""
    module._apply(conversion)


def has_forward_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks)


def has_forward_pre_hooks(module: nn.Module) -> bool:
    return bool(module._forward_pre_hooks)
