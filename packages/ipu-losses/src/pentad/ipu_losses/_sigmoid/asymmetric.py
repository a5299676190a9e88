"""The asymmetric loss (ASL) of Ben-Baruch et al., 2020."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pentad.ipu_losses._core.targets import weigh
from pentad.ipu_losses._sigmoid.formula import SigmoidLoss, log_sigmoids


class Asymmetry(NamedTuple):
    gamma_neg: float
    gamma_pos: float
    clip: float
    eps: float
    constant_focus: bool


class _Parts(NamedTuple):
    yes: Tensor
    no: Tensor
    log_yes: Tensor
    log_no: Tensor  # of the probability after its shift by `clip`
    entropy: Tensor
    miss: Tensor
    gamma: Tensor


class AsymmetricLoss(SigmoidLoss):
    def __init__(self, asymmetry: Asymmetry, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.asymmetry, self.floor = asymmetry, options["smoothing"] / 2

    def _parts(self, x: Tensor, target: Tensor, positive: Tensor, negative: Tensor) -> _Parts:
        gamma_neg, gamma_pos, clip, eps, _ = self.asymmetry
        yes, no = x.sigmoid(), (-x).sigmoid()
        log_yes, log_no = log_sigmoids(x)
        shifted = yes
        if clip:
            easy = yes <= clip
            shifted = (yes - clip).masked_fill(easy, 0)
            log_no = (no + clip).log().masked_fill(easy, 0)
        logs = [each.clamp_min(math.log(eps)) if eps else each for each in (log_yes, log_no)]
        entropy = -weigh(positive, logs[0]) - weigh(negative, logs[1])
        gamma = gamma_pos * target + gamma_neg * (1 - target)
        return _Parts(yes, no, log_yes, log_no, entropy, self._miss(shifted, no, target), gamma)

    def _loss(self, x: Tensor, target: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        parts = self._parts(x, target, positive, negative)
        focus: Tensor = parts.miss**parts.gamma
        return parts.entropy * (focus.detach() if self.asymmetry.constant_focus else focus)

    def _slope(self, x: Tensor, target: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        _, _, clip, eps, constant_focus = self.asymmetry
        yes, no, log_yes, log_no, entropy, miss, gamma = self._parts(x, target, positive, negative)
        density = yes * no
        shifted = density * (yes > clip) if clip else density
        up, down = no, shifted / (no + clip) if clip else yes
        if eps:
            up, down = up * (log_yes >= math.log(eps)), down * (log_no >= math.log(eps))
        slope = negative * down - positive * up
        if not constant_focus:
            slope += entropy * gamma * ((1 - target) * shifted - target * density) / miss
        return slope.mul_(torch.pow(miss, gamma))
