"""Trains a small convolutional network on handwritten digits, with mixup, CutMix and smoothing.

Where PopTorch is installed, the same model runs under `poptorch.trainingModel`.
"""

import sys

import torch
from sklearn.datasets import load_digits
from torch import nn

from pentad.ipu_losses import cross_entropy, cutmix, identity_loss, mixup, sample_lam

try:
    import poptorch
except ImportError:
    poptorch = None

EPOCHS, BATCH, HELD_OUT = 20, 64, 360


class Training(nn.Module):
    """Mixing and the loss are inside the model. What is random comes in as tensors."""

    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, images, labels, blend, keep, center):
        images, target = mixup(images, labels, blend)
        images, target = cutmix(images, target, keep, center=center)
        return identity_loss(cross_entropy(self.network(images), target, label_smoothing=0.1))


def make_step(model):
    """A function that trains on one batch and returns its loss, and one that ends the training."""
    if poptorch:
        options = poptorch.Options()
        options.useIpuModel(not poptorch.ipuHardwareIsAvailable())
        optimizer = poptorch.optim.Adam(model.parameters(), lr=3e-3)
        compiled = poptorch.trainingModel(model, options, optimizer)
        return compiled, compiled.copyWeightsToHost
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)

    def step(*batch):
        optimizer.zero_grad()
        loss = model(*batch)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step, model.zero_grad


def main():
    torch.manual_seed(0)
    digits, order = load_digits(), torch.randperm(1797)
    images = torch.tensor(digits.images / 16, dtype=torch.float32)[order, None]
    labels = torch.tensor(digits.target)[order]
    network = nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(32 * 4 * 4, 10)),
    )
    step, finish = make_step(Training(network))
    print("Training", "under PopTorch" if poptorch else "on the CPU")
    for epoch in range(1, EPOCHS + 1):
        rows = HELD_OUT + torch.randperm(len(images) - HELD_OUT)
        # A compiled graph has one batch size, so the last few rows wait for another epoch.
        batches = rows[: len(rows) // BATCH * BATCH].split(BATCH)
        losses = []
        for batch in batches:
            blend, keep = sample_lam(0.2, BATCH), sample_lam(0.2, BATCH)
            losses.append(step(images[batch], labels[batch], blend, keep, torch.rand(BATCH, 2)))
        if epoch % 5 == 0:
            print(f"epoch {epoch:2}: loss {torch.stack(losses).mean():.3f}")
    finish()

    with torch.no_grad():
        accuracy = (network(images[:HELD_OUT]).argmax(1) == labels[:HELD_OUT]).float().mean()
    print(f"held-out accuracy: {accuracy:.1%}")
    if accuracy < 0.95:
        sys.exit("the model has not learned")


if __name__ == "__main__":
    main()
