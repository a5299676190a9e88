"""What a built-in converter knows of the node that it converts."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from .._graph import nodes
from .._layers.quantization import Axes, as_stored, stored_weight
from .._layers.value import Operand, Size, Value, as_value
from .._network import Network
from .._torch_compat import expression
from .dtypes import held_as
from .quantizer import Quantizer
from .sizes import Sizes


@dataclasses.dataclass
class Call:
    """One node on its way into a network.

    Attributes:
        dtype: the type to compute the first result in. Results are cast on from there.
        inline: converts a subgraph on these operands.
    """

    network: Network
    node: Node
    name: str
    dtype: torch.dtype
    quantizer: Quantizer | None
    sizes: Sizes
    inline: Callable[[GraphModule, Sequence[Any]], Any]

    @property
    def result(self) -> Any:
        """The fake result."""
        return self.node.meta["val"]

    def example(self, position: int) -> Any:
        """An argument with its tensors fake, which have the graph's dtypes and strides."""
        return nodes.example(list(nodes.arguments(self.node).values())[position])

    def size(self, size: int | torch.SymInt) -> Size:
        """A length of a fake tensor, as the network computes it."""
        return size if isinstance(size, int) else self.sizes.value(expression(size))

    def uses(self, index: int) -> bool:
        return nodes.is_read(self.node, index)

    def value(self, operand: Operand, dtype: torch.dtype | None = None) -> Value:
        """A number or a tensor in the type of the computation."""
        return as_value(self.network, operand, dtype or self.dtype)

    def constant(self, tensor: torch.Tensor) -> Value:
        return Value(self.network, tensor)

    def promoted(self, a: Operand, b: Operand) -> tuple[Value, Value]:
        """The first two arguments in the type that torch compares them in."""
        stand_ins = {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}
        examples = [self.example(0), self.example(1)]
        dtype = torch.result_type(*(stand_ins.get(type(each), each) for each in examples))
        dtype = torch.float32 if dtype == torch.float64 else held_as(dtype)
        return self.value(a, dtype), self.value(b, dtype)

    def operands(self, x: Value, weight: Value, axes: Axes, given: Value) -> tuple[Value, Value]:
        """The operands of a product in the network's precision. `weight` is `given`, reshaped."""
        values = weight.constant if x.constant is None else None
        if values is not None and self.dtype.is_floating_point and 0 not in weight.shape:
            stored = None if given.source is None else as_stored(values, given.source, axes)
            if stored is not None:
                return x.to(self.dtype), stored_weight(self.network, stored, self.dtype)
            if self.quantizer is not None:
                return self.quantizer.operands(x.to(self.dtype), weight.to(self.dtype), axes)
        return x.to(self.dtype), weight.to(self.dtype)
