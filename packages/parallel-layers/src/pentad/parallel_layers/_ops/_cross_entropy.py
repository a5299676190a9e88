"""The parts of a vocabulary-parallel cross entropy."""

import math
from typing import Any

import torch
import torch.nn.functional as F

from .._sharding import Axes
from .._transport import Transport
from ._collectives import LocalShard, all_reduce_copy, first_order


def local_nll(log_p: torch.Tensor, labels: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """`-weight[label] * log_p[label]` where this rank holds the label's class, else 0."""
    held = log_p.shape[-1]
    if not held:
        return log_p.sum(-1)
    labels = labels.where((labels >= 0) & (labels < held), -1).flatten()
    losses = F.nll_loss(log_p.reshape(-1, held), labels, weight, ignore_index=-1, reduction="none")
    return losses.view(log_p.shape[:-1])


def log_softmax(transport: Transport, logits: LocalShard) -> torch.Tensor:
    axes = logits.layout[-1].axes
    if not axes:
        return logits.local.log_softmax(-1)
    log_p: torch.Tensor = _LogSoftmax.apply(logits.local, transport, axes)
    return log_p


class _LogSoftmax(torch.autograd.Function):
    """Sends three numbers for each token, forward and backward together."""

    @staticmethod
    def forward(ctx: Any, logits: torch.Tensor, transport: Transport, axes: Axes) -> torch.Tensor:
        if logits.shape[-1]:
            largest = logits.amax(-1, keepdim=True)
        else:
            largest = logits.new_full((*logits.shape[:-1], 1), -math.inf)
        largest = all_reduce_copy(transport, largest, axes, torch.maximum)
        buffer = (logits - largest).exp_()  # the only tensor of this size that is made
        total = all_reduce_copy(transport, buffer.sum(-1, keepdim=True), axes)
        log_p = torch.sub(logits, largest, out=buffer).sub_(total.log_())
        ctx.save_for_backward(log_p)
        ctx.group = transport, axes
        return log_p

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (log_p,), (transport, axes) = ctx.saved_tensors, ctx.group
        total = all_reduce_copy(transport, grad.sum(-1, keepdim=True), axes)
        return log_p.exp().mul_(-total).add_(grad), None, None
