"""The kernel of every loss that weighs log-probabilities: cross-entropy and the focal loss."""

from __future__ import annotations

import functools
import math
from typing import Callable

import torch
from torch import Tensor

from pentad.ipu_losses._kernel import Kernel, chunks
from pentad.ipu_losses._targets import Rows, take, zero_rows

# exp() of this is 0 in every dtype. Clamping to it keeps 0 * inf out of the focal factor.
_LOG_ZERO = -1e4
# Above this, a float32 probability has all its digits, and so does its logarithm.
_LEAST_EXACT = 1e-30


def weigh(weights: Tensor, log_probs: Tensor) -> Tensor:
    """`weights * log_probs`, where zero times minus infinity is zero."""
    return weights * log_probs.masked_fill((weights == 0) & (log_probs == -math.inf), 0)


def drop_padding(logits: Tensor, padding: Tensor | None) -> Tensor:
    return logits if padding is None else logits.masked_fill(padding, -math.inf)


class SoftmaxKernel(Kernel):
    """`-sum_c t_c (1 - p_c)^gamma log p_c + z logsumexp(x)^2`, for `p = softmax(x)`.

    The weights `t` are held in parts, so that labels never become a dense row: `shares` at
    `labels`, `dense * dense_scale`, and the smoothing's `spread` over all classes.
    """

    by_row = ("labels", "shares", "dense", "ignored")

    def __init__(
        self,
        rows: Rows,
        classes: int,
        dtype: torch.dtype,
        *,
        weight: Tensor | None,
        smoothing: float,
        class_mask: Tensor | None,
        z_loss: float = 0.0,
        gamma: float = 0.0,
    ) -> None:
        self.dtype, self.z_loss, self.gamma = dtype, z_loss, gamma
        self.labels, self.dense, self.ignored = rows.labels, rows.dense, rows.ignored
        self.padding = None if class_mask is None else ~class_mask

        self.dense_scale: Tensor | float = 1 - smoothing
        if weight is not None:
            self.dense_scale = weight * (1 - smoothing)
        self.shares: Tensor | None = None
        if rows.labels is not None:
            if isinstance(self.dense_scale, Tensor):
                scale = take(self.dense_scale, rows.labels)
            else:
                scale = torch.full_like(rows.labels, self.dense_scale, dtype=dtype)
            self.shares = scale if rows.shares is None else scale * rows.shares

        self.spread: Tensor | float | None = None
        if smoothing:
            self.spread = smoothing / classes
            if class_mask is not None:
                real = class_mask.to(dtype)
                self.spread = real * smoothing / real.sum()
            if weight is not None:
                self.spread = weight * self.spread

    def formula(self, logits: Tensor) -> Tensor:
        logits = drop_padding(zero_rows(logits.to(self.dtype), self.ignored), self.padding)
        log_probs = logits.log_softmax(1)
        picked = None if self.labels is None else log_probs.gather(1, self.labels)
        return self._combine(picked, self._over_classes(logits, log_probs, self.dense))

    def values(self, logits: Tensor) -> Tensor:
        picked, rest = [], []
        for rows in chunks(logits):
            chunk = drop_padding(logits[rows].to(self.dtype), self.padding)
            log_probs = chunk.log_softmax(1)
            if self.labels is not None:
                picked.append(log_probs.gather(1, self.labels[rows]))
            dense = None if self.dense is None else self.dense[rows]
            part = self._over_classes(chunk, log_probs, dense, on_host=True)
            if part is not None:
                rest.append(part)
        return self._combine(
            torch.cat(picked) if picked else None, torch.cat(rest) if rest else None
        )

    def start(self, logits: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor] | None]:
        """Where the loss reads only its labels, one softmax serves both passes."""
        reads_all = self.spread is not None or self.padding is not None or self.z_loss or self.gamma
        if self.labels is not None and logits.dtype == self.dtype and not reads_all:
            probs = logits.softmax(1)
            picked = probs.gather(1, self.labels)
            if bool((picked > _LEAST_EXACT).all()):
                finish = functools.partial(self._finish, probs, self.shares, None, 0.0)
                return self._combine(picked.log(), None), finish
        return self.values(logits), None

    def _combine(self, picked: Tensor | None, rest: Tensor | None) -> Tensor:
        if picked is not None and self.shares is not None:
            own = -weigh(self.shares, self._focus(picked)).sum(1)
            rest = own if rest is None else own + rest
        assert rest is not None
        return zero_rows(rest, self.ignored)

    def _over_classes(
        self, logits: Tensor, log_probs: Tensor, dense: Tensor | None, on_host: bool = False
    ) -> Tensor | None:
        """The terms that read every class of a row."""
        total = None
        weights = self._class_weights(dense)
        if isinstance(weights, Tensor):
            terms = self._focus(log_probs)
            total = -(weights * terms).sum(1) if on_host else None
            # The guard against 0 * inf costs four passes, so the fused path pays only on need.
            if total is None or bool(total.isnan().any()):
                total = -weigh(weights, terms).sum(1)
        elif weights is not None:
            total = self._focus(log_probs).sum(1) * -weights
        if self.z_loss:
            top = logits.detach().amax(1, keepdim=True)
            partition = (logits - top).exp().sum(1).log() + top.squeeze(1)
            penalty = self.z_loss * partition * partition
            total = penalty if total is None else total + penalty
        return total

    def _class_weights(self, dense: Tensor | None) -> Tensor | float | None:
        if dense is None:
            return self.spread
        weights = dense.to(self.dtype)
        if isinstance(self.dense_scale, Tensor) or self.dense_scale != 1:
            weights = weights * self.dense_scale
        return weights if self.spread is None else weights + self.spread

    def _focus(self, log_probs: Tensor) -> Tensor:
        if not self.gamma:
            return log_probs
        # A class of probability 0 has the factor 1, and stays clear of the product.
        impossible = log_probs == -math.inf
        finite = log_probs.masked_fill(impossible, 0)
        focused: Tensor = self._miss(finite) ** self.gamma * finite
        return focused.masked_fill(impossible, -math.inf)

    def _miss(self, log_probs: Tensor) -> Tensor:
        """`1 - p`, kept above 0, where the slope of its power would be infinite."""
        return (-log_probs.expm1()).clamp_min(torch.finfo(self.dtype).tiny ** 0.5)

    def _slope(self, log_probs: Tensor) -> Tensor:
        """The derivative of `_focus`."""
        log_probs = log_probs.clamp_min(_LOG_ZERO)
        miss = self._miss(log_probs)
        slope: Tensor = miss**self.gamma * (1 - self.gamma * log_probs.exp() * log_probs / miss)
        return slope

    def chunk_gradient(self, logits: Tensor, upstream: Tensor, out: Tensor) -> None:
        # With u = t * slope, a row's gradient is p * (sum(u) + 2 z logsumexp(x)) - u.
        logits = drop_padding(logits, self.padding)
        shares, weights = self.shares, self._class_weights(self.dense)
        if self.gamma:
            log_probs = logits.log_softmax(1)
            if shares is not None and self.labels is not None:
                shares = shares * self._slope(log_probs.gather(1, self.labels))
            if weights is not None:
                weights = self._slope(log_probs) * weights

        top = logits.amax(1, keepdim=True) if self.z_loss else None
        torch.softmax(logits, 1, out=out)
        pull = 0.0 if top is None else 2 * self.z_loss * (top - out.amax(1, keepdim=True).log())
        self._finish(out, shares, weights, pull, upstream)

    def _finish(
        self,
        probs: Tensor,
        shares: Tensor | None,
        weights: Tensor | float | None,
        mass: Tensor | float,
        upstream: Tensor,
    ) -> Tensor:
        """Turns probabilities into the gradient, in place. `mass` starts as the z-loss's part."""
        upstream = upstream.unsqueeze(1)
        if shares is not None:
            mass = mass + shares.sum(1, keepdim=True)
        if isinstance(weights, Tensor):
            mass = mass + weights.sum(-1, keepdim=True)
        elif weights is not None:
            mass = mass + weights * probs.shape[1]

        probs.mul_(upstream * mass)
        if isinstance(weights, Tensor):
            probs.addcmul_(weights, upstream, value=-1)
        elif weights is not None:
            probs.sub_(upstream, alpha=weights)
        if shares is not None and self.labels is not None:
            probs.scatter_add_(1, self.labels, shares * -upstream)
        if self.padding is not None:
            probs.masked_fill_(self.padding, 0)
        if self.ignored is not None:
            probs.index_fill_(0, self.ignored.nonzero().squeeze(1), 0)
        return probs
