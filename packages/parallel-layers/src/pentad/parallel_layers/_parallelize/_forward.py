"""Stands in for the `forward` of each module of a parallelized model."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.distributed.tensor import DTensor

from .. import _checks
from .._dtensor import assign, is_sharded, local_data
from .._grid import context_of
from .._layers import Layer
from .._torch_compat import disable_torch_function, eager, hooks_of, own_parameters, tree_map_only
from ._function_mode import ShardedFunctionMode
from ._kv_cache import align_cache
from ._pairs import Pair, is_transposed, structure_of
from ._region import Region
from ._runtime import Runtime

_CHECKPOINT = "_gradient_checkpointing_func"


class Forward:
    """Calls a module's own `forward`, with its parameters and pairs made ready."""

    def __init__(self, runtime: Runtime, module: nn.Module, pairs: Sequence[Pair]) -> None:
        self.__wrapped__ = module.forward  # Transformers reads the signature through this
        self.runtime = runtime
        self._module = module
        self._pairs = pairs
        self._is_linear = type(module) is nn.Linear or is_transposed(module)

    @property
    def original(self) -> Callable[..., Any]:
        """The module's own `forward`."""
        return self.__wrapped__

    @eager
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        whole_heads = _wants_attention_weights(self._module, kwargs)
        return self._run(self.__wrapped__, whole_heads, args, kwargs)

    def _run(
        self,
        body: Callable[..., Any],
        whole_heads: bool,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Any:
        module, operators = self._module, self.runtime.operators
        if operators is None:
            with self.runtime.running(module, whole_heads, (args, kwargs)):
                return self._run(body, whole_heads, args, kwargs)
        if isinstance(module, Layer):  # which handles its own DTensors
            with disable_torch_function():
                return tree_map_only(DTensor, operators.plain, body(*args, **kwargs))
        if self._is_linear:
            with disable_torch_function():
                output = self._in_region(operators, *args, *kwargs.values())
            return body(*args, **kwargs) if output is None else output
        if not (self._pairs or own_parameters(module) or _CHECKPOINT in vars(module)):
            return body(*args, **kwargs)
        whole_heads |= operators.whole_heads
        with (
            self._regions(operators, whole_heads, (*args, *kwargs.values())),
            self._plain_parameters(operators),
            self._recomputation(whole_heads),
        ):
            return body(*args, **kwargs)

    def _in_region(self, operators: ShardedFunctionMode, x: torch.Tensor) -> torch.Tensor | None:
        module: Any = self._module
        for region in reversed(operators.regions):
            operators.write_back()
            if module is region.pair.row and region.hidden is not None:
                return region.row(x)
            if module in region.pair.columns:
                _checks.features(x, "in_features", module.weight.shape[not is_transposed(module)])
                return region.column(module, x)
        return None

    @contextmanager
    def _regions(
        self, operators: ShardedFunctionMode, whole_heads: bool, inputs: Sequence[object]
    ) -> Iterator[None]:
        """Shard this module's pairs, unless something would notice or they have been changed."""
        module: Any = self._module
        context = context_of(self.runtime.grid)
        structure = structure_of(module) if self._pairs else []
        pairs = [
            pair
            for pair in self._pairs
            if pair.is_intact(module, structure) and not any(map(_has_user_hook, pair.inside))
        ]
        if whole_heads or any(map(_differs_by_head, inputs)):
            pairs = [pair for pair in pairs if not pair.head_dim]
        for pair in self._pairs:
            if pair.head_dim:
                align_cache(context, module, inputs, pair.groups, sharded=bool(pairs))
        outer = operators.regions
        operators.regions = [*outer, *(Region(context, pair) for pair in pairs)]
        fused = bool(pairs) and pairs[0].parts > 1  # GPT-2 cuts its projection by `split_size`
        if fused:
            size, module.split_size = module.split_size, operators.regions[-1].width(module.c_attn)
        try:
            yield
        finally:
            operators.regions = outer
            if fused:
                module.split_size = size

    @contextmanager
    def _plain_parameters(self, operators: ShardedFunctionMode) -> Iterator[None]:
        """Swap in the replicated parameters, which then also reach custom autograd functions."""
        held: dict[str, Any] = own_parameters(self._module)
        with disable_torch_function():
            swapped = {
                name: (parameter, operators.plain(parameter))
                for name, parameter in held.items()
                if isinstance(parameter, DTensor) and not is_sharded(parameter)
            }
        held.update({name: plain for name, (_, plain) in swapped.items()})
        try:
            yield
        finally:
            with disable_torch_function():
                for name, (parameter, plain) in swapped.items():
                    value, held[name] = held[name], parameter
                    if value is not plain or plain.data_ptr() != local_data(parameter).data_ptr():
                        assign(parameter, value)

    @contextmanager
    def _recomputation(self, whole_heads: bool) -> Iterator[None]:
        """Transformers checkpoints a function inside `forward`; have it come back through here."""
        attributes = vars(self._module)
        checkpoint: Any = attributes.get(_CHECKPOINT)

        def through_here(body: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            def call(*args: Any, **kwargs: Any) -> Any:
                if self.runtime.operators is None:
                    return self._run(body, whole_heads, args, kwargs)
                return body(*args, **kwargs)

            return checkpoint(call, *args, **kwargs)

        if checkpoint is not None:
            attributes[_CHECKPOINT] = through_here
        try:
            yield
        finally:
            if checkpoint is not None:
                attributes[_CHECKPOINT] = checkpoint


def runtime_of(module: nn.Module) -> Runtime | None:
    """The runtime of a module that has been parallelized."""
    forward = vars(module).get("forward")
    return forward.runtime if isinstance(forward, Forward) else None


def _wants_attention_weights(module: nn.Module, kwargs: Mapping[str, Any]) -> bool:
    configured = getattr(getattr(module, "config", None), "output_attentions", False)
    return bool(kwargs.get("output_attentions") or configured)


def _differs_by_head(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.ndim == 4 and value.shape[1] > 1


def _has_user_hook(module: nn.Module) -> bool:
    """Whether a user's hook would see hidden features, and so needs them whole."""
    origins = (getattr(hook, "__module__", None) or "" for hook in hooks_of(module))
    return any(not origin.startswith("transformers.") for origin in origins)
