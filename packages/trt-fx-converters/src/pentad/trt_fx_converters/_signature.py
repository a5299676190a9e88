"""The inputs and outputs of a network or an engine, and the check of a call against them."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from ._torch_compat import pytree

LONGEST_AXIS = 2**31 - 1
# These start the names of a state's input, and of the output with its new value.
STATE, NEXT = "state.", "next."


class Axis(NamedTuple):
    """A dynamic axis. `high` is None if it has no bound; axes of one `name` are equally long."""

    low: int
    best: int
    high: int | None
    name: str = ""

    def __str__(self) -> str:
        return f"{self.low}..{'' if self.high is None else self.high}"


@dataclasses.dataclass(frozen=True)
class Port:
    """One input or output. `path` locates an input among nested arguments, as in `[0]['ids']`."""

    name: str
    dtype: torch.dtype
    shape: tuple[int | Axis, ...]
    path: str = ""

    def __str__(self) -> str:
        sizes = ", ".join("?" if size == -1 else str(size) for size in self.shape)
        return f"{self.name}: {dtype_name(self.dtype)}[{sizes}]"

    def with_axes(self, change: Callable[[Port, int, Axis], Axis]) -> Port:
        """With each dynamic axis replaced by `change(self, its index, it)`."""
        shape = tuple(
            change(self, index, axis) if isinstance(axis, Axis) else axis
            for index, axis in enumerate(self.shape)
        )
        return dataclasses.replace(self, shape=shape)


@dataclasses.dataclass
class Signature:
    """A network's ports, and the model's arguments that they come from.

    Attributes:
        fixed: for the path of each argument that is no tensor, the repr of its one value.
        keywords: the names of the last arguments, if those were given by name.
        keywords_in_order: whether those are known to be in the order of the model's `forward`.
        truncates: whether float64 inputs are taken, as float32.
        state: the further inputs that the network keeps between calls.
        in_place: the names of those whose new value must have the same address.
        profiles: if there are several, each one's inputs and state.
    """

    inputs: list[Port] = dataclasses.field(default_factory=list)
    outputs: list[Port] = dataclasses.field(default_factory=list)
    fixed: dict[str, str] = dataclasses.field(default_factory=dict)
    keywords: tuple[str, ...] = ()
    keywords_in_order: bool = True
    truncates: bool = False
    state: tuple[Port, ...] = ()
    in_place: tuple[str, ...] = ()
    profiles: tuple[tuple[Port, ...], ...] = ()

    @property
    def all_inputs(self) -> list[Port]:
        return [*self.inputs, *self.state]

    @property
    def all_outputs(self) -> list[Port]:
        return [*self.outputs, *(Port(next_name(p.name), p.dtype, p.shape) for p in self.state)]

    @property
    def all_profiles(self) -> tuple[tuple[Port, ...], ...]:
        return self.profiles or (tuple(self.all_inputs),)

    def profile_of(self, tensors: Sequence[torch.Tensor]) -> int:
        """The first profile that holds the shapes of these bound inputs."""
        for index, ports in enumerate(self.profiles):
            if all(_holds(port, x.shape) for port, x in zip(ports, tensors, strict=False)):
                return index
        if not self.profiles:
            return 0
        count = len(self.inputs)
        shapes = ", ".join(str(tuple(each.shape)) for each in tensors[:count])
        known = "; or ".join(", ".join(map(str, ports[:count])) for ports in self.profiles)
        raise ValueError(f"no profile of the engine holds the shapes {shapes}: it takes {known}")

    def positional(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        """A user's arguments in order. Without `keywords`, the inputs' own names serve."""
        if not kwargs:
            kinds = [(port.dtype, len(port.shape)) for port in self.inputs[-len(self.keywords) :]]
            if not self.keywords_in_order and len(set(kinds)) < len(kinds):
                warnings.warn(
                    f"the program was exported with the keywords {', '.join(self.keywords)}, and "
                    "takes them in that order, which may not be forward()'s: pass them by name",
                    stacklevel=3,
                )
            return tuple(args)
        for known in (self.keywords, [port.name for port in self.inputs]):
            last = known[len(known) - len(kwargs) :]
            if set(last) == set(kwargs):
                return (*args, *(kwargs[name] for name in last))
        raise TypeError(
            f"got the keyword arguments {sorted(kwargs)}, but the model was exported with "
            f"{list(self.keywords or known)}: pass the arguments as in the example"
        )

    def bind(self, arguments: Sequence[Any]) -> list[torch.Tensor]:
        """The tensors of a call in the order of the inputs, each checked against its port."""
        tensors = self.flatten(arguments)
        if self.truncates:
            tensors = [
                x.float() if getattr(x, "dtype", None) == torch.float64 else x for x in tensors
            ]
        lengths: dict[str, tuple[str, int]] = {}
        for port, tensor in zip(self.inputs, tensors, strict=True):
            _check(port, tensor, lengths)
        return tensors

    def check_bounded(self) -> None:
        for port in (port for ports in self.all_profiles for port in ports):
            for index, axis in enumerate(port.shape):
                if isinstance(axis, Axis) and axis.high is None:
                    raise ValueError(
                        f"axis {index} of input {port.name!r} has no upper bound, and an engine "
                        "needs one: use torch.export.Dim(name, max=...), or (min, opt, max) in "
                        "Network.input"
                    )
                if isinstance(axis, Axis) and (axis.high or 0) > LONGEST_AXIS:
                    raise ValueError(
                        f"axis {index} of input {port.name!r} may be {axis.high} long, and "
                        f"TensorRT allows at most {LONGEST_AXIS} (2**31 - 1): lower its max"
                    )

    def flatten(self, arguments: Sequence[Any]) -> list[Any]:
        if len(arguments) == len(self.inputs) and all(map(torch.is_tensor, arguments)):
            return list(arguments)
        leaves = leaves_by_path(tuple(arguments))
        for path, expected in self.fixed.items():
            if path in leaves and (given := repr(leaves.pop(path))) != expected:
                raise ValueError(
                    f"argument {self._name(path, len(arguments))} is {given}, but the conversion "
                    f"fixed it at {expected}: convert again with the new value"
                )
        paths = [port.path or f"[{index}]" for index, port in enumerate(self.inputs)]
        if set(paths) != set(leaves):
            wanted = "; ".join(map(str, self.inputs))
            raise TypeError(
                f"expected {len(paths)} input tensors ({wanted}), as separate arguments or "
                f"nested like the example, but got {len(leaves)} at {', '.join(leaves) or 'all'}"
                + ". Pass a dict of keywords as **inputs"
                * bool(self.keywords)
            )
        return [leaves[path] for path in paths]

    def _name(self, path: str, count: int) -> str:
        places = range(count - len(self.keywords), count)
        return dict(zip((f"[{n}]" for n in places), self.keywords, strict=True)).get(path, path)


def next_name(state: str) -> str:
    return NEXT + state.removeprefix(STATE)


def _holds(port: Port, shape: Sequence[int]) -> bool:
    pairs = zip(port.shape, shape, strict=True)
    return all(isinstance(axis, int) or axis.low <= n <= (axis.high or 0) for axis, n in pairs)


def leaves_by_path(tree: Any) -> dict[str, Any]:
    return {pytree.keystr(path): leaf for path, leaf in pytree.tree_flatten_with_path(tree)[0]}


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _check(port: Port, tensor: Any, lengths: dict[str, tuple[str, int]]) -> None:
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"input {port.name!r} must be a torch.Tensor, not {type(tensor).__name__}")
    if tensor.dtype != port.dtype:
        raise TypeError(f"input {port.name!r} has dtype {tensor.dtype}, expected {port.dtype}")
    if tensor.dim() != len(port.shape):
        raise ValueError(f"input {port.name!r} has shape {tuple(tensor.shape)}, expected {port}")
    for index, (size, axis) in enumerate(zip(tensor.shape, port.shape, strict=True)):
        if isinstance(axis, int):
            if size != axis:
                raise ValueError(
                    f"axis {index} of input {port.name!r} is {size}, outside the profile, which "
                    f"fixes it at {axis}: convert with dynamic_shapes to let it vary"
                )
        elif size < axis.low or (axis.high is not None and size > axis.high):
            raise ValueError(
                f"axis {index} of input {port.name!r} is {size}, outside the profile's {axis}: "
                "convert with wider bounds in dynamic_shapes"
            )
        elif axis.name:
            other, length = lengths.setdefault(axis.name, (port.name, size))
            if length != size:
                raise ValueError(
                    f"axis {index} of input {port.name!r} is {size}, but it shares its length "
                    f"with an axis of {other!r}, which is {length}"
                )
