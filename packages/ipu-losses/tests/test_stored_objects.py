"""What version 0.1 pickled keeps opening, and computes what a new object does."""

import pickle
from pathlib import Path

import pytest
import torch
from torch import nn

from pentad import ipu_losses as il

SAMPLE = Path(__file__).with_name("samples") / "objects-0.1.pt"
WEIGHT, LABELS = torch.tensor([1.0, 2.0, 0.5]), torch.tensor([2, 0])
LOGITS = torch.tensor([[0.5, -1.0, 2.0], [1.5, 0.0, -0.5]])
ARGUMENTS = {
    "linear": (LOGITS, torch.eye(3), LABELS),
    "distillation": (LOGITS, LOGITS.flip(0)),
}


def objects():
    smoothing = il.LabelSmoothing(nn.NLLLoss(WEIGHT), 0.1)
    return {
        "cross_entropy": il.CrossEntropyLoss(WEIGHT, label_smoothing=0.1, z_loss=0.01),
        "linear": il.LinearCrossEntropyLoss(reduction="sum"),
        "focal": il.FocalLoss(1.5, 0.25),
        "binary": il.BinaryCrossEntropyLoss(pos_weight=WEIGHT),
        "distillation": il.DistillationLoss(2.0),
        "smoothing": smoothing,
        "training": il.TrainingModelWithLoss(nn.Identity(), smoothing.get_losses_list()),
    }


@pytest.fixture(scope="module")
def stored():
    return torch.load(SAMPLE, pickle_module=pickle, weights_only=False)


@pytest.mark.parametrize("name", objects())
def test_a_module_opens_with_its_options(stored, name):
    arguments, fresh = ARGUMENTS.get(name, (LOGITS, LABELS)), objects()[name]
    assert type(stored[name]) is type(fresh) and repr(stored[name]) == repr(fresh)
    torch.testing.assert_close(stored[name](*arguments), fresh(*arguments))


def test_a_target_and_every_public_name_open(stored):
    assert isinstance(stored["mixed"], il.Mixed) and stored["mixed"].labels.tolist() == [[2, 0]]
    assert all(value is getattr(il, name) for name, value in stored["names"].items())
