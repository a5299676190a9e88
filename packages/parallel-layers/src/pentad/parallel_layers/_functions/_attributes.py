"""What concerns a tensor as an object: aliases, copies, `.data`, `.grad` and autograd's entries."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd.graph import get_gradient_edge
from torch.distributed.tensor import DTensor

from .._dtensor import GridTensor, ViewOf, gather, is_sharded, layout_of, user_attributes
from .._ops import redistribute
from .._torch_compat import local_tensor, set_local_tensor, spec_of, without_subclass_functions
from ._aliasing import become
from ._call import tensors_in


def _own(func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """torch's own behaviour."""
    with without_subclass_functions():
        return func(*args, **kwargs)


def _alias(func: Callable[..., Any], input: GridTensor) -> GridTensor:
    """`detach()` or `.data`: the same memory without the history."""
    converter = input.converter
    converter.refresh(input)
    alias = converter.adopt(_own(func, input))
    set_local_tensor(alias, func(local_tensor(input)), spec_of(input))
    if (view := input.view_of) is None:
        alias.share_writes(input)
    else:
        alias.view_of = ViewOf(_alias(func, view.base), view.replay, False, view.seen)
    return alias


def _laid_out_like(tensor: GridTensor, value: torch.Tensor) -> GridTensor:
    converter, layout = tensor.converter, layout_of(tensor)
    with torch.no_grad():
        shard = converter.to_local(value)
        if layout is not None and value.shape == tensor.shape:
            shard = redistribute(converter.transport, shard, layout)
    result = converter.as_dtensor(shard.local.data, shard.layout)
    assert isinstance(result, GridTensor)
    return result


def _set_data(_: object, tensor: GridTensor, value: torch.Tensor) -> None:
    tensor.converter.inputs.once(tensor.converter.transport, "the .data of a DTensor", value)
    # Like torch, this takes other memory and leaves the old as it is, for whoever holds it.
    new = _laid_out_like(tensor, value)
    become(tensor, new)
    tensor.view_of = None
    same = isinstance(value, GridTensor) and spec_of(value) == spec_of(new)
    tensor.share_writes(value if isinstance(value, GridTensor) and same else new)


def _get_grad(func: Callable[..., Any], tensor: GridTensor) -> Any:
    grad = _own(func, tensor)
    # `to_local` and `redistribute` have torch's own backward.
    return tensor.converter.adopt(grad) if type(grad) is DTensor else grad


def _set_grad(func: Callable[..., Any], tensor: GridTensor, value: Any) -> None:
    if isinstance(value, torch.Tensor) and not isinstance(value, DTensor):
        value = _laid_out_like(tensor, value)
    _own(func, tensor, value)


def _deepcopy(_: object, tensor: GridTensor, memo: dict[int, Any]) -> torch.Tensor:
    if not tensor.is_leaf:
        raise RuntimeError("only leaves of the graph support deepcopy; detach() the tensor first")
    tensor.converter.refresh(tensor)
    twin = GridTensor.of(local_tensor(tensor).clone(), spec_of(tensor), tensor.converter)
    vars(twin).update(copy.deepcopy(user_attributes(tensor), memo))
    twin.requires_grad_(tensor.requires_grad).grad = copy.deepcopy(tensor.grad, memo)
    return twin


def _format(func: Callable[..., Any], tensor: GridTensor, spec: str) -> Any:
    # One rank alone may print a tensor, so this never gathers.
    return _own(func, tensor, spec) if is_sharded(tensor) else format(gather(tensor.detach()), spec)


def _same_shape(func: Callable[..., Any], tensor: torch.Tensor, other: torch.Tensor) -> Any:
    """`t.view_as(t).grad_fn` is how torch and others reach the node that accumulates `t.grad`."""
    return _own(func, tensor, other) if other is tensor else NotImplemented


# The three ways into autograd's engine. It must start from plain tensors: turning our rules off to
# reach it would leave them off in hooks and in what activation checkpointing recomputes.


def _tensor_backward(_: object, tensor: torch.Tensor, gradient: Any = None, **options: Any) -> None:
    torch.autograd.backward(tensor, gradient, **options)


def _backward(
    func: Callable[..., Any], tensors: Any, grad_tensors: Any, inputs: Any = None, **options: Any
) -> None:
    for tensor in tensors_in(inputs):
        if not tensor.is_leaf:
            tensor.retain_grad()
    func(*_plain_roots(tensors, grad_tensors), inputs=inputs and _edges(inputs), **options)


def _grad(
    func: Callable[..., Any], outputs: Any, inputs: Any, grad_outputs: Any, **options: Any
) -> tuple[torch.Tensor | None, ...]:
    zeros = options.pop("materialize_grads", False)
    roots, gradients = _plain_roots(outputs, grad_outputs)
    found = func(roots, _edges(inputs), gradients, **options)
    pairs = zip(found, inputs, strict=True)
    return tuple(torch.zeros_like(x) if grad is None and zeros else grad for grad, x in pairs)


def _edges(inputs: Any) -> list[Any]:
    return [get_gradient_edge(x) if isinstance(x, GridTensor) else x for x in inputs]


def _plain_roots(outputs: Any, gradients: Any) -> tuple[list[Any], list[Any]]:
    if not isinstance(gradients, list | tuple):
        gradients = [gradients] * (len(outputs) if gradients is None else 1)
    roots, seeds = [], []
    for output, gradient in zip(outputs, gradients, strict=True):
        with torch.enable_grad():
            if not isinstance(output, GridTensor):
                gradient = gather(gradient) if isinstance(gradient, GridTensor) else gradient
            elif gradient is None or gradient.shape != output.shape:
                output = gather(output)  # a scalar, or else torch names the mistake
                gradient = None if gradient is None else gather(gradient)
            else:
                converter = output.converter
                output, layout = converter.to_local(output, copy_gradient=True)
                shard = converter.to_local(gradient.detach())
                gradient = redistribute(converter.transport, shard, layout).local
        roots.append(output)
        seeds.append(gradient)
    return roots, seeds


_DATA, _GRAD = (inspect.getattr_static(torch.Tensor, name) for name in ("data", "grad"))
ATTRIBUTES: dict[Any, Callable[..., Any]] = {
    torch.Tensor.detach: _alias,
    torch.detach: _alias,
    _DATA.__get__: _alias,
    _DATA.__set__: _set_data,
    _GRAD.__get__: _get_grad,
    _GRAD.__set__: _set_grad,
    torch.Tensor.__deepcopy__: _deepcopy,
    torch.Tensor.__format__: _format,
    torch.Tensor.view_as: _same_shape,
    torch.Tensor.expand_as: _same_shape,
    torch.Tensor.backward: _tensor_backward,
    torch.autograd.backward: _backward,
    torch.autograd.grad: _grad,
}
