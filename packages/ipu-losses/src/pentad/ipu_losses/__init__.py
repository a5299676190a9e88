"""Classification losses that suit a Graphcore IPU graph, and are fast and lean in plain PyTorch."""

from pentad.ipu_losses import _pickle_aliases as _pickle_aliases
from pentad.ipu_losses._core.targets import Mixed
from pentad.ipu_losses._graphcore.nll import LabelSmoothing, weighted_nll_loss
from pentad.ipu_losses._graphcore.training import TrainingModelWithLoss, identity_loss
from pentad.ipu_losses._kernels.backends import kernel_backend
from pentad.ipu_losses._mixing import cutmix, mixup, sample_lam
from pentad.ipu_losses._modules import (
    BinaryCrossEntropyLoss,
    CrossEntropyLoss,
    DistillationLoss,
    FocalLoss,
    LinearCrossEntropyLoss,
    SigmoidFocalLoss,
)
from pentad.ipu_losses._sigmoid.losses import binary_cross_entropy, sigmoid_focal_loss
from pentad.ipu_losses._softmax.cross_entropy import cross_entropy
from pentad.ipu_losses._softmax.distillation import distillation_loss
from pentad.ipu_losses._softmax.focal import focal_loss
from pentad.ipu_losses._softmax.linear import linear_cross_entropy

__all__ = [
    "BinaryCrossEntropyLoss",
    "CrossEntropyLoss",
    "DistillationLoss",
    "FocalLoss",
    "LabelSmoothing",
    "LinearCrossEntropyLoss",
    "Mixed",
    "SigmoidFocalLoss",
    "TrainingModelWithLoss",
    "binary_cross_entropy",
    "cross_entropy",
    "cutmix",
    "distillation_loss",
    "focal_loss",
    "identity_loss",
    "kernel_backend",
    "linear_cross_entropy",
    "mixup",
    "sample_lam",
    "sigmoid_focal_loss",
    "weighted_nll_loss",
]
