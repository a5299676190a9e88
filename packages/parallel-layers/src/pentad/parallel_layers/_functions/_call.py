"""One call of a torch function: its operands, and which of them it writes to."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import nn
from torch.distributed.tensor import DTensor

from .._dtensor import DTensorConverter, GridTensor, is_sharded, layout_of, name_of
from .._ops import LocalShard, same_gradient
from .._sharding import Layout
from .._torch_compat import operator_name, written_arguments

_AUGMENTED = "add sub mul div truediv floordiv mod pow and or xor lshift rshift matmul"
_WRITERS = {"__setitem__", *(f"__i{name}__" for name in _AUGMENTED.split())}


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    """Yield the tensors in nested lists, tuples and dicts."""
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


def map_tensors(change: Callable[[torch.Tensor], Any], value: Any) -> Any:
    """Rebuild nested lists, tuples and dicts with `change(tensor)` in the place of each tensor."""
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, dict):
        return {key: map_tensors(change, item) for key, item in value.items()}
    if not isinstance(value, list | tuple):
        return value
    items = [map_tensors(change, item) for item in value]
    return getattr(type(value), "_make", type(value))(items)


def dimensions(dim: Any, ndim: int) -> tuple[int, ...] | None:
    """One or several dimensions, counted from the front; None if they are not valid."""
    dims = dim if isinstance(dim, list | tuple) else [dim]
    if not dims or not all(type(each) is int and -ndim <= each < ndim for each in dims):
        return None
    return tuple(each % ndim for each in dims)


def broadcast_shape(shapes: Sequence[Sequence[int]]) -> list[int] | None:
    """The shape that these broadcast to; None if they do not, which torch is left to report."""
    sizes = [1] * max(map(len, shapes))
    for shape in shapes:
        for dim, size in enumerate(shape, len(sizes) - len(shape)):
            if size != 1 and sizes[dim] not in (1, size):
                return None
            sizes[dim] = sizes[dim] if size == 1 else size
    return sizes


@lru_cache(maxsize=4096)
def torch_name(func: Callable[..., Any]) -> str:
    """The name of one of torch's functions. Those of others keep their module in front."""
    if (name := operator_name(func)) is not None:
        return name
    module = getattr(func, "__module__", None) or "torch"
    ours = module.partition(".")[0] == "torch" and not module.startswith("torch.distributed")
    return name_of(func) if ours else f"{module}.{name_of(func)}"


def written_by(func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The arguments that a function is known to write to."""
    name = torch_name(func)
    if written := written_arguments(func, args, kwargs):
        return written
    if name.startswith("_fused_") and name.endswith("_"):
        return args
    if name in _WRITERS or (name[-1:] == "_" and name[-2:] != "__") or kwargs.get("inplace"):
        return args[0] if args else next(tensors_in(kwargs))
    return kwargs.get("out")


class Call:
    """A function with arguments, of which at least one is a `GridTensor`.

    Attributes:
        name: The function's name, the same for a method, a function and an ATen operator.
        tensors: The tensors among the arguments.
        targets: Those that the function is known to write to.
        converter: That of the first `GridTensor`.
        tracked: Whether autograd records the call.
    """

    def __init__(
        self, func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        self.func, self.args, self.kwargs = func, tuple(args), dict(kwargs)
        self.name = torch_name(func)
        self.tensors = list(tensors_in((self.args, self.kwargs)))
        self.targets = list(tensors_in(written_by(func, self.args, self.kwargs)))
        ours = [tensor for tensor in self.tensors if isinstance(tensor, GridTensor)]
        if not ours:
            raise TypeError(
                f"{self.name} was given a DTensor inside another object; pass gather(tensor)"
            )
        self.converter: DTensorConverter = ours[0].converter
        self.transport = self.converter.transport
        self.tracked = (
            torch.is_grad_enabled()
            and any(tensor.requires_grad for tensor in self.tensors)
            and getattr(func, "__module__", None) != "torch.nn.init"
        )

    def bind(self, *names: str) -> dict[str, Any] | None:
        """The arguments by name, or None if there is one that `names` lacks."""
        given = {key: value for key, value in self.kwargs.items() if value is not None}
        if len(self.args) > len(names) or not given.keys() <= set(names):
            return None
        return dict(zip(names, self.args, strict=False)) | given

    def layout(self, tensor: Any) -> Layout | None:
        """The layout of a sharded operand that the grid's transport can reach; else None."""
        if not is_sharded(tensor) or tensor.device_mesh != self.converter.mesh:
            return None
        return layout_of(tensor) if tensor.device.type == self.transport.device.type else None

    def shard(self, tensor: torch.Tensor) -> LocalShard:
        """This rank's part of an operand."""
        if not isinstance(tensor, DTensor):
            tensor = self.plain(tensor)
        return self.converter.to_local(tensor, copy_gradient=True)

    def plain(self, tensor: torch.Tensor) -> torch.Tensor:
        """A plain operand. If it is a parameter, its copies on the ranks get one gradient."""
        if self.tracked and isinstance(tensor, nn.Parameter) and not self.writes_to(tensor):
            return same_gradient(self.transport, tensor)
        return tensor

    def writes_to(self, tensor: torch.Tensor) -> bool:
        """Whether `tensor` is a target."""
        return any(tensor is target for target in self.targets)

    def run(self, operands: Mapping[int, torch.Tensor]) -> Any:
        """Call the function with `operands[id(tensor)]` in the place of each tensor."""
        args, kwargs = self.replaced(operands)
        return self.func(*args, **kwargs)

    def replaced(self, operands: Mapping[int, torch.Tensor]) -> Any:
        """The positional and keyword arguments for `run`."""
        return map_tensors(lambda t: operands.get(id(t), t), (self.args, self.kwargs))
