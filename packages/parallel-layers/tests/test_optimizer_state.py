"""An optimizer's state from `torch.save` continues the run, or raises on every rank."""

from functools import partial

import pytest
import torch
import torch.distributed as dist
from support.existing_models import perturbed
from support.oracle import F64, Setup, randn
from support.processes import on_processes
from torch import nn

import pentad.parallel_layers as pl

PAIR = Setup("1d", (2,), transport="shm")
OPTIMIZERS = {
    "Adam": partial(torch.optim.Adam, lr=0.1, eps=1e-4),
    "fused Adam": partial(torch.optim.Adam, lr=0.1, eps=1e-4, fused=True),
    "foreach SGD": partial(torch.optim.SGD, lr=0.1, momentum=0.9, foreach=True),
    "Adafactor": partial(torch.optim.Adafactor, lr=0.1, eps=(1e-4, 1e-3)),
}


def step(model, optimizer):
    optimizer.zero_grad()
    model(randn(3, 4)).sin().sum().backward()
    optimizer.step()


def resume(name, folder):
    torch.manual_seed(0)
    dense = perturbed(nn.TransformerEncoderLayer(4, 2, 5, 0.0, **F64))  # with a fused projection
    model = pl.parallelize(nn.TransformerEncoderLayer(4, 2, 5, 0.0, **F64), PAIR.grid())
    model.load_state_dict(dense.state_dict())
    make, rank = OPTIMIZERS[name], dist.get_rank()
    stock, ours = make(dense.parameters()), make(model.parameters())
    step(dense, stock), step(model, ours)
    torch.save(ours.state_dict(), folder / f"{rank}.pt")
    dist.barrier()

    ours.load_state_dict(torch.load(folder / "0.pt"))
    with pytest.raises(ValueError, match=r"one rank's shard.*torch\.distributed\.checkpoint"):
        step(model, ours)
    for file in (f"{rank}.pt", f"whole {rank}.pt"):
        torch.save(stock.state_dict(), folder / f"whole {rank}.pt")
        ours = make(model.parameters())
        ours.load_state_dict(torch.load(folder / file))
        step(dense, stock), step(model, ours)
        torch.testing.assert_close(pl.full_state_dict(model), dense.state_dict())


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_rank_zeros_file_raises_on_all_ranks_and_their_own_or_a_whole_one_resumes(name, tmp_path):
    on_processes(2, resume, name, tmp_path)
