"""The state that the modules of a parallelized model share during a forward pass."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import nn

from .._grid import Grid, context_of
from .._ops import redistribute, refuse_transforms, share_generators
from .._propagation import Scope, ShardedValue, shard_of, whole
from .._rng import seeded
from .._torch_compat import (
    disable_torch_function,
    in_backward,
    own_modules,
    own_parameters,
    tree_leaves,
    tree_map_only,
)
from ._function_mode import ShardedFunctionMode

_COMPARED = "_pentad_compared"


class Runtime:
    """What the modules of one model share.

    Attributes:
        operators: Is set while any of the modules runs.
        gather_logits: As for `parallelize`.
        classes: The size of the logits' last axis, once the running pass has made them.
    """

    gather_logits = True
    classes: int | None = None

    def __init__(self, grid: Grid, gather_logits: bool) -> None:
        self.grid, self.gather_logits, self.scope = grid, gather_logits, Scope(grid)
        self.operators: ShardedFunctionMode | None = None
        self._stream = context_of(grid).rng.new_stream()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"scope": Scope(state["grid"])} | state)  # release 0.1.0 had none

    @contextmanager
    def running(self, module: nn.Module, inputs: object) -> Iterator[ShardedFunctionMode]:
        """Surround the outermost call, which under activation checkpointing may be a block's."""
        context, scope = context_of(self.grid), self.scope
        context.consistency.verify()
        refuse_transforms(context.transport)
        if self.grid.world_size > 1 and (added := _added_parameters(module)):
            context.converter.inputs.once(context.transport, "a new module's parameters", added)
            for parameter in added:
                vars(parameter)[_COMPARED] = True
        context.converter.inputs.always(context.transport, type(module).__name__, inputs)
        key = context.rng.forward_key(self._stream) if module.training else None
        if self.grid.world_size > 1 and not in_backward():
            share_generators(context.transport)  # so that all ranks sample the same tokens
        operators = self.operators = ShardedFunctionMode(scope)
        self.classes = None
        try:
            with nullcontext() if key is None else seeded(key, self.grid.device), operators:
                yield operators
            operators.write_back()
        finally:
            self.operators, scope.in_pair, scope.tokens = None, False, ()
            scope.inputs.clear()

    def returned(self, outputs: Any) -> Any:
        """What the caller gets: plain tensors, or logits as a DTensor. A KV cache stays sharded."""
        leaves = tree_leaves(outputs)
        for leaf in leaves:
            if dataclasses.is_dataclass(leaf) and not isinstance(leaf, type):
                for field in dataclasses.fields(leaf):
                    object.__setattr__(leaf, field.name, self.returned(getattr(leaf, field.name)))
        values = {id(leaf): leaf for leaf in leaves if isinstance(leaf, ShardedValue)}
        results = {key: self._returned(value) for key, value in values.items()}
        return tree_map_only(ShardedValue, lambda v: results[id(v)], outputs) if values else outputs

    def _returned(self, value: ShardedValue) -> torch.Tensor:
        with disable_torch_function():
            if self.gather_logits or value.shape[-1:] != (self.classes,):
                return whole(value)
            context, layout = self.scope.context, tuple(s._replace(runs=()) for s in value.sharding)
            return context.converter.from_local(
                redistribute(context.transport, shard_of(value), layout)
            )


def _added_parameters(root: nn.Module) -> list[nn.Parameter]:
    """The plain ones that are not yet compared. `parameters()` is too slow for every pass."""
    modules: list[nn.Module | None] = [root]
    added, seen = [], set()
    while modules:
        if (module := modules.pop()) is None or id(module) in seen:
            continue
        seen.add(id(module))
        modules += own_modules(module).values()
        for each in own_parameters(module).values():
            if type(each) is nn.Parameter and _COMPARED not in vars(each):
                added.append(each)
    return added
