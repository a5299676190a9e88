"""The IoU family of boxes: ten updates, a read and a reset. TorchMetrics' needs torchvision."""

import torch
from _sides import THREADS, agree, epoch
from torchmetrics import detection

import pentad.metrics as pm
from devtools.bench import Suite

IMAGES, BOXES, CLASSES = 16, 20, 5


def image():
    corners = 400 * torch.rand(BOXES, 2)
    boxes = torch.cat([corners, corners + 10 + 200 * torch.rand(BOXES, 2)], 1)
    return {"boxes": boxes, "labels": torch.randint(CLASSES, (BOXES,))}


def compare(suite, name, batches):
    ours, theirs = (epoch(getattr(library, name)(), batches) for library in (pm, detection))
    suite.compare(
        f"{name}, {IMAGES} images of {BOXES} boxes",
        ours,
        theirs,
        peer="TorchMetrics",
        target=1,
        check=lambda: agree(ours(), theirs()),
        rounds=7,
    )


if __name__ == "__main__":
    torch.manual_seed(0)
    batches = [[[image() for _ in range(IMAGES)] for _ in "pt"] for _ in range(10)]
    with Suite(["torch", "torchvision", "torchmetrics"], THREADS) as suite:
        for kind in ("", "Generalized", "Distance", "Complete"):
            compare(suite, f"{kind}IntersectionOverUnion", batches)
