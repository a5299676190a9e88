"""Retraces a program so that it writes to nothing, and returns what it changed."""

from __future__ import annotations

import copy
import dataclasses
import warnings

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ExportGraphSignature, InputKind

from .._torch_compat import TRACING


def retraced(exported: ExportedProgram) -> ExportedProgram:
    with TRACING, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)  # torch's, of itself
        result: ExportedProgram = _with_constants_as_buffers(exported).run_decompositions({})
    return result


def _with_constants_as_buffers(exported: ExportedProgram) -> ExportedProgram:
    """Export takes a tensor for a constant if it is reached through an object that is no module.

    Transformers' caches are such objects. torch follows writes only to buffers, and only if the
    same tensor is not a constant as well.
    """
    specs = exported.graph_signature.input_specs
    if not any(spec.kind == InputKind.CONSTANT_TENSOR for spec in specs):
        return exported
    graph = copy.deepcopy(exported.graph)
    tensors, constants = {**exported.state_dict, **exported.constants}, dict(exported.constants)
    buffers: dict[int, torch.fx.Node] = {}
    inputs = []
    for node, spec in zip(graph.find_nodes(op="placeholder"), specs, strict=True):
        if spec.kind in (InputKind.BUFFER, InputKind.CONSTANT_TENSOR):
            first = buffers.setdefault(id(tensors[spec.target or ""]), node)
        if spec.kind != InputKind.CONSTANT_TENSOR:
            inputs.append(spec)
        elif first is node:
            inputs.append(dataclasses.replace(spec, kind=InputKind.BUFFER, persistent=False))
        else:
            node.replace_all_uses_with(first)
            graph.erase_node(node)
            del constants[spec.target or ""]
    return ExportedProgram(
        exported.graph_module,
        graph,
        ExportGraphSignature(inputs, copy.deepcopy(exported.graph_signature.output_specs)),
        exported.state_dict,
        exported.range_constraints,
        exported.module_call_graph,
        exported.example_inputs,
        constants,
        verifiers=exported.verifiers,
    )
