"""Stands in for the `forward` of each module of a parallelized model."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.distributed.tensor import DTensor

from .._dtensor import GridTensor, assign, is_sharded, local_data
from .._functions import map_tensors
from .._layers import Layer
from .._propagation import ShardedValue, Trace, in_layout, whole, wrap
from .._torch_compat import (
    checkpoint_marker,
    disable_torch_function,
    eager,
    hooks_of,
    in_backward,
    own_parameters,
    tree_map_only,
)
from ._experts import run_experts
from ._function_mode import ShardedFunctionMode
from ._pairs import Pair
from ._plan import COLUMN, EXPERTS, LOGITS, ROW, Role
from ._runtime import Runtime

_CHECKPOINT = "_gradient_checkpointing_func"


class _Entry(NamedTuple):
    """The state in which a module was called by another, which a recomputation restores."""

    in_pair: bool
    observed: bool


class Forward:
    """Calls a module's own `forward`, with its parameters made ready for its role.

    Attributes:
        trace: What happened in its last call.
        adapts: If the module holds adapters: their kind, and the layer that they adapt.
    """

    adapts: tuple[str, nn.Module] | None = None
    _entry: _Entry | None = None
    _roles_are_due = False

    def __init__(
        self, runtime: Runtime, module: nn.Module, pairs: Sequence[Pair], role: Role
    ) -> None:
        self.__wrapped__ = module.forward  # Transformers reads the signature through this
        self.runtime, self.role, self.trace = runtime, role, Trace()
        self._module, self._pairs = module, pairs

    def __setstate__(self, state: dict[str, Any]) -> None:
        # In release 0.1.0, only a pair's owner knew the roles, whose layers may not be loaded yet.
        vars(self).update({"role": Role(), "trace": Trace(), "_roles_are_due": "role" not in state})
        vars(self).update(state)

    @eager
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._run(self.__wrapped__, args, kwargs)

    def why_observed(self) -> str | None:
        """What needs the whole of the hidden features that this module would leave sharded."""
        if self.role == LOGITS and _has_user_hook(self._module):
            return "it has a hook"
        for pair in self._pairs:
            if hooked := next(filter(_has_user_hook, pair.inside), None):
                return f"a {type(hooked).__name__} in it has a hook"
        return None

    def _run(self, body: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        runtime, recomputing = self.runtime, in_backward()
        if (operators := runtime.operators) is not None:
            if not recomputing:
                self._entry = _Entry(runtime.scope.in_pair, operators.observed)
            return self._in_role(operators, body, args, kwargs)
        entry = self._entry = self._entry if recomputing else None
        with runtime.running(self._module, (args, kwargs)) as operators:
            if entry is not None:
                runtime.scope.in_pair, operators.observed = entry
                return self._in_role(operators, body, args, kwargs)
            if not isinstance(self._module, Layer):
                args = [_plain_input(operators, value) for value in args]
                kwargs = {name: _plain_input(operators, value) for name, value in kwargs.items()}
            outputs = self._in_role(operators, body, args, kwargs)
        return runtime.returned(outputs)

    def _in_role(
        self,
        operators: ShardedFunctionMode,
        body: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Any:
        module, role, scope = self._module, self.role, self.runtime.scope
        if isinstance(module, Layer):  # which handles its own DTensors
            args, kwargs = tree_map_only(ShardedValue, whole, (args, kwargs))
            with disable_torch_function():
                return tree_map_only(DTensor, operators.plain, body(*args, **kwargs))
        if role == EXPERTS:
            output = run_experts(scope, module, body, () if kwargs else args)
            if output is not None:
                return output
        outer = scope.trace, scope.checkpoint, operators.propagates, operators.sections
        scope.trace, scope.checkpoint = self.trace, checkpoint_marker()
        scope.in_pair |= role.starts
        self.trace.gathered_by = None
        observed = operators.observed or (role == LOGITS and self.why_observed())
        operators.propagates = role.output != "whole" and not observed
        operators.sections = role.sections if role.sections and _moves_weight(role, args) else None
        try:
            if self._pairs or _CHECKPOINT in vars(module):
                with self._owning(operators), self._recomputation():
                    output = self._with_parameters(operators, body, args, kwargs)
            else:
                output = self._with_parameters(operators, body, args, kwargs)
        finally:
            scope.trace, scope.checkpoint, operators.propagates, operators.sections = outer
        if role.ends:
            scope.in_pair = False
            scope.inputs.clear()
        if role == LOGITS and isinstance(output, torch.Tensor):
            self.runtime.classes = output.shape[-1]
        return output if role.output == "whole" else map_tensors(self._output, output)

    def _output(self, tensor: torch.Tensor) -> torch.Tensor:
        if type(tensor) is not ShardedValue:
            return tensor
        scope, sections, (*tokens, features) = tensor.scope, self.role.sections, tensor.sharding
        if self.role.output == "residual":
            by_token = scope.context.mode.sequence_parallel and not features.axes
            return tensor if by_token else whole(tensor)
        if sections is None or sections.size != features.size:
            return tensor
        with disable_torch_function():
            return wrap(scope, in_layout(tensor, (*tokens, sections))[0])

    @contextmanager
    def _owning(self, operators: ShardedFunctionMode) -> Iterator[None]:
        """Surround the code that runs this module's pairs."""
        if self._roles_are_due:
            self._roles_are_due = False
            for pair in self._pairs:
                for layer in (*pair.columns, pair.row):
                    vars(layer)["forward"].role = ROW if layer is pair.row else COLUMN
        scope = self.runtime.scope
        outer = scope.in_pair, operators.observed
        operators.observed = self.why_observed() is not None
        try:
            yield
        finally:
            scope.in_pair, operators.observed = outer

    def _with_parameters(
        self,
        operators: ShardedFunctionMode,
        body: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Any:
        """Swap in plain parameters, which then also reach custom autograd functions."""
        held: dict[str, Any] = own_parameters(self._module)
        if not held or type(self._module) is nn.Linear:
            return body(*args, **kwargs)
        with disable_torch_function():
            swapped = {
                name: (parameter, operators.plain(parameter))
                for name, parameter in held.items()
                if isinstance(parameter, DTensor) and not is_sharded(parameter)
            }
        held.update({name: plain for name, (_, plain) in swapped.items()})
        try:
            return body(*args, **kwargs)
        finally:
            with disable_torch_function():
                for name, (parameter, plain) in swapped.items():
                    value, held[name] = held[name], parameter
                    if value is not plain or plain.data_ptr() != local_data(parameter).data_ptr():
                        assign(parameter, value)

    @contextmanager
    def _recomputation(self) -> Iterator[None]:
        """Transformers checkpoints a function inside `forward`; have it come back through here."""
        attributes = vars(self._module)
        checkpoint: Any = attributes.get(_CHECKPOINT)

        def through_here(body: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            return checkpoint(lambda *now, **named: self._run(body, now, named), *args, **kwargs)

        if checkpoint is not None:
            attributes[_CHECKPOINT] = through_here
        try:
            yield
        finally:
            if checkpoint is not None:
                attributes[_CHECKPOINT] = checkpoint


def forward_of(module: nn.Module) -> Forward | None:
    """The stand-in of a module that has been parallelized, below any wrappers of it."""
    forward = vars(module).get("forward")
    while forward is not None and not isinstance(forward, Forward):
        forward = getattr(forward, "__wrapped__", None)
    return forward


def runtime_of(module: nn.Module) -> Runtime | None:
    """The runtime of a module that has been parallelized."""
    return forward.runtime if (forward := forward_of(module)) else None


@contextmanager
def sharded_logits(model: nn.Module) -> Iterator[None]:
    """Have a parallelized model return its logits as a DTensor for a while."""
    gathering = {each for each in map(runtime_of, model.modules()) if each and each.gather_logits}
    for runtime in gathering:
        runtime.gather_logits = False
    try:
        yield
    finally:
        for runtime in gathering:
            runtime.gather_logits = True


def _plain_input(operators: ShardedFunctionMode, value: Any) -> Any:
    is_activation = isinstance(value, GridTensor) and not isinstance(value, nn.Parameter)
    return operators.plain(value) if is_activation else value


def _moves_weight(role: Role, args: Sequence[Any]) -> bool:
    """Whether a fused weight is smaller than its output. The smaller one is realigned."""
    return role.ends or not args or math.prod(args[0].shape[:-1]) >= args[0].shape[-1]


def _has_user_hook(module: nn.Module) -> bool:
    """Whether a user's hook would see hidden features, and so needs them whole."""
    origins = (getattr(hook, "__module__", None) or "" for hook in hooks_of(module))
    return any(not origin.startswith(("transformers.", "torch.distributed.")) for origin in origins)
