"""Puts new tensors in the place of a model's own."""

from collections.abc import Callable
from functools import cache

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

from .._torch_compat import move_gradient_hooks, own_buffers, own_parameters
from ._tensor import user_attributes

_REPLACED = "_pentad_replaced"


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
    vars(new).pop(_REPLACED, None)
    move_gradient_hooks(old, new)
    old.grad = None
    vars(old)[_REPLACED] = True
    _watch_optimizers()
    return new


@cache
def _watch_optimizers() -> None:
    register_optimizer_step_pre_hook(_refuse_replaced)


def _refuse_replaced(optimizer: Optimizer, *_: object) -> None:
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            # One that has a gradient is still part of some other model.
            if hasattr(parameter, _REPLACED) and parameter.requires_grad and parameter.grad is None:
                raise RuntimeError(
                    f"this {type(optimizer).__name__} holds parameters that parallelize or "
                    "materialize has replaced, so it would train nothing; build the optimizer "
                    "after that call"
                )
