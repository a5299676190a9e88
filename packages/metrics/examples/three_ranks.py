"""Evaluates a tumour classifier on three ranks with uneven shares: by slice, with intervals, plots.

The data is the Wisconsin breast cancer set that scikit-learn ships. The first argument, if given,
is the folder for the picture.
"""

import sys
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from matplotlib.figure import Figure
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import roc_auc_score

import pentad.metrics as pm

SHARES = [170, 93, 6]  # The held-out rows that each rank scores.
LOGITS = {"task": "binary", "scores": "logits"}


def train():
    """A small network, and the held-out features and labels. 1 is malignant."""
    torch.manual_seed(0)
    features, benign = map(torch.tensor, load_breast_cancer(return_X_y=True))
    order, held = torch.randperm(len(benign)), sum(SHARES)
    features, labels = features[order].float(), 1 - benign[order]
    features = (features - features[held:].mean(0)) / features[held:].std(0)
    model = torch.nn.Sequential(torch.nn.Linear(30, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    for _ in range(60):
        optimizer.zero_grad()
        logits = model(features[held:])[:, 0]
        F.binary_cross_entropy_with_logits(logits, labels[held:].float()).backward()
        optimizer.step()
    return model.requires_grad_(False), features[:held], labels[:held]


def headline():
    return pm.MetricCollection([pm.AUROC(**LOGITS), pm.Recall(**LOGITS), pm.LogLoss(**LOGITS)])


def evaluate(rank, store, folder, model, features, labels):
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=len(SHARES))
    intervals, by_size = pm.Bootstrap(headline()), pm.Sliced(headline())
    drawn = pm.MetricCollection(
        [pm.ROC(**LOGITS), pm.ConfusionMatrix(**LOGITS), pm.CalibrationError(**LOGITS, n_bins=5)]
    )
    for rows in torch.arange(len(labels)).split(SHARES)[rank].split(32):
        batch = model(features[rows])[:, 0], labels[rows]
        intervals.update(*batch)
        by_size.update(*batch, groups=["large" if r > 0 else "small" for r in features[rows, 0]])
        drawn.update(*batch)

    # A read is a collective, so every rank makes it.
    overall, slices, figure = intervals.value(), by_size.value(), Figure((13, 4), layout="tight")
    for ax, (_, metric) in zip(figure.subplots(1, 3), drawn.items(), strict=True):
        metric.plot(ax)
    dist.destroy_process_group()
    if rank == 0:
        report(overall, slices)
        expected = roc_auc_score(labels, model(features)[:, 0])
        print(f"scikit-learn's AUROC on all rows at once: {expected:.4f}")
        torch.testing.assert_close(overall["auroc"]["value"], torch.tensor(float(expected)))
        folder.mkdir(parents=True, exist_ok=True)
        figure.savefig(folder / "three_ranks.png")
        print(f"Saved {folder / 'three_ranks.png'}")


def report(overall, slices):
    print(f"{'':10}{'all':>8}{'95% interval':>20}" + "".join(f"{size:>8}" for size in slices))
    for name, found in overall.items():
        interval = f"{found['lower']:.4f} to {found['upper']:.4f}"
        by_size = "".join(f"{values[name]:8.4f}" for values in slices.values())
        print(f"{name:10}{found['value']:8.4f}{interval:>20}{by_size}")


if __name__ == "__main__":
    folder = Path(sys.argv[1] if sys.argv[1:] else "build/examples")
    with tempfile.TemporaryDirectory() as scratch:
        torch.multiprocessing.spawn(evaluate, (f"{scratch}/store", folder, *train()), len(SHARES))
