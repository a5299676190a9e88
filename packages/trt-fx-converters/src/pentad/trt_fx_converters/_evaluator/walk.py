"""Runs the layers that the wanted tensors depend on, in an order that respects their inputs."""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch

from .. import _trt
from .._network import Network, signature_of
from .._state import State
from .._trt import ILayer, INetworkDefinition, ITensor, trt
from .kernels import KERNELS, Kernel, type_of

_NARROW_FLOATS = (torch.float16, torch.bfloat16, torch.float8_e4m3fn)


def evaluate(
    network: Network | INetworkDefinition, *inputs: Any, **named: Any
) -> tuple[torch.Tensor, ...]:
    """Computes a network's outputs on the CPU, from its TensorRT layers alone.

    This checks a conversion; it does not stand in for an engine. Each layer is computed in float32
    and rounded to its own dtype, whereas an engine may fuse layers and round less often. A network
    with state keeps it from call to call, until `network.reset()`.

    Args:
        network: a `Network`, or a bare `INetworkDefinition`.
        *inputs: one tensor for each input, or the arguments nested as in the example inputs.
        **named: those that the example gave by name.

    Returns:
        The outputs as a flat tuple, on the CPU.

    Raises:
        ValueError: an input lies outside the profile.
        RuntimeError: a layer cannot be computed on these inputs. The message names it.
    """
    if not isinstance(network, Network | trt.INetworkDefinition):
        raise TypeError(f"expected a Network, as convert() gives, not {type(network).__name__}")
    evaluator = Evaluator(network, with_state=True)
    signature = evaluator.signature
    if not signature.outputs:
        raise ValueError("the network has no outputs: mark one with Network.output")
    state = network._state if isinstance(network, Network) else State()
    return tuple(evaluator.call(signature.bind(signature.positional(inputs, named)), state))


@dataclasses.dataclass
class _Step:
    layer: ILayer
    kernel: Kernel
    inputs: list[ITensor | None]
    outputs: list[ITensor]


class Evaluator:
    """A network's layers in order, to be run for its outputs and for any tensors `watched`.

    `with_state` puts the state's new values after the outputs.
    """

    def __init__(
        self,
        network: Network | INetworkDefinition,
        watched: Iterable[ITensor] = (),
        with_state: bool = False,
    ):
        ours = isinstance(network, Network)
        definition: INetworkDefinition = network.trt if ours else network
        self.signature = network._signature() if ours else signature_of(network)
        remembered: Mapping[ITensor, torch.Tensor] = network._constants if ours else {}
        self._unreadable = {
            k: v
            for k, v in remembered.items()
            if v.dtype in _NARROW_FLOATS or k.dtype.name == "INT4"
        }
        ends = [definition.get_input(i) for i in range(definition.num_inputs)]
        ends += [definition.get_output(i) for i in range(definition.num_outputs)]
        by_name, signature = {tensor.name: tensor for tensor in ends}, self.signature
        self._inputs = [by_name[port.name] for port in signature.all_inputs]
        outputs = signature.all_outputs if with_state else signature.outputs
        self.outputs = [by_name[port.name] for port in outputs]
        layers = [definition.get_layer(i) for i in range(definition.num_layers)]
        self._steps = self._order(layers, [*self.outputs, *watched])

    def call(self, tensors: Sequence[torch.Tensor], state: State) -> list[torch.Tensor]:
        """The outputs for bound inputs, as new tensors. It advances `state`."""
        views = state.for_call(self.signature.inputs, tensors, torch.device("cpu"))
        # An output may be a view of an input, of the state or of a weight.
        results = [
            each.clone(memory_format=torch.contiguous_format)
            for each in self.run([*tensors, *views])
        ]
        count = len(self.signature.outputs)
        for view, result in zip(views, results[count:], strict=True):
            view.copy_(result)
        return results[:count]

    def run(
        self,
        inputs: Sequence[torch.Tensor],
        observe: Callable[[ITensor, torch.Tensor], None] = lambda tensor, value: None,
        around: Mapping[ITensor, Callable[..., torch.Tensor]] | None = None,
        with_gradients: bool = False,
    ) -> list[torch.Tensor]:
        """The outputs, for bound inputs and then the state. `observe` sees every tensor once.

        A function in `around` stands for the layer that reads its key. It is given that tensor's
        value, and a function that computes the layer with some of its inputs replaced.
        """
        tensors = [each.detach().cpu() for each in inputs]
        values = dict(zip(self._inputs, tensors, strict=True)) | self._unreadable
        for tensor, value in values.items():
            observe(tensor, value)
        readers = collections.Counter(tensor for step in self._steps for tensor in step.inputs)
        readers.update(self.outputs)
        with torch.set_grad_enabled(with_gradients), torch.autocast("cpu", enabled=False):
            for step in self._steps:
                hooked = [each for each in step.inputs if each in around] if around else []
                if around and hooked:
                    layer = functools.partial(_with_inputs, step, values)
                    results = [around[hooked[0]](values[hooked[0]], layer)]
                else:
                    results = _compute(
                        step, [None if x is None else values[x] for x in step.inputs]
                    )
                for tensor, value in zip(step.outputs, results, strict=True):
                    values[tensor] = value
                    observe(tensor, value)
                for tensor in step.inputs:
                    readers[tensor] -= 1
                    if not readers[tensor]:
                        values.pop(tensor, None)
        return [values[tensor] for tensor in self.outputs]

    def _order(self, layers: list[ILayer], wanted: list[ITensor]) -> list[_Step]:
        makers = {layer.get_output(i): layer for layer in layers for i in range(layer.num_outputs)}
        assertions = [layer for layer in layers if type_of(layer) == "ASSERTION"]
        given = {None, *self._inputs, *self._unreadable}
        pending = [makers[each] for each in reversed(wanted) if each not in given] + assertions
        opened: dict[ILayer, _Step] = {}
        ordered: dict[ILayer, _Step] = {}
        while pending:  # depth first without recursion, since a network may be thousands deep
            layer = pending[-1]
            if layer in opened:
                ordered.setdefault(pending.pop(), opened[layer])
            else:
                step = opened[layer] = _read(layer)
                needed = (makers[each] for each in reversed(step.inputs) if each not in given)
                pending += [maker for maker in needed if maker not in opened]
        return list(ordered.values())


