"""The one module that uses torch's private interfaces, and knows how its versions differ."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Any
from unittest import mock

import sympy
import torch
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch._ops import OperatorBase, OpOverload, OpOverloadPacket
from torch._prims_common import is_contiguous_or_false
from torch._subclasses.fake_tensor import FakeTensorMode
from torch._subclasses.functional_tensor import FunctionalTensorMode, dispatch_functionalize
from torch.fx.experimental import _config as shape_settings
from torch.fx.graph_module import _get_attr as graph_attribute
from torch.utils import _pytree as pytree
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

__all__ = [
    "OpOverload",
    "OpOverloadPacket",
    "OperatorBase",
    "ValueRanges",
    "bound_sympy",
    "decomposition_table",
    "graph_attribute",
    "is_contiguous_or_false",
    "pytree",
]


# Tracing patches torch for the whole process, so one thread may do it at a time.
TRACING = threading.RLock()


def schema(op: Any) -> torch.FunctionSchema:
    found: torch.FunctionSchema = op._schema
    return found


def is_composite(op: OpOverload) -> bool:
    return bool(op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd))


def can_decompose(op: OpOverload) -> bool:
    return bool(op._can_decompose())


def overload_name(op: OpOverload) -> str:
    return op._overloadname


def is_alias_of(tensor: torch.Tensor, other: torch.Tensor) -> bool:
    return bool(torch._C._is_alias_of(tensor, other))  # type: ignore[attr-defined]


def watch_for_writes(tensor: torch.Tensor) -> None:
    """Makes its memory copy-on-write with no other owner, so a write only clears that mark.

    Unlike the version counter, this notices a write through `.data`. Memory that torch did not
    allocate, such as a mapped file's, cannot take the mark.
    """
    with contextlib.suppress(RuntimeError):
        torch._lazy_clone(tensor.detach())


def is_unwritten(tensor: torch.Tensor) -> bool:
    """Whether nothing has asked to write to its memory since `watch_for_writes`."""
    return bool(torch._C._is_cow_tensor(tensor))  # type: ignore[attr-defined]


def functionalized(function: Any) -> Any:
    return dispatch_functionalize(function, FunctionalTensorMode())


@contextlib.contextmanager
def fake_mode_of(fakes: Any) -> Iterator[None]:
    """Computes on these fake tensors, and raises where that would add a guard on their sizes.

    A new guard would be an assumption that the user's bounds do not grant.
    """
    mode = detect_fake_mode(fakes) or FakeTensorMode()
    with TRACING, mode, _no_new_guards(mode.shape_env), enable_python_dispatcher():
        yield


def _no_new_guards(shapes: Any) -> Any:
    if shapes is None:
        return contextlib.nullcontext()
    if hasattr(shapes, "error_on_new_guards"):
        return shapes.error_on_new_guards()
    # torch 2.11 lacks that, and calls this method before it adds a guard.
    refusal = RuntimeError("it depends on how the dynamic sizes compare")
    return mock.patch.object(shapes, "_check_frozen", side_effect=refusal)


def is_constraint_violation(error: Exception) -> bool:
    """Whether `torch.export` found that the model does not allow the bounds of a dynamic axis."""
    errors = torch._dynamo.exc
    return (
        isinstance(error, errors.UserError)
        and error.error_type == errors.UserErrorType.CONSTRAINT_VIOLATION
    )


def size_oblivious() -> Any:
    """A context in which tracing assumes less about how the example's sizes compare."""
    return shape_settings.patch(backed_size_oblivious=True)  # type: ignore[attr-defined]


def expression(size: Any) -> sympy.Expr:
    """The formula of a symbolic number."""
    return size.node.expr


def example_value(size: Any) -> int | None:
    """What a symbolic size was on the example inputs."""
    hint: int | None = size.node.hint
    return hint


def shape_environment(size: Any) -> Any:
    """The bounds and guards of the trace that made a symbolic size."""
    return size.node.shape_env


def stated_minimums(
    exported: Any, model: Any, args: Any, kwargs: Any, dynamic_shapes: Any
) -> dict[sympy.Symbol, int]:
    """The `min` of each `Dim.AUTO` and `Dim.DYNAMIC`, which tracing raises to 2."""
    if not isinstance(dynamic_shapes, dict | tuple | list):
        return {}
    inputs = torch.export.dynamic_shapes._combine_args(model, args, kwargs)
    stated: list[Any] = []

    def note(_: Any, leaf: Any, shape: Any) -> None:
        if isinstance(leaf, torch.Tensor):
            stated.append(shape or {})

    if not isinstance(dynamic_shapes, dict):
        inputs = type(dynamic_shapes)(inputs.values())  # type: ignore[assignment]
    torch.export.dynamic_shapes._tree_map_with_path(
        note, inputs, dynamic_shapes, tree_name="inputs"
    )
    users = set(exported.graph_signature.user_inputs)
    values = [
        n.meta.get("val") for n in exported.graph.find_nodes(op="placeholder") if n.name in users
    ]
    found = {}
    for fake, shape in zip(
        [x for x in values if isinstance(x, torch.Tensor)], stated, strict=False
    ):
        for axis, dim in shape.items() if isinstance(shape, dict) else enumerate(shape):
            is_hint = isinstance(dim, torch.export.dynamic_shapes._DimHint)
            if is_hint and dim.min is not None and isinstance(fake.shape[axis], torch.SymInt):
                found[expression(fake.shape[axis])] = dim.min
    return found


def named_symbols(sizes: list[Any]) -> set[sympy.Symbol]:
    """The symbols that a named `Dim` bounds. A program that was loaded from a file has none."""
    shapes = shape_environment(sizes[0]) if sizes else None
    names = getattr(shapes, "source_name_to_debug_name", {})
    return {
        symbol for name, symbol in getattr(shapes, "source_to_var", {}).items() if name in names
    }


def with_dtype(fake: Any, dtype: torch.dtype) -> Any:
    with TRACING, fake.fake_mode:
        return fake.to(dtype)
