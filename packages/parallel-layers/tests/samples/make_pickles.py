"""Saves the sample pickles of a release. Run it with that release on the path, and a file name.

Each sample is pickled apart and stored beside what it computed next, in that release.
"""

import pickle
import sys

import torch
from torch import nn

import pentad.parallel_layers as pl


def modules():
    x, ids = torch.linspace(-1, 1, 24).view(2, 3, 4), torch.tensor([[0, 2, 1], [3, 3, 0]])
    with pl.Grid(seed=5):
        table = pl.Embedding(5, 4, padding_idx=0)
        yield "tied", nn.Sequential(table, pl.Classifier(4, 5, table.weight)), [ids]
        yield "dropout", nn.Sequential(pl.Linear(4, 3), pl.Dropout(), pl.Dropout()), [x]
        yield "norms", nn.Sequential(pl.LayerNorm(4), pl.RMSNorm(4)), [x]
        yield "mlp", pl.MLP(4, 3, "gelu_tanh", gated=True), [x]
        yield "attention", pl.Attention(4, 2, 1, True, dropout=0.3, rotary_base=100), [x]
        yield "patches", pl.PatchEmbedding((3, 4), (1, 2), 1, 3), [x.unsqueeze(1)]
    yield "loss", pl.CrossEntropyLoss(torch.arange(4.0), label_smoothing=0.1), [x, ids]
    yield "accuracy", pl.Accuracy(), [x, ids]
    dense = nn.Sequential(nn.Linear(4, 5), nn.Dropout(), nn.Linear(5, 2))
    yield "parallelized", pl.parallelize(dense, pl.Grid(seed=6)), [x]


def main(path):
    samples = {"modules": {}, "initializers": {}}
    for name, module, inputs in modules():
        module(*inputs)  # advances the dropout counts, and fills what is cached
        samples["modules"][name] = pickle.dumps(module), inputs, module(*inputs).detach()
    for name in pl.init.__all__:
        initializer = getattr(pl.init, name)()
        torch.manual_seed(0)
        samples["initializers"][name] = pickle.dumps(initializer), initializer(torch.empty(3), 2, 3)
    samples["names"] = {n: pickle.dumps(getattr(pl, n)) for n in pl.__all__ if n != "init"}
    samples["estimate"] = pickle.dumps(pl.Estimate("2d", (2, 3), False, True, 10, 20, 0.5))
    with pl.Grid(seed=7) as grid:
        pl.Linear(2, 2), pl.Dropout()(torch.ones(2))
    saved = pickle.dumps(grid)
    layer = pl.Linear(2, 2, grid=grid)
    samples["grid"] = saved, layer.weight.detach(), pl.Dropout(grid=grid)(torch.ones(16))
    with torch.device("meta"):
        layer = pl.Linear(2, 3, grid=pl.Grid(seed=8))
    samples["meta"] = pickle.dumps(layer), pl.materialize(layer).weight.detach()
    torch.save(samples, path, pickle_protocol=4)


if __name__ == "__main__":
    main(sys.argv[1])
