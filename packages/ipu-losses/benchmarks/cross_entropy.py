"""`cross_entropy`, forward and backward, beside the ways in which it is usually written."""

import importlib.metadata
import runpy

import torch
import torch.nn.functional as F
from _measuring import THREADS, compare, peak_bytes, step

from devtools.bench import Suite
from pentad.ipu_losses import Mixed, cross_entropy

SMOOTHING, LAM = 0.1, 0.7


def recipe(logits, first, second):
    log_probs = logits.log_softmax(1)
    mixed = LAM * F.nll_loss(log_probs, first) + (1 - LAM) * F.nll_loss(log_probs, second)
    return (1 - SMOOTHING) * mixed - SMOOTHING * log_probs.mean()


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
    compare(suite, name, ours, theirs, peer="the recipe, compiled")

    own, other = (peak_bytes(run) / logits.nbytes for run in (ours, eager))
    name = f"extra peak memory over the logits' size, {rows} x {classes}"
    suite.figure(name, own, "x", at_most=1.1, peer=f"the recipe: {other:.2f}x")


def index_labels(suite, rows, classes, note=""):
    logits = torch.randn(rows, classes, requires_grad=True)
    labels = torch.randint(classes, (rows,))
    ours = step(lambda: cross_entropy(logits, labels), logits)
    theirs = step(lambda: F.cross_entropy(logits, labels), logits)
    name = f"index targets, {rows} x {classes}"
    compare(suite, name, ours, theirs, peer="F.cross_entropy", target=1, note=note)


if __name__ == "__main__":
    torch.manual_seed(0)
    with Suite(["torch", "timm"], THREADS) as suite:
        for rows, classes, target in ((1024, 1000, 1.5), (512, 21841, 2)):
            mixed_labels(suite, rows, classes, target)
            index_labels(suite, rows, classes)
        note = "At this size it calls `F.cross_entropy`, after checking its arguments and labels."
        index_labels(suite, 256, 1000, note)