def _read(layer: ILayer) -> _Step:
    kind = type_of(layer)
    if kind not in KERNELS:
        raise RuntimeError(f"the evaluator cannot compute {layer.name!r}, a {kind} layer")
    class_name, kernel = KERNELS[kind]
    layer.__class__ = getattr(trt, class_name)
    # An attention is a pair of layers, of which the first holds the inputs.
    if kind == "ATTENTION_OUTPUT":
        attention = layer.attention
        extras = ("key_value_lengths", "query_lengths", "normalization_quantize_scale")
        inputs = [attention.get_input(i) for i in range(3)]
        inputs += [attention.mask, *(getattr(attention, name, None) for name in extras)]
    else:
        inputs = [layer.get_input(i) for i in range(layer.num_inputs)]
    return _Step(layer, kernel, inputs, [layer.get_output(i) for i in range(layer.num_outputs)])


def _with_inputs(
    step: _Step, values: Mapping[ITensor, torch.Tensor], replaced: Mapping[ITensor, torch.Tensor]
) -> torch.Tensor:
    return _compute(step, [replaced.get(each, values.get(each)) for each in step.inputs])[0]


def _compute(step: _Step, operands: list[torch.Tensor | None]) -> list[torch.Tensor]:
    wide = [x.float() if x is not None and x.dtype in _NARROW_FLOATS else x for x in operands]
    try:
        result = step.kernel(step.layer, *wide)
        results = [result] if isinstance(result, torch.Tensor) else result
        return [_stored(*pair) for pair in zip(step.outputs, results, strict=True)]
    except (RuntimeError, ValueError, IndexError) as error:
        kind = type_of(step.layer)
        raise RuntimeError(f"layer {step.layer.name!r} ({kind}) failed: {error}") from error


def _stored(tensor: ITensor, value: torch.Tensor) -> torch.Tensor:
    """`value` in the tensor's dtype, once its shape agrees with what TensorRT inferred."""
    shape = _trt.shape_of(tensor)
    if shape is None:
        raise ValueError("TensorRT finds it invalid")
    if len(shape) != value.dim() or any(
        known not in (-1, size) for known, size in zip(shape, value.shape, strict=True)
    ):
        raise ValueError(f"it gives shape {tuple(value.shape)}, but TensorRT infers {shape}")
    if tensor.dtype not in _trt.TO_TORCH:
        raise ValueError(f"the evaluator cannot compute in {tensor.dtype.name}")
    return value.to(_trt.TO_TORCH[tensor.dtype])
