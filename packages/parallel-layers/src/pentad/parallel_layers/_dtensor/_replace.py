"""Puts new tensors in the place of a model's own."""

from collections.abc import Callable

import torch
from torch import nn

from .._torch_compat import move_gradient_hooks, own_buffers, own_parameters
from ._optimizers import mark_replaced
from ._tensor import user_attributes


def replace_tensors(
    model: nn.Module, change: Callable[[torch.Tensor], torch.Tensor]
) -> dict[torch.Tensor, torch.Tensor]:
    """Put `change(tensor)` in the place of each parameter and buffer, keeping ties and hooks.

    Returns:
        For each new tensor, the one that it replaced if that held no memory; else itself.
    """
    places: dict[torch.Tensor, list[tuple[nn.Module, str]]] = {}
    for module in model.modules():
        for name, held in (*own_parameters(module).items(), *own_buffers(module).items()):
            if held is not None:
                places.setdefault(held, []).append((module, name))
    replaced = {}
    for owners in [places.pop(tensor) for tensor in list(places)]:  # frees one tensor at a time
        old = getattr(*owners[0])
        new = change(old)
        if new is old:
            continue
        if isinstance(old, nn.Parameter):
            new = _successor(old, new)
        for module, name in owners:
            setattr(module, name, new)
        replaced[new] = old if old.is_meta else new
    return replaced


def _successor(old: nn.Parameter, value: torch.Tensor) -> nn.Parameter:
    """torch cannot turn a `Parameter` object into a DTensor, so a new one takes its part."""
    new = value if isinstance(value, nn.Parameter) else nn.Parameter(value, old.requires_grad)
    vars(new).update(user_attributes(old))
    move_gradient_hooks(old, new)
    old.grad = None
    mark_replaced(old, new)
    return new
