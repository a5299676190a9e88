"""Questions about one FX node."""

from __future__ import annotations

import operator
import os
import re
from typing import Any

import sympy
import torch
from torch.fx import Node

from .._errors import Finding
from .._torch_compat import OpOverload, expression, pytree, schema

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_FRAME = re.compile(r'File "(?P<file>[^"]+)", line (?P<line>\d+)[^\n]*(?:\n {4}(?P<code>[^\n]*))?')
_TORCH = os.path.dirname(torch.__file__) + os.sep


def example(value: Any) -> Any:
    """`value` with each node replaced by the fake result that tracing recorded for it."""
    return torch.fx.node.map_arg(value, lambda node: node.meta.get("val"))


def tensors_in(value: Any) -> list[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        return [value]
    return [leaf for leaf in pytree.tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def arguments(node: Node) -> dict[str, Any]:
    """Every argument of an ATen call by name, in the schema's order, with defaults filled in."""
    return {
        each.name: node.args[index]
        if index < len(node.args)
        else node.kwargs.get(each.name, each.default_value)
        for index, each in enumerate(schema(node.target).arguments)
    }


def is_item(node: Node) -> bool:
    return node.target is operator.getitem


def is_read(node: Node, index: int) -> bool:
    """Whether anything reads this one of the node's results."""
    return any(not is_item(user) or user.args[1] == index for user in node.users)


def short_name(node: Node) -> str:
    """The operator without its namespace, such as "add.Tensor"."""
    return str(getattr(node.target, "__name__", ""))


def symbols(value: Any) -> set[sympy.Symbol]:
    """The symbols in these numbers, and in the sizes of these tensors."""
    found: set[sympy.Symbol] = set()
    for leaf in pytree.tree_leaves(value):
        for size in leaf.shape if isinstance(leaf, torch.Tensor) else [leaf]:
            if isinstance(size, SYMBOLIC):
                found |= expression(size).free_symbols
    return found


def data_symbols(value: Any) -> set[sympy.Symbol]:
    """Those that stand for the contents of a tensor."""
    return {each for each in symbols(value) if each.name.startswith(("u", "zu"))}


def source_line(node: Node) -> str:
    """The innermost frame outside torch, or the innermost of all for a model made of its layers."""
    frames = list(_FRAME.finditer(node.meta.get("stack_trace") or ""))
    if not frames:
        return ""
    frame = ([each for each in frames if not each["file"].startswith(_TORCH)] or frames)[-1]
    place = f"{frame['file']}:{frame['line']}"
    return f"{place}: {frame['code'].strip()}" if frame["code"] else place


def operator_name(target: Any) -> str:
    if isinstance(target, OpOverload | str):
        return str(target)
    return str(getattr(target, "__name__", target))


def finding(node: Node, reason: str) -> Finding:
    kind = {"placeholder": "input", "output": "output"}.get(node.op)
    called = node.meta.get("written_as", node.target)
    return Finding(node.name, kind or operator_name(called), reason, source_line(node))


def names(node: Node) -> tuple[str, str]:
    """The name of the innermost module that made it, or else its own; and its own."""
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    return (paths[-1] if paths and paths[-1] else node.name), node.name


def keeps_its_dtype(node: Node) -> bool:
    """Whether the model computes it with autocast turned off."""
    return bool(node.meta.get("without_autocast"))


def is_outer_product(node: Node) -> bool:
    """Such as RoPE's positions times frequencies, which half precision ruins for no gain."""
    if not short_name(node).startswith(("matmul.", "mm.", "bmm.")):
        return False
    width = example(node.args[0]).shape[-1]
    return isinstance(width, int) and width == 1
