"""A TensorRT definition together with everything that must live as long as it does."""

from __future__ import annotations

import dataclasses
import math
import weakref
from collections.abc import Hashable, Sequence
from typing import Any

import torch

from . import _trt
from ._precision import check_precision
from ._signature import Axis, Port, Signature, next_name
from ._state import State
from ._trt import INetworkDefinition, ITensor, trt

_SHARED_BY_VALUE = 16  # constants of up to this many elements


class Network:
    """A strongly typed TensorRT network, its weights, and the known ranges of its tensors.

    `convert` returns one. To build one by hand, add layers to `trt`, or use `activation`.

    Args:
        precision: None, "fp16", "bf16", "int8" or "fp8". In a network built by hand, tensors have
            the dtypes that you give them, and "int8" and "fp8" quantize each ranged activation.

    Attributes:
        trt: the `INetworkDefinition`.
        precision: as given; for a `Quantization`, in words.
        quantized: after a quantized conversion, the layers with weights that were quantized.
        kept: those that were left in float.

    Examples:
        >>> import torch
        >>> import pentad.trt_fx_converters as tfc
        >>> network = tfc.Network()
        >>> x = network.input("x", (2,), torch.float32)
        >>> network.set_range(x, -2, 3)
        >>> y = tfc.activation.relu(network, "relu", None, "first", x)
        >>> network.range_of(y)
        (0.0, 3.0)
        >>> network.output(y)
        >>> tfc.evaluate(network, torch.tensor([-1.0, 2.0]))
        (tensor([0., 2.]),)
    """

    def __init__(self, precision: str | None = None) -> None:
        check_precision(precision)
        self.precision = precision
        self.quantized: tuple[str, ...] = ()
        self.kept: tuple[str, ...] = ()
        self._builder, definition = _trt.create_network()
        self.trt: INetworkDefinition = definition
        self._ports: dict[ITensor, Port] = {}
        self._arguments = Signature()  # How a call's arguments reach the inputs.
        self._state = State()
        self._ranges: dict[ITensor, tuple[float, float]] = {}
        # TensorRT neither copies weights nor keeps them alive, nor reads every dtype back.
        self._weights: list[torch.Tensor] = []
        self._constants: dict[ITensor, torch.Tensor] = {}
        self._copies: weakref.WeakKeyDictionary[Any, dict[Hashable, torch.Tensor]] = (
            weakref.WeakKeyDictionary()
        )
        # The memory of weights that the conversion computed itself, which need no copy.
        self._private: weakref.WeakSet[Any] = weakref.WeakSet()
        # Results that several layers can use, by what they were computed from.
        self._shared: dict[Hashable, Any] = {}

    @property
    def state(self) -> dict[str, torch.Tensor]:
        """The buffers that the model changes, as `evaluate` has left them."""
        return self._state.by_name()

    def reset(self) -> None:
        """Gives the state the values that it had when the model was converted."""
        self._state.reset()

    def input(
        self, name: str, shape: Sequence[int | tuple[int, int, int]], dtype: Any = torch.float32
    ) -> ITensor:
        """Adds an input.

        Args:
            name: unique among the inputs.
            shape: for each axis a length, or `(min, opt, max)` for a dynamic one. An axis of -1
                takes any length in `evaluate`, and cannot be built.
            dtype: a torch or TensorRT dtype.
        """
        torch_dtype = dtype if isinstance(dtype, torch.dtype) else _trt.TO_TORCH.get(dtype)
        if torch_dtype is None or torch_dtype not in _trt.TO_TRT:
            known = ", ".join(map(str, _trt.TO_TRT))
            raise TypeError(f"dtype={dtype} of input {name!r} is not one of {known}")
        return self._add_input(Port(name, torch_dtype, tuple(_axis(name, s) for s in shape)))

    def constant(self, value: torch.Tensor) -> ITensor:
        """Adds a copy of `value` as a constant, which the network keeps alive."""
        if not isinstance(value, torch.Tensor) or value.dtype not in _trt.TO_TRT:
            given = getattr(value, "dtype", type(value).__name__)
            raise TypeError(f"a constant must be a torch.Tensor of a TensorRT dtype, not {given}")
        if value.dtype == torch.uint8:  # TensorRT has no such constant, only a cast from float
            source = self.constant(value.float())
            return self.trt.add_cast(source, trt.DataType.UINT8).get_output(0)
        owned = self._own(value)
        tensor = self.trt.add_constant(tuple(owned.shape), _pointer_to(owned)).get_output(0)
        self._constants[tensor] = owned
        return tensor

    def output(self, tensor: ITensor) -> None:
        """Marks `tensor` as the next output. It may be an input, or an output already."""
        _check_tensor(tensor)
        # TensorRT's own names for a tensor derive from its layer's.
        self._add_output(tensor, keep_name=not tensor.name.startswith(("(Unnamed", "[")))

    def _add_output(self, tensor: ITensor, keep_name: bool = False) -> None:
        if tensor.is_network_input or tensor.is_network_output:
            known = self.range_of(tensor)
            tensor, keep_name = self.trt.add_identity(tensor).get_output(0), False
            if known:
                self._ranges[tensor] = known
        if not keep_name:
            taken = {self.trt.get_input(index).name for index in range(self.trt.num_inputs)}
            name = f"output_{self.trt.num_outputs}"
            while name in taken:
                name += "_"
            tensor.name = name
        self.trt.mark_output(tensor)

    def set_range(self, tensor: ITensor, low: float, high: float) -> None:
        """Records that the values of `tensor` lie in `[low, high]`. An end may be infinite."""
        _check_tensor(tensor)
        low, high = float(low), float(high)
        if math.isnan(low) or math.isnan(high) or low > high:
            raise ValueError(f"a range needs low <= high, but got low={low} and high={high}")
        self._ranges[tensor] = (low, high)

    def range_of(self, tensor: ITensor) -> tuple[float, float] | None:
        """The `(low, high)` known for `tensor`, or None."""
        _check_tensor(tensor)
        return self._ranges.get(tensor)

    def __repr__(self) -> str:
        signature = self._signature()
        inputs, outputs = (", ".join(map(str, s)) for s in (signature.inputs, signature.outputs))
        kept = f", in float: {', '.join(self.kept)}" if self.kept else ""
        return f"Network(({inputs}) -> ({outputs}), {self.trt.num_layers} layers{kept})"

    def _add_input(self, port: Port) -> ITensor:
        dims = [-1 if isinstance(axis, Axis) else axis for axis in port.shape]
        if len(dims) > _trt.MAX_RANK:
            raise ValueError(f"input {port.name!r} has rank {len(dims)}; TensorRT allows 8")
        with _trt.logged_errors() as errors:
            tensor = self.trt.add_input(port.name, _trt.TO_TRT[port.dtype], dims)
        if tensor is None:
            raise ValueError(f"TensorRT refused input {port.name!r}: {' '.join(errors)}")
        for index, axis in enumerate(port.shape):
            if isinstance(axis, Axis) and axis.name:
                tensor.set_dimension_name(index, axis.name)
        self._ports[tensor] = port
        return tensor

    def _signature(self) -> Signature:
        signature = signature_of(self.trt)
        for index, found in enumerate(signature.inputs):
            port = self._ports.get(self.trt.get_input(index), found)
            signature.inputs[index] = Port(found.name, port.dtype, port.shape, port.path)
        hidden = self._state_names()
        inputs = [port for port in signature.inputs if port.name not in hidden]
        outputs = [port for port in signature.outputs if port.name not in hidden]
        return dataclasses.replace(self._arguments, inputs=inputs, outputs=outputs)

    def _state_names(self) -> set[str]:
        names = [port.name for port in self._arguments.state]
        return {*names, *map(next_name, names)}

    def _own(self, value: torch.Tensor) -> torch.Tensor:
        """A contiguous copy on the CPU. Tied weights, and views of them, share one copy."""
        value = value.detach().resolve_neg()
        if not value.is_contiguous() or value.numel() <= _SHARED_BY_VALUE or value.is_inference():
            self._weights.append(value.cpu().clone(memory_format=torch.contiguous_format))
            return self._weights[-1]
        if value.untyped_storage() in self._private:
            self._weights.append(value)
            return value
        copies = self._copies.setdefault(value.untyped_storage(), {})
        key = (value.storage_offset(), value.numel(), value.dtype)
        copy = copies.get(key)
        if copy is None or not torch.equal(*(_bytes(each) for each in (copy, value.cpu()))):
            copy = copies[key] = value.to("cpu", copy=True)
            self._weights.append(copy)
        return copy.view(value.shape)

    def _int4_constant(self, steps: torch.Tensor) -> ITensor:
        """TensorRT takes two to a byte, the first in the low half. There is an even number."""
        steps = self._own(steps)
        pairs = steps.view(torch.uint8).view(-1, 2)
        self._weights.append(packed := (pairs[:, 0] & 15) | (pairs[:, 1] << 4))
        weights = trt.Weights(trt.DataType.INT4, packed.data_ptr(), steps.numel())
        tensor = self.trt.add_constant(tuple(steps.shape), weights).get_output(0)
        self._constants[tensor] = steps
        return tensor

    def _name_outputs(self, names: Sequence[str]) -> None:
        count = self.trt.num_outputs - len(self._arguments.state)
        taken = {port.name for port in self._ports.values()}
        if isinstance(names, str) or not all(isinstance(name, str) and name for name in names):
            raise TypeError(f"output_names must be a list of names, but is {names!r}")
        if len(names) != count or len(set(names) - taken) != count:
            raise ValueError(
                f"output_names={list(names)} must be {count} names, one for each output, that "
                f"differ from each other and from the inputs' {sorted(taken)}"
            )
        for index, name in enumerate(names):
            self.trt.get_output(index).name = name

    def _as_weights(self, value: torch.Tensor) -> Any:
        return _pointer_to(self._own(value))

    def _shared_constant(self, value: torch.Tensor) -> ITensor:
        if value.numel() > _SHARED_BY_VALUE:
            return self.constant(value)
        key = ("constant", value.dtype, value.shape, repr(value.tolist()))
        if key not in self._shared:
            self._shared[key] = self.constant(value)
        return self._shared[key]


