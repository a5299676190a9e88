"""Every use of torch's private interfaces."""

from __future__ import annotations

import abc
import functools
import sys
import threading
from collections.abc import Callable
from typing import Any, ParamSpec, Self, TypeVar

import torch
from torch import Tensor, nn
from torch._compile import _disable_dynamo

#: What `.to()`, `.half()`, `.cuda()` and the like do to each tensor of a module.
Conversion = Callable[[Tensor], Tensor]
_P = ParamSpec("_P")
_R = TypeVar("_R")

#: `nn.DataParallel` runs its replicas in threads, which take turns at their original.
REPLICAS_TURN = threading.RLock()


def eager(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """`torch.compiler.disable`, without its import of the compiler, which takes a second."""
    disabled: Callable[_P, _R] = _disable_dynamo(function)

    @functools.wraps(function)
    def run(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        if torch.compiler.is_compiling() or "torch._dynamo" in sys.modules:
            return disabled(*args, **kwargs)
        return function(*args, **kwargs)

    return run


class ObservedModule(nn.Module, abc.ABC):
    """A module that is told of casts, moves and replication, for which torch has no public hook."""

    #: In a replica that `nn.DataParallel` made, and drops after one step: the module itself.
    _original: Any = None

    @abc.abstractmethod
    def _on_conversion(self, conversion: Conversion) -> None:
        """Runs on every cast and move, a parent module's too."""

    def _apply(self, fn: Conversion, recurse: bool = True) -> Self:
        self._on_conversion(fn)
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        return self

    def _replicate_for_data_parallel(self) -> Self:
        replica: Self = super()._replicate_for_data_parallel()  # type: ignore[no-untyped-call]
        vars(replica)["_original"] = self if self._original is None else self._original
        return replica


class ExtraStateModule(nn.Module, abc.ABC):
    """A module with entries in `state_dict` that are neither parameters nor buffers."""

    @abc.abstractmethod
    def _entries(self) -> dict[str, Any]: ...

    @abc.abstractmethod
    def _load_entry(self, name: str, value: Any) -> bool:
        """Takes a saved entry, and says whether it is one of this module's."""

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination.update({prefix + name: value for name, value in self._entries().items()})

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        for key in [key for key in state_dict if key.startswith(prefix)]:
            if self._load_entry(key.removeprefix(prefix), state_dict[key]):
                del state_dict[key]
        super()._load_from_state_dict(state_dict, prefix, *args)


def convert(module: nn.Module, conversion: Conversion) -> None:
    """Casts or moves `module` as its parent would."""
    module._apply(conversion)


def has_forward_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks)


def has_forward_pre_hooks(module: nn.Module) -> bool:
    return bool(module._forward_pre_hooks)
