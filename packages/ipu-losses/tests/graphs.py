"""One small training model per loss, with every option on, for the tests that trace them."""

import torch
from torch import nn

import pentad.ipu_losses as losses

CLASSES = 5


def _mixed_nll(log_preds, labels):
    return losses.weighted_nll_loss(log_preds, [labels, labels.roll(1, 0)], [0.25, 0.75])


class Training(nn.Module):
    """A linear classifier whose forward pass ends in the named loss."""

    NAMES = (
        "index",
        "mixed",
        "dense",
        "linear",
        "focal",
        "binary",
        "retina",
        "distillation",
        "asymmetric",
        "dice",
        "tversky",
        "log_probs",
        "linear_distillation",
        "wrapper",
    )

    def __init__(self, name, path="auto"):
        super().__init__()
        torch.manual_seed(0)
        self.name, self.layer = name, nn.Linear(8, CLASSES)
        shared = {"class_mask": torch.arange(CLASSES) < 4, "path": path}
        weighted = {"weight": torch.rand(CLASSES) + 0.5, "label_smoothing": 0.1, **shared}
        if name == "wrapper":
            parts = losses.LabelSmoothing(_mixed_nll, 0.1).get_losses_list()
            self.loss = losses.TrainingModelWithLoss(nn.Identity(), parts)
        elif name == "distillation":
            self.loss = losses.DistillationLoss(2.0, **shared)
        elif name == "binary":
            self.loss = losses.BinaryCrossEntropyLoss(pos_weight=torch.rand(CLASSES), **weighted)
        elif name == "retina":
            self.loss = losses.SigmoidFocalLoss(reduction="mean", **weighted)
        elif name == "focal":
            self.loss = losses.FocalLoss(0.5, 0.25, **weighted)
        elif name == "linear":
            self.loss = losses.LinearCrossEntropyLoss(z_loss=0.01, softcap=2.0, **weighted)
        elif name == "log_probs":
            self.loss = losses.LinearLogProbs(0.7, entropy=True, softcap=2.0, shift=1, **shared)
        elif name == "linear_distillation":
            self.loss = losses.LinearDistillationLoss("jsd", temperature=2.0, **shared)
        elif name == "asymmetric":
            self.loss = losses.AsymmetricLoss(eps=1e-8, smoothing=0.1, **shared)
        elif name == "dice":
            self.loss = losses.DiceLoss(batch=True, include_background=False, **shared)
        elif name == "tversky":
            self.loss = losses.TverskyLoss(mode="multilabel", weight=weighted["weight"], **shared)
        else:
            self.loss = losses.CrossEntropyLoss(z_loss=0.01, **weighted)

    def forward(self, images, labels, lam, center):
        target = labels
        if self.name in ("mixed", "linear", "focal", "binary", "retina", "asymmetric", "dice"):
            images, target = losses.cutmix(*losses.mixup(images, labels, lam), lam, center=center)
        hidden = images.reshape(images.shape[0], -1)
        if self.name == "linear":
            loss = self.loss(hidden, self.layer.weight, target, bias=self.layer.bias)
        elif self.name == "log_probs":
            log_probs, entropy = self.loss(hidden, self.layer.weight, labels, bias=self.layer.bias)
            loss = (log_probs + entropy).mean()
        elif self.name == "linear_distillation":
            teacher = hidden[:, :3], self.layer.weight[:, 2:5]
            loss = self.loss(hidden, self.layer.weight, *teacher, labels, bias=self.layer.bias)
        elif self.name == "tversky":
            loss = self.loss(self.layer(hidden), hidden[:, :CLASSES].sigmoid())
        elif self.name == "wrapper":
            return self.loss(self.layer(hidden), labels)[0]
        elif self.name == "distillation":
            loss = self.loss(self.layer(hidden), hidden[:, :CLASSES], labels)
        elif self.name == "dense":
            loss = self.loss(self.layer(hidden), hidden[:, :CLASSES] * self.loss.class_mask)
        else:
            loss = self.loss(self.layer(hidden), target)
        return losses.identity_loss(loss)


def batch(seed, rows=6):
    torch.manual_seed(seed)
    labels = torch.randint(4, (rows,))
    labels[seed % rows] = -100
    return torch.rand(rows, 2, 2, 2), labels, torch.rand(rows), torch.rand(rows, 2)
