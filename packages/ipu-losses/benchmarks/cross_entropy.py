"""`cross_entropy`, forward and backward, beside the ways in which it is usually written."""

import functools
import importlib.metadata
import runpy

import torch
import torch.nn.functional as F
from _measuring import LAM, SMOOTHING, THREADS, beside_limit, compare, peak_bytes, recipe, step

from devtools.bench import Suite
from pentad.ipu_losses import Mixed, cross_entropy


def timm_loss():
    """Loaded from its file, since importing timm needs torchvision."""
    path = importlib.metadata.distribution("timm").locate_file("timm/loss/cross_entropy.py")
    return runpy.run_path(str(path))["SoftTargetCrossEntropy"]()


def mixed_labels(suite, rows, classes, target):
    logits = torch.randn(rows, classes, requires_grad=True)
    labels = torch.randint(classes, (rows, 2))
    first, second = labels.T.contiguous()
    mixed = Mixed(labels, torch.tensor([LAM, 1 - LAM]).repeat(rows, 1))
    dense = torch.zeros(rows, classes).scatter_add_(1, *mixed) * (1 - SMOOTHING)
    dense += SMOOTHING / classes
    soft, compiled = timm_loss(), torch.compile(recipe, dynamic=False)

    name = f"two labels with smoothing, {rows} x {classes}"
    ours = step(lambda: cross_entropy(logits, mixed, label_smoothing=SMOOTHING), logits)
    eager = step(lambda: recipe(logits, first, second), logits)
    compare(suite, name, ours, eager, peer="the recipe", target=target)
    note = "The peer's smoothed dense target is made before the timing starts."
    for peer, loss in (("F.cross_entropy, dense", F.cross_entropy), ("timm", soft)):
        theirs = step(lambda loss=loss: loss(logits, dense), logits)
        compare(suite, name, ours, theirs, peer=peer, target=1, note=note)
    theirs = step(lambda: compiled(logits, first, second), logits)
    compare(suite, name, ours, theirs, peer="the recipe, compiled", target=1.3)
    copy = functools.partial(torch.empty_like(logits).copy_, logits.detach())
    beside_limit(suite, name, ours, copy, "a bare copy of the logits")

    own, other = (peak_bytes(run) / logits.nbytes for run in (ours, eager))
    name = f"extra peak memory over the logits' size, {rows} x {classes}"
    suite.figure(name, own, "x", at_most=1.1, peer=f"the recipe: {other:.2f}x")


def index_labels(suite, rows, classes):
    logits = torch.randn(rows, classes, requires_grad=True)
    labels = torch.randint(classes, (rows,))
    ours = step(lambda: cross_entropy(logits, labels), logits)
    theirs = step(lambda: F.cross_entropy(logits, labels), logits)
    name = f"index targets, {rows} x {classes}"
    compare(suite, name, ours, theirs, peer="F.cross_entropy", target=1)


if __name__ == "__main__":
    torch.manual_seed(0)
    with Suite(["torch", "timm"], THREADS) as suite:
        for rows, classes, target in ((256, 1000, 2), (1024, 1000, 2.5), (512, 21841, 3.5)):
            mixed_labels(suite, rows, classes, target)
        for rows, classes in ((64, 1000), (256, 1000), (1024, 1000), (512, 21841)):
            index_labels(suite, rows, classes)
