"""Finds the sections of a fused projection, such as `[q | k | v]`, by watching how it is cut up."""

import inspect
import itertools
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from .._dtensor import name_of
from .._functions import tensors_in
from .._modules import base_of, features_of
from .._torch_compat import bare_copy, own_modules

_CUTS = {"__getitem__", "chunk", "narrow", "select", "split", "split_with_sizes", "unbind"}
_TOKENS = 2


def sections_of(owner: nn.Module, layer: nn.Module) -> tuple[int, ...]:
    """The sizes of the runs of `layer`'s outputs that `owner` takes apart.

    A copy of the owner without weights or hooks is called on two tokens, with None for its other
    arguments. That usually fails, but only after the cut. Sections that are interleaved head by
    head count as one, since ordinary shards suit them.
    """
    features = features_of(layer)
    assert features is not None
    path = [m for m in owner.modules() if any(each is layer for each in m.modules())]
    watcher = _CutWatcher(features.outputs)
    for module in reversed(path[: path.index(layer)]):
        if base_of(module) is layer:
            continue
        with (
            suppress(Exception),
            warnings.catch_warnings(action="ignore"),
            torch.random.fork_rng(devices=[]),
            torch.device("cpu"),
            torch.no_grad(),
            watcher,
        ):
            twin = _stand_in(module, layer)
            twin.forward(torch.zeros(1, _TOKENS, features.inputs), **_unknown_arguments(twin))
        if len(watcher.ends) > 2:
            break
    return tuple(stop - start for start, stop in itertools.pairwise(sorted(watcher.ends)))


def _unknown_arguments(module: nn.Module) -> dict[str, None]:
    _, *others = inspect.signature(module.forward).parameters.values()
    named = [p for p in others if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return {p.name: None for p in named if p.default is p.empty}


def _stand_in(module: nn.Module, layer: nn.Module) -> nn.Module:
    """A copy in which `layer` numbers its outputs, and other layers with weights do nothing."""
    twin: Any = bare_copy(module)
    for name, child in own_modules(module).items():
        own_modules(twin)[name] = child if child is None else _stand_in(base_of(child), layer)
    if (features := features_of(module)) is not None:
        numbers = torch.arange(features.outputs, dtype=torch.float64) / features.outputs
        row = numbers if module is layer else numbers * 0
        twin.forward = lambda x: row.expand(*x.shape[:-1], -1).clone()
    elif all(each is not layer for each in module.modules()) and list(module.parameters()):
        twin.forward = lambda x, *_, **__: x
    return twin  # type: ignore[no-any-return]


class _CutWatcher(TorchFunctionMode):
    """Notes the ends of each run of features that is cut from a tensor that has them all."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.ends, self._size = {0, size}, size

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if name_of(func) in _CUTS and args and len(numbers := args[0].unique()) == self._size:
            for piece in tensors_in(result):
                places = torch.searchsorted(numbers, piece.unique()).tolist()
                if places and places[-1] - places[0] == len(places) - 1:
                    self.ends |= {places[0], places[-1] + 1}
        return result
