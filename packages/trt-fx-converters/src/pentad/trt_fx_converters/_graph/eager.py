"""Runs the model itself, for the answer that a network is held to."""

from __future__ import annotations

import ast
import copy
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.export import ExportedProgram

from .._signature import STATE, leaves_by_path
from .._torch_compat import TRACING, pytree
from . import tracing
from .program import Program, input_paths


def calls(model: Any, program: Program, examples: Any) -> Iterator[list[torch.Tensor]]:
    """The model's outputs, call after call. One with state is copied, but for its parameters."""
    if isinstance(model, ExportedProgram):
        arguments, model = _arguments(model, program, examples), model.module()
    else:
        arguments = tracing.arguments(model, examples)
    if program.state:
        changed = {each.port.name.removeprefix(STATE) for each in program.state.values()}
        shared = {id(p): p for name, p in model.named_parameters() if name not in changed}
        # A call with gradients on leaves its history in a buffer, which deepcopy refuses.
        shared |= {id(x): x.detach().clone() for x in model.buffers() if not x.is_leaf}
        model = copy.deepcopy(model, shared)
    for _ in itertools.count():
        args, kwargs = pytree.tree_map_only(torch.Tensor, tracing.fresh_copy, arguments)
        with TRACING, torch.no_grad():
            found = leaves_by_path(model(*args, **kwargs))
        yield _in_order(found, program)


def _in_order(found: dict[str, Any], program: Program) -> list[torch.Tensor]:
    """A dict's entries are found by their keys."""
    spec: Any = program.out_spec
    traced = leaves_by_path(pytree.tree_unflatten(range(spec.num_leaves), spec))
    leaves = [found[path] for path in (traced if traced.keys() == found.keys() else found)]
    tensors = [torch.as_tensor(leaf).to("cpu", copy=True) for leaf in leaves if leaf is not None]
    return [x.float() if program.truncates and x.dtype == torch.float64 else x for x in tensors]


def _arguments(exported: ExportedProgram, program: Program, examples: Any) -> Any:
    if examples is None:
        positional, named = exported.example_inputs
        examples = (*positional, *(named[name] for name in program.keywords))
    elif isinstance(examples, Mapping):
        examples = program.signature.positional((), examples)
    paths = [port.path for port in program.inputs.values()]
    given = leaves_by_path(examples)
    given.update(zip(paths, program.signature.flatten(examples), strict=True))
    leaves = [
        given[path] if path in given else ast.literal_eval(program.fixed[path])
        for path in input_paths(exported)
    ]
    return pytree.tree_unflatten(leaves, exported.call_spec.in_spec)
