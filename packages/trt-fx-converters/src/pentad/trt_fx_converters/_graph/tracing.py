"""From a model and its example inputs to an exported program, leaving the model as it is."""

from __future__ import annotations

import contextlib
import inspect
import types
from collections.abc import Mapping
from typing import Any, TypeAlias

import torch
from torch.export import ExportedProgram

from .._torch_compat import (
    TRACING,
    is_constraint_violation,
    pytree,
    size_oblivious,
    stated_minimums,
)

Examples: TypeAlias = tuple[Any, ...] | Mapping[str, Any]

# In the `meta` of a program that was exported here: the least length stated for each symbol.
MINIMUMS = "pentad_minimums"


def export(model: Any, example_inputs: Any, dynamic_shapes: Any = None) -> ExportedProgram:
    is_exported = isinstance(model, ExportedProgram)
    if not is_exported and not isinstance(model, torch.nn.Module):
        raise TypeError(
            "model must be an nn.Module, an ExportedProgram or a GraphModule, not "
            f"{type(model).__name__}"
        )
    if not isinstance(example_inputs, tuple | Mapping) and not (
        is_exported and example_inputs is None
    ):
        raise TypeError(
            "example_inputs must be a tuple of arguments, such as (x,), or a dict of keyword "
            f"arguments, not {type(example_inputs).__name__}"
        )
    if isinstance(model, ExportedProgram):
        if dynamic_shapes is not None:
            raise ValueError(
                "dynamic_shapes cannot change an ExportedProgram: give it to torch.export.export"
            )
        return model
    assert example_inputs is not None
    check_unsharded(model)
    # Tracing takes a tensor given twice for one input, and would keep a view's odd strides.
    args, kwargs = pytree.tree_map_only(torch.Tensor, fresh_copy, arguments(model, example_inputs))
    try:
        with TRACING, torch.no_grad():
            twin = _stand_in(model, {})
            assigned = _watch_attributes(twin)
            exported = _trace(twin, args, kwargs, dynamic_shapes)
    except Exception as error:
        error.add_note(
            "torch.export could not trace the model. One from Transformers needs use_cache=False. "
            'For one that branches on values, use torch.compile(model, backend="pentad_trt").'
        )
        raise
    _refuse_hidden_state(exported, assigned)
    return exported


def check_unsharded(model: torch.nn.Module) -> None:
    for name, parameter in model.named_parameters():
        if hasattr(parameter, "device_mesh"):
            raise ValueError(
                f"{name} is a DTensor, and an engine holds a whole model: load the gathered "
                "weights, from full_state_dict or save_pretrained, into one that is not sharded"
            )


def arguments(model: torch.nn.Module, examples: Examples) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Keywords come in the order of `forward`, so that they can be passed by position too."""
    if not isinstance(examples, Mapping):
        return examples, {}
    known = [name for name in inspect.signature(model.forward).parameters if name in examples]
    return (), {name: examples[name] for name in (*known, *examples)}


def _stand_in(module: Any, made: dict[int, Any]) -> Any:
    """The module tree with its own tables, and the same tensors.

    Tracing swaps fake tensors into what it is given, which another thread may be running.
    """
    if module is None or id(module) in made:
        return made.get(id(module))
    twin = made[id(module)] = object.__new__(type(module))
    vars(twin).update(vars(module))
    vars(twin).update(
        _parameters=module._parameters.copy(),
        _buffers=module._buffers.copy(),
        _modules={name: _stand_in(child, made) for name, child in module._modules.items()},
    )
    for name, value in vars(module).items():
        if inspect.ismethod(value) and id(value.__self__) in made:
            vars(twin)[name] = types.MethodType(value.__func__, made[id(value.__self__)])
    return twin


def _watch_attributes(twin: torch.nn.Module) -> set[str]:
    """Fills with the names of the plain tensor attributes that a call replaces."""
    before = [
        (f"{path}.{name}".lstrip("."), module, name, value)
        for path, module in twin.named_modules()
        for name, value in vars(module).items()
        if isinstance(value, torch.Tensor)
    ]
    assigned: set[str] = set()

    def note(*_: Any) -> None:
        assigned.update(
            full for full, module, name, old in before if vars(module).get(name) is not old
        )

    if before:
        twin._forward_hooks = twin._forward_hooks.copy()
        twin.register_forward_hook(note)
    return assigned


def _refuse_hidden_state(exported: ExportedProgram, assigned: set[str]) -> None:
    """Export would give every call the value that such an attribute had at first."""
    read = {node.name for node in exported.graph.find_nodes(op="placeholder") if node.users}
    for name, target in exported.graph_signature.inputs_to_lifted_tensor_constants.items():
        if target in assigned and name in read:
            raise ValueError(
                f"the model reads and then replaces its attribute {target}, which is no buffer: "
                "register it with register_buffer, and it becomes the engine's state"
            )


def _trace(model: torch.nn.Module, args: Any, kwargs: Any, dynamic_shapes: Any) -> ExportedProgram:
    """By default tracing assumes that sizes compare as the example's do.

    `x[:100]` keeps an axis below 100, and an example of length 1 fixes it. That refuses a named
    `Dim`, and narrows a `Dim.AUTO` unasked, so either gets a second trace that assumes less.
    """

    def attempt() -> ExportedProgram:
        exported = torch.export.export(model, args, kwargs, dynamic_shapes=dynamic_shapes)
        minimums = stated_minimums(exported, model, args, kwargs, dynamic_shapes)
        exported.graph_module.meta[MINIMUMS] = minimums
        return exported

    try:
        exported = attempt()
    except Exception as error:
        if is_constraint_violation(error):
            with contextlib.suppress(RuntimeError), size_oblivious():
                return attempt()
        raise
    if _is_narrowed(exported):
        with contextlib.suppress(RuntimeError), size_oblivious():
            return attempt()
    return exported


def _is_narrowed(exported: ExportedProgram) -> bool:
    ranges, stated = exported.range_constraints, exported.graph_module.meta[MINIMUMS]
    return any(ranges[each].lower > max(stated[each], 2) for each in stated.keys() & ranges.keys())


def fresh_copy(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.layout != torch.strided:
        raise TypeError(f"an input has layout {tensor.layout}; TensorRT takes dense tensors")
    return tensor.detach().clone(memory_format=torch.contiguous_format)
