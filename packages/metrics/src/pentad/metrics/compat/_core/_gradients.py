"""Where TorchMetrics' result has a gradient, a twin's raises at `backward`.

A detached result would drop out of a sum of losses without a word.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from pentad.metrics._core import _pytree


class _NoGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, name: str, value: Tensor, *inputs: Tensor) -> Tensor:
        ctx.metric_name = name
        return value.clone()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        raise RuntimeError(
            f"{ctx.metric_name} of pentad.metrics.compat has no gradient, so it cannot be part of "
            "a loss: use a loss of torch.nn.functional or TorchMetrics' own, or .detach() it"
        )


def refusing_backward(name: str, value: Any, batch: Any) -> Any:
    """`value`, tied to the tensors in `batch` that need a gradient."""
    if not torch.is_grad_enabled():
        return value
    inputs = [x for x in _pytree.leaves(batch) if isinstance(x, Tensor) and x.requires_grad]

    def tie(leaf: Any) -> Any:
        is_real = isinstance(leaf, Tensor) and leaf.is_floating_point()
        return _NoGradient.apply(name, leaf, *inputs) if is_real else leaf  # type: ignore[no-untyped-call]

    return _pytree.map_leaves(tie, value) if inputs else value
