"""The training step in PyTorch, beside FBGEMM's CPU tables and torch's own sparse layers.

Both peers get ids that are already mapped to row numbers, in a table of just the rows in use.
"""

import collections
import gc
import itertools

import numpy as np
import torch
from _batches import FIRST_VALUE, RATE, SHAPE, THREADS, draw
from fbgemm_gpu import split_table_batched_embeddings_ops_training as tbe
from fbgemm_gpu.split_embedding_configs import EmbOptimType

import pentad.sparse_embedding.torch as se
from devtools.bench import Suite, interleave

DIM, BATCHES = 32, 40
# FBGEMM's accumulators start at zero, and it adds epsilon outside the root.
EPSILON = 1e-10


def stepping(layer, batches, gradient, optimizer=None):
    turns = itertools.cycle(batches)

    def step():
        rows = layer(next(turns))
        rows.backward(gradient.view(rows.shape))
        if optimizer:
            optimizer.step()
            optimizer.zero_grad()
        return rows.detach().view(gradient.shape)

    return step


def ours(ids, gradient, pooled, rowwise):
    options = {
        "optimizer": (se.RowwiseAdagrad if rowwise else se.Adagrad)(RATE, 0.0, EPSILON**2),
        "initializer": lambda rows: rows.fill_(FIRST_VALUE),
    }
    layer = se.EmbeddingBag(DIM, "sum", **options) if pooled else se.Embedding(DIM, **options)
    # Rows lie in the order of their ids, as the peers' do, and in no relation to the batches.
    for part in np.array_split(np.unique(ids), 16):
        layer(torch.from_numpy(part)[None])
    return stepping(layer, torch.from_numpy(ids), gradient, se.Optimizer(layer))


def fbgemm(mapped, gradient, pooled, rowwise):
    """Unpooled, it gets bags of one."""
    spec = int(mapped.max()) + 1, DIM, tbe.EmbeddingLocation.HOST, tbe.ComputeDevice.CPU
    kind = EmbOptimType.EXACT_ROWWISE_ADAGRAD if rowwise else EmbOptimType.EXACT_ADAGRAD
    table = tbe.SplitTableBatchedEmbeddingBagsCodegen(
        [spec],
        optimizer=kind,
        learning_rate=RATE,
        eps=EPSILON,
        stochastic_rounding=False,
        bounds_check_mode=tbe.BoundsCheckMode.NONE,
        device="cpu",
    )
    table.split_embedding_weights()[0].fill_(FIRST_VALUE)
    offsets = torch.arange(0, mapped[0].numel() + 1, SHAPE[1] if pooled else 1)
    return stepping(lambda ids: table(ids.view(-1), offsets), mapped, gradient)


def stock(mapped, gradient, pooled):
    rows, options = torch.full((int(mapped.max()) + 1, DIM), FIRST_VALUE), {"sparse": True}
    kind = torch.nn.EmbeddingBag if pooled else torch.nn.Embedding
    layer = kind.from_pretrained(rows, False, **options | ({"mode": "sum"} if pooled else {}))
    return stepping(layer, mapped, gradient, torch.optim.Adagrad(layer.parameters(), RATE))


def compare(suite, ids, mapped, pooled, rowwise):
    # Away from zero, since without an accumulator a first step is the gradient's sign.
    gradient = 0.1 + 0.1 * torch.rand(*SHAPE[: 1 if pooled else 2], DIM)
    headline = pooled and not rowwise
    peers = {"FBGEMM": (fbgemm(mapped, gradient, pooled, rowwise), 2 if headline else 1)}
    if not rowwise:
        peer = f"nn.Embedding{'Bag' * pooled}(sparse=True)"
        peers[peer] = stock(mapped, gradient, pooled), 4 if headline else 1
    sides = [ours(ids, gradient, pooled, rowwise), *(step for step, _ in peers.values())]
    own, *others = (collections.deque((side() for _ in range(BATCHES + 1)), 1)[0] for side in sides)
    assert own.std() > 0, "no row has trained"
    for other in others:
        torch.testing.assert_close(own, other, rtol=1e-3, atol=1e-4)
    times, *theirs = interleave(sides, rounds=15, calls=4, warmup=0)
    name = f"step, {'pooled' if pooled else 'unpooled'}, {'row-wise ' * rowwise}Adagrad"
    for (peer, (_, target)), other in zip(peers.items(), theirs, strict=True):
        suite.speedup(name, times, other, peer=peer, target=target)


if __name__ == "__main__":
    torch.set_num_threads(THREADS)
    torch.manual_seed(0)
    ids = draw("Zipf", BATCHES)
    mapped = torch.from_numpy(np.unique(ids, return_inverse=True)[1].reshape(ids.shape))
    with Suite(peers=["torch", "fbgemm-gpu-cpu"], threads=THREADS) as suite:
        for pooled, rowwise in itertools.product([True, False], [False, True]):
            compare(suite, ids, mapped, pooled, rowwise)
            gc.collect()
