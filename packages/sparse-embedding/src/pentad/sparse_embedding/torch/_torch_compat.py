"""All that this package uses of torch's private interfaces."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import torch

_NO_PASS = -1


def backward_pass() -> int | None:
    """The number of the backward pass that this thread is in. Checkpointing recomputes in one."""
    number = torch._C._current_graph_task_id()
    return None if number == _NO_PASS else number


def will_accumulate(node: Any) -> bool | None:
    """Whether this pass fills the `.grad` of a leaf's node; None if `autograd.grad` asks for it."""
    try:
        return torch._C._will_engine_execute_node(node)  # type: ignore[attr-defined]
    except RuntimeError:
        return None


def after_backward(callback: Callable[[], None]) -> None:
    torch.autograd.Variable._execution_engine.queue_callback(callback)


def as_plain_tensors() -> contextlib.AbstractContextManager[Any]:
    return torch._C.DisableTorchFunctionSubclass()


def wrapped_module(module: torch.nn.Module) -> torch.nn.Module | None:
    """What `DistributedDataParallel` or `torch.compile` has wrapped."""
    if isinstance(module, torch.nn.parallel.DistributedDataParallel):
        return module.module
    return module._modules.get("_orig_mod")
