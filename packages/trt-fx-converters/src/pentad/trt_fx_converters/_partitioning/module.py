"""The module that `compile` returns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from .._engine.module import Engine
from .._errors import Finding
from .._graph.program import Program
from .._state import State
from .._torch_compat import pytree
from .profile import ShapeConstraints


def overlaps(tensor: torch.Tensor, others: Sequence[torch.Tensor]) -> bool:
    """Whether a write to `tensor` might show in one of `others`, which tracing did not foresee."""

    def span(x: torch.Tensor) -> tuple[int, int]:
        last = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
        return x.data_ptr(), x.data_ptr() + (last + 1) * x.element_size() * (x.numel() > 0)

    start, end = span(tensor)
    return any(max(start, first) < min(end, stop) for first, stop in map(span, others))


class CompiledModule(torch.nn.Module):
    """A model whose supported regions are engines, from `compile`.

    It takes the model's arguments, nests its results as the model does, and has no gradient. If
    the model was on the CPU, call `.cuda()` to move the weights of the nodes that stay in torch.

    Attributes:
        findings: the nodes that stay in torch, each with its reason.
        kept: after quantizing, the layers with weights that were left in float.
    """

    def __init__(
        self,
        _program: Program,
        _steps: GraphModule,
        _findings: Sequence[Finding],
        _kept: Sequence[str] = (),
    ):
        super().__init__()
        self._steps, self.findings = _steps, tuple(_findings)
        self._signature, self._rules = _program.signature, ShapeConstraints.of(_program)
        self._out_spec, self._doubles, self.kept = _program.out_spec, _program.doubles, tuple(_kept)
        self._written = [list(_program.inputs).index(node) for node in _program.written]
        self._allowed_shapes: list[torch.Size] | None = None
        initial = [each.initial for each in _program.state.values()]
        self._state = State(self._signature.state, initial)
        self.eval()

    @property
    def state(self) -> dict[str, torch.Tensor]:
        """The buffers that the model changes, by name."""
        return self._state.by_name()

    def reset(self) -> None:
        """Gives the state the values that it had when the model was compiled."""
        self._state.reset()

    @property
    def engines(self) -> tuple[Engine, ...]:
        """The engines, in the order in which they run."""
        return tuple(each for each in self._steps.children() if isinstance(each, Engine))

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        arguments = self._signature.positional(args, kwargs)
        tensors = self._bind(arguments)
        for index in self._written:
            if overlaps(tensors[index], tensors[:index] + tensors[index + 1 :]):
                raise ValueError(
                    f"the model writes to input {self._signature.inputs[index].name!r}, which "
                    "shares memory with another input: pass a clone"
                )
        with torch.no_grad():
            # The graph was traced on contiguous inputs, and may view them as only those allow.
            state = self._state.values(tensors[0].device if tensors else None)
            outputs, finals = self._steps(*[each.contiguous() for each in tensors], *state)
            if state:  # A result may be a view of the state.
                outputs, finals = pytree.tree_map_only(torch.Tensor, torch.clone, (outputs, finals))
            given = self._signature.flatten(arguments) if self._written else []
            for old, final in zip(
                [*(given[i] for i in self._written), *state], finals, strict=True
            ):
                old.copy_(final)
        if self._doubles:
            outputs = [x.double() if d else x for x, d in zip(outputs, self._doubles, strict=True)]
        assert self._out_spec is not None
        return pytree.tree_unflatten(outputs, self._out_spec)

    def _bind(self, arguments: Sequence[Any]) -> list[torch.Tensor]:
        tensors = self._signature.bind(arguments)
        shapes = [each.shape for each in tensors]
        if shapes != self._allowed_shapes:
            if (broken := self._rules.broken_by(shapes)) is not None:
                given = ", ".join(str(tuple(shape)) for shape in shapes)
                raise ValueError(f"input sizes must satisfy {broken}, but the shapes are {given}")
            self._allowed_shapes = shapes
        return tensors

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_keywords" in state:  # as version 0.1 pickled it
            state["_signature"].keywords = state.pop("_keywords")
        super().__setstate__({"_doubles": [], "kept": (), "_state": State(), **state})  # type: ignore[no-untyped-call]

    def __repr__(self) -> str:
        title = f"CompiledModule(engines: {len(self.engines)}, in torch: {len(self.findings)})"
        return "\n".join([title, *(f"  {each}" for each in (*self.engines, *self.findings))])
