"""Branches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from .._errors import Refusal
from .._graph import nodes
from .._layers.arithmetic import where
from .._layers.value import Operand, Value
from .._lowering.call import Call
from .._lowering.registry import Kind, converts


@converts(
    "higher_order::cond",
    kind=Kind.DECLARED,
    limits="Both branches are computed, and their results must have the same shapes.",
)
def cond(
    call: Call,
    predicate: Operand,
    then: GraphModule,
    otherwise: GraphModule,
    operands: Sequence[Any],
) -> list[Value]:
    if nodes.data_symbols(call.result):
        raise Refusal("its branches give different shapes")
    choice = call.value(predicate, torch.bool).reshape([])
    results = zip(call.inline(then, operands), call.inline(otherwise, operands), strict=True)
    return [where(choice, a, b) for a, b in results]