def signature_of(definition: INetworkDefinition) -> Signature:
    """What a bare definition says of its inputs and outputs."""

    def port(tensor: ITensor, is_input: bool) -> Port:
        shape = _trt.shape_of(tensor)
        if shape is None:
            raise RuntimeError(f"TensorRT finds the layers behind {tensor.name!r} invalid")
        if tensor.dtype not in _trt.TO_TORCH:
            raise TypeError(f"{tensor.name!r} has dtype {tensor.dtype.name}, which torch lacks")
        axes = tuple(Axis(0, 1, None) if size < 0 and is_input else size for size in shape)
        return Port(tensor.name, _trt.TO_TORCH[tensor.dtype], axes)

    with _trt.logged_errors() as errors:
        try:
            return Signature(
                [port(definition.get_input(i), True) for i in range(definition.num_inputs)],
                [port(definition.get_output(i), False) for i in range(definition.num_outputs)],
            )
        except RuntimeError as error:
            raise RuntimeError(" ".join([f"{error}.", *errors[:1]])) from None


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.view(-1).view(torch.uint8)


def _pointer_to(owned: torch.Tensor) -> Any:
    dtype = _trt.TO_TRT[owned.dtype]
    if owned.numel() == 0:
        return trt.Weights(dtype)
    return trt.Weights(dtype, owned.data_ptr(), owned.numel())


def _check_tensor(tensor: object) -> None:
    if not isinstance(tensor, trt.ITensor):
        raise TypeError(f"expected a TensorRT ITensor, but got {type(tensor).__name__}")


def _axis(name: str, size: Any) -> int | Axis:
    if isinstance(size, int) and size >= -1:
        return Axis(0, 1, None) if size == -1 else size
    if isinstance(size, tuple | list) and len(size) == 3 and 0 <= size[0] <= size[1] <= size[2]:
        return Axis(*size)
    raise ValueError(
        f"axis {size!r} of input {name!r} is neither a length nor a rising (min, opt, max)"
    )
