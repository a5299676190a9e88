"""`dice_loss` and `tversky_loss`, forward and backward, beside MONAI's."""

import torch
from _measuring import THREADS, compare, peak_bytes, step
from monai import losses as monai

import pentad.ipu_losses as losses
from devtools.bench import Suite

# The mode, the logits' shape, and whether a tenth of the pixels are ignored.
WORKLOADS = [
    ("multiclass", (8, 21, 256, 256), False),
    ("multiclass", (8, 21, 256, 256), True),
    ("multiclass", (2, 4, 96, 96, 96), False),
    ("multilabel", (2, 3, 128, 128, 128), False),
    ("binary", (16, 1, 512, 512), False),
    ("binary", (8, 1, 256, 256), False),
]


def measure(suite, mode, shape, ignores):
    logits, multiclass = torch.randn(shape, requires_grad=True), mode == "multiclass"
    target = (torch.rand(shape) < 0.3).float()
    if multiclass:
        target = torch.randint(shape[1], (shape[0], 1, *shape[2:]))
    shared = {"ignore_index": 255} if ignores else {}
    if ignores:
        target[torch.rand(target.shape) < 0.1] = 255
    theirs = {"to_onehot_y": multiclass, "softmax": multiclass, "sigmoid": not multiclass}
    for kind, options in (("Dice", shared), ("Tversky", {"alpha": 0.3, "beta": 0.7, **shared})):
        own = getattr(losses, f"{kind}Loss")(mode=mode, **options)
        peer = getattr(monai, f"{kind}Loss")(**theirs, **options)
        sides = [step(lambda loss=loss: loss(logits, target), logits) for loss in (own, peer)]
        name = f"{kind}, {mode}, {' x '.join(map(str, shape))}" + ", some ignored" * ignores
        compare(suite, name, *sides, peer="MONAI", target=1.5, rounds=7)
        if kind == "Dice" and (mode, shape, ignores) == WORKLOADS[0]:
            ratio = peak_bytes(sides[1]) / peak_bytes(sides[0])
            suite.figure("the peer's peak memory over ours", ratio, "x", peer="MONAI")


if __name__ == "__main__":
    torch.manual_seed(0)
    with Suite(["torch", "monai"], THREADS) as suite:
        for workload in WORKLOADS:
            measure(suite, *workload)
