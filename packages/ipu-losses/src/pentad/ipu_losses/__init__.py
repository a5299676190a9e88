"""Losses that suit a Graphcore IPU graph, and are fast and lean in plain PyTorch."""

from pentad.ipu_losses import _pickle_aliases as _pickle_aliases
from pentad.ipu_losses._core.targets import Mixed
from pentad.ipu_losses._fused_linear.losses import (
    linear_cross_entropy,
    linear_distillation_loss,
    linear_log_probs,
)
from pentad.ipu_losses._graphcore.nll import LabelSmoothing, weighted_nll_loss
from pentad.ipu_losses._graphcore.training import TrainingModelWithLoss, identity_loss
from pentad.ipu_losses._kernels.backends import kernel_backend
from pentad.ipu_losses._mixing import cutmix, mixup, sample_lam
from pentad.ipu_losses._mixup_recipe import Mixup
from pentad.ipu_losses._modules import (
    AsymmetricLoss,
    BinaryCrossEntropyLoss,
    CrossEntropyLoss,
    DiceLoss,
    DistillationLoss,
    FocalLoss,
    LinearCrossEntropyLoss,
    LinearDistillationLoss,
    LinearLogProbs,
    SigmoidFocalLoss,
    TverskyLoss,
)
from pentad.ipu_losses._overlap.losses import dice_loss, tversky_loss
from pentad.ipu_losses._sigmoid.losses import (
    asymmetric_loss,
    binary_cross_entropy,
    sigmoid_focal_loss,
)
from pentad.ipu_losses._softmax.cross_entropy import cross_entropy
from pentad.ipu_losses._softmax.distillation import distillation_loss
from pentad.ipu_losses._softmax.focal import focal_loss
from pentad.ipu_losses._transformers.fusion import fuse_lm_loss, unfuse_lm_loss

__all__ = [
    "AsymmetricLoss",
    "BinaryCrossEntropyLoss",
    "CrossEntropyLoss",
    "DiceLoss",
    "DistillationLoss",
    "FocalLoss",
    "LabelSmoothing",
    "LinearCrossEntropyLoss",
    "LinearDistillationLoss",
    "LinearLogProbs",
    "Mixed",
    "Mixup",
    "SigmoidFocalLoss",
    "TrainingModelWithLoss",
    "TverskyLoss",
    "asymmetric_loss",
    "binary_cross_entropy",
    "cross_entropy",
    "cutmix",
    "dice_loss",
    "distillation_loss",
    "focal_loss",
    "fuse_lm_loss",
    "identity_loss",
    "kernel_backend",
    "linear_cross_entropy",
    "linear_distillation_loss",
    "linear_log_probs",
    "mixup",
    "sample_lam",
    "sigmoid_focal_loss",
    "tversky_loss",
    "unfuse_lm_loss",
    "weighted_nll_loss",
]
