"""Checks an optimizer before each step, the only hook that torch offers for all optimizers."""

from functools import cache
from typing import Any

import torch
from torch import nn
from torch.distributed.tensor import DTensor
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

from .._torch_compat import eager
from ._converter import gather
from ._parameters import checked_shard, laid_out_like
from ._tensor import GridTensor

_REPLACED = "_pentad_replaced"


@cache
def watch_optimizers() -> None:
    """Have torch report every optimizer's steps."""
    register_optimizer_step_pre_hook(_before_step)


def mark_replaced(old: nn.Parameter, new: nn.Parameter) -> None:
    """Make the step of an optimizer that still holds `old` raise."""
    vars(new).pop(_REPLACED, None)
    vars(old)[_REPLACED] = True
    watch_optimizers()


@eager
def _before_step(optimizer: Optimizer, *_: object) -> None:
    _refuse_replaced(optimizer)
    states = [(p, state) for p, state in optimizer.state.items() if type(p) is GridTensor]
    if any(_is_from_file(p, value) for p, state in states for value in state.values()):
        for parameter, state in states:
            state.update({name: _restored(parameter, value) for name, value in state.items()})


def _refuse_replaced(optimizer: Optimizer) -> None:
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            # One that has a gradient is still part of some other model.
            if hasattr(parameter, _REPLACED) and parameter.requires_grad and parameter.grad is None:
                raise RuntimeError(
                    f"this {type(optimizer).__name__} holds parameters that parallelize or "
                    "materialize has replaced, so it would train nothing; build the optimizer "
                    "after that call"
                )


def _is_from_file(parameter: GridTensor, value: object) -> bool:
    return type(value) is DTensor and value.device_mesh is not parameter.device_mesh


def _restored(parameter: GridTensor, value: Any) -> Any:
    """A loaded entry of a parameter's state, on its grid. All ranks raise for another's shard."""
    if type(value) not in (torch.Tensor, DTensor) or not value.ndim:
        return value
    value = checked_shard(parameter, value)
    # Another shape is that of a factored moment, which is small.
    return laid_out_like(parameter, value) if value.shape == parameter.shape else gather(value)
