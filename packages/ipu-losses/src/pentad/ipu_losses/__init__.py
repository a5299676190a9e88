"""Classification losses that suit a Graphcore IPU graph, and are fast and lean in plain PyTorch."""

from pentad.ipu_losses._binary import binary_cross_entropy
from pentad.ipu_losses._cross_entropy import cross_entropy, focal_loss
from pentad.ipu_losses._distillation import distillation_loss
from pentad.ipu_losses._linear import linear_cross_entropy
from pentad.ipu_losses._mixing import cutmix, mixup, sample_lam
from pentad.ipu_losses._modules import (
    BinaryCrossEntropyLoss,
    CrossEntropyLoss,
    DistillationLoss,
    FocalLoss,
    LinearCrossEntropyLoss,
)
from pentad.ipu_losses._nll import LabelSmoothing, weighted_nll_loss
from pentad.ipu_losses._targets import Mixed
from pentad.ipu_losses._training import TrainingModelWithLoss, identity_loss

__all__ = [
    "BinaryCrossEntropyLoss",
    "CrossEntropyLoss",
    "DistillationLoss",
    "FocalLoss",
    "LabelSmoothing",
    "LinearCrossEntropyLoss",
    "Mixed",
    "TrainingModelWithLoss",
    "binary_cross_entropy",
    "cross_entropy",
    "cutmix",
    "distillation_loss",
    "focal_loss",
    "identity_loss",
    "linear_cross_entropy",
    "mixup",
    "sample_lam",
    "weighted_nll_loss",
]
