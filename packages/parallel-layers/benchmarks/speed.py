"""Forward and backward passes and all-reduces, on two CPU ranks with one thread each.

Every side is in 1D, in float32, with the same weights, and takes and gives plain tensors. Outputs
and input gradients are compared first. The sides then take turns within one launch, and a sample is
the slower rank's time.
"""

from functools import partial

import _peers
import torch
import torch.distributed as dist
from torch import nn

import pentad.parallel_layers as pl
from devtools.bench import Suite, interleave
from pentad.parallel_layers._grid import context_of

ROUNDS = 31
TRANSPORTS = {"torch": "gloo", "shm": "shared memory"}
SMALL, LARGE = "MLP(256, 1024), 128 tokens", "MLP(1024, 4096), 512 tokens"
BLOCK = "transformer block, dim 512, 8 heads, 4 x 128 tokens"
MESSAGES = {"4 KiB": 1 << 12, "64 KiB": 1 << 16, "1 MiB": 1 << 20, "4 MiB": 1 << 22}


class Block(nn.Module):
    def __init__(self, dim, num_heads, grid):
        super().__init__()
        self.grid = grid
        with grid:
            self.norms = nn.ModuleList(pl.LayerNorm(dim) for _ in range(2))
            self.attention = pl.Attention(dim, num_heads, causal=True, gather_output=True)
            self.mlp = pl.MLP(dim, 4 * dim, gather_output=True)

    def forward(self, x):
        x = x + self.attention(self.norms[0](x))
        return x + self.mlp(self.norms[1](x))


def step(model, x, upstream):
    model.zero_grad()
    x.grad = None
    y = model(x)
    y.backward(upstream)
    return y.detach() + 0, x.grad + 0  # waits for torch's asynchronous results


def timed(steps, calls):
    samples = torch.tensor(interleave(list(steps.values()), ROUNDS, calls), dtype=torch.float64)
    dist.all_reduce(samples, dist.ReduceOp.MAX)
    return dict(zip(steps, samples.tolist(), strict=True))


def compare(models, shape, calls):
    torch.manual_seed(0)
    x, upstream = torch.randn(shape, requires_grad=True), torch.randn(shape)
    steps = {name: partial(step, model, x, upstream) for name, model in models.items()}
    for name in [name for name in steps if name != "local"]:
        torch.testing.assert_close(steps[name](), steps["shm"](), rtol=1e-3, atol=1e-4)
    return timed(steps, calls)


def all_reduces(transport, size):
    ours, theirs = (torch.full((size // 4,), dist.get_rank() + 1.0) for _ in range(2))
    steps = {
        "shm": lambda: transport.all_reduce(ours, (0,), "a benchmark")(),
        "gloo": lambda: dist.all_reduce(theirs),
    }
    for each in steps.values():
        each()
    assert ours.eq(3).all()
    assert theirs.eq(3).all()
    ours.zero_(), theirs.zero_()  # repeated sums would overflow
    return timed(steps, 20)


def measure():
    torch.set_num_threads(1)
    megatron, results = _peers.Megatron(), {}

    def grids():
        return {name: pl.Grid("1d", transport=name, seed=0) for name in TRANSPORTS}

    for label, dim, tokens, calls in [(SMALL, 256, 128, 20), (LARGE, 1024, 512, 2)]:
        models = {
            name: pl.MLP(dim, 4 * dim, gather_output=True, grid=grid)
            for name, grid in grids().items()
        }
        ours = models["shm"]
        models["parallelize_module"] = _peers.torch_mlp(ours, ours.up.weight.device_mesh)
        models["megatron"], models["local"] = (
            _peers.MegatronMLP(megatron, ours),
            _peers.local_mlp(ours),
        )
        results[label] = compare(models, (tokens, 1, dim), calls)
    models = {name: Block(512, 8, grid) for name, grid in grids().items()}
    models["megatron"] = _peers.MegatronBlock(megatron, models["shm"])
    results[BLOCK] = compare(models, (4, 128, 512), 3)
    transport = context_of(grids()["shm"]).transport
    return results | {label: all_reduces(transport, size) for label, size in MESSAGES.items()}


def main():
    results = pl.launch(measure, 2)[0]
    with Suite(peers=["torch", "megatron-core"], threads=1) as suite:

        def row(label, transport, side, peer, target, note=""):
            times, name = results[label], f"{label}, {TRANSPORTS[transport]}"
            suite.speedup(name, times[transport], times[side], peer=peer, target=target, note=note)

        for label, targets in [(SMALL, (1.2, 1.5)), (LARGE, (1.0, 1.0))]:
            for transport, target in zip(TRANSPORTS, targets, strict=True):
                row(label, transport, "parallelize_module", "torch parallelize_module", target)
        for transport in TRANSPORTS:
            note = "At most 1.2 times the time of one rank's matmuls with no communication."
            row(LARGE, transport, "local", "bare local matmuls", 1 / 1.2, note)
        for label in (SMALL, LARGE, BLOCK):
            note = "Megatron's column and row layers on gloo, around the same torch kernels."
            for transport, target in [("torch", None), ("shm", 1.0)]:
                row(label, transport, "megatron", "megatron-core", target, note)
        for label in MESSAGES:
            times, name = results[label], f"all-reduce of {label}, shared memory"
            suite.speedup(name, times["shm"], times["gloo"], peer="gloo", target=3.0)


if __name__ == "__main__":
    main()
