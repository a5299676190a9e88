"""Runs the model itself, for the answer that a network is held to."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from typing import Any

import torch
from torch.export import ExportedProgram

from .._signature import leaves_by_path
from .._torch_compat import TRACING, pytree
from . import tracing
from .program import Program, input_paths


def outputs(model: Any, program: Program, examples: Any) -> list[torch.Tensor]:
    """The model's outputs, in the program's order. A dict's entries are found by their keys."""
    if isinstance(model, ExportedProgram):
        arguments, model = _arguments(model, program, examples), model.module()
    else:
        arguments = tracing.arguments(model, examples)
    args, kwargs = pytree.tree_map_only(torch.Tensor, tracing.fresh_copy, arguments)
    with TRACING, torch.no_grad():
        found = leaves_by_path(model(*args, **kwargs))
    spec: Any = program.out_spec
    traced = leaves_by_path(pytree.tree_unflatten(range(spec.num_leaves), spec))
    leaves = [found[path] for path in (traced if traced.keys() == found.keys() else found)]
    tensors = [torch.as_tensor(leaf).cpu() for leaf in leaves if leaf is not None]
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
