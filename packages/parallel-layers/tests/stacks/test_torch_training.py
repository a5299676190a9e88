"""torch's optimizers, compiler and selective checkpointing, beside the same program on torch.nn."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from support.oracle import F64, Setup, deep, randn
from support.processes import on_processes
from torch import nn
from torch.utils.checkpoint import (
    CheckpointPolicy,
    checkpoint,
    create_selective_checkpoint_contexts,
)

import pentad.parallel_layers as pl

LINE = Setup("1d", (3,), transport="shm")
SETUPS = [
    LINE,
    deep(Setup("1d", (2,), True)),
    deep(Setup("2d", (2, 2))),
    deep(Setup("3d", (2, 2, 2))),
]


class Network(nn.Module):
    def __init__(self, kit):
        super().__init__()
        self.mlp = nn.Sequential(kit.Linear(5, 7, **F64), nn.GELU(), kit.Linear(7, 5, **F64))
        self.norm, self.head = kit.LayerNorm(5, **F64), kit.Linear(5, 2, **F64)

    def forward(self, x):
        return self.head(self.norm(x + self.mlp(x)).softmax(-1))


def build(kind, setup):
    torch.manual_seed(0)
    stock = Network(nn)
    if kind != "layers":
        return stock if kind == "stock" else pl.parallelize(stock, setup.grid())
    with setup.grid():
        model = Network(pl)
    model.load_state_dict(stock.state_dict())
    return model


def selective(saves):
    def policy(_, operator, *args, **kwargs):
        return CheckpointPolicy.MUST_SAVE if saves(operator) else CheckpointPolicy.PREFER_RECOMPUTE

    contexts = partial(create_selective_checkpoint_contexts, policy)
    return lambda model: partial(checkpoint, model, use_reentrant=False, context_fn=contexts)


def muon(parameters):
    return torch.optim.Muon([p for p in parameters if p.ndim == 2], lr=0.05)


PROGRAMS = {
    "Adafactor": {"optimizer": partial(torch.optim.Adafactor, lr=0.1)},
    "foreach Adafactor": {"optimizer": partial(torch.optim.Adafactor, lr=0.1, foreach=True)},
    "Muon": {"optimizer": muon},
    "LBFGS": {"optimizer": partial(torch.optim.LBFGS, max_iter=2, lr=0.1)},
    "fused AdamW": {"optimizer": partial(torch.optim.AdamW, fused=True, eps=1e-4)},
    "infinity norm": {"clip": {"norm_type": "inf", "foreach": False}},
    "foreach infinity norm": {"clip": {"norm_type": "inf", "foreach": True}},
    "GradScaler": {"scaled": True},
    "compile": {"wrap": partial(torch.compile, backend="aot_eager")},
    "save matmuls": {"wrap": selective(lambda operator: "mm" in operator.__name__)},
    "save all but views": {"wrap": selective(lambda operator: not operator.is_view)},
}


def train(kind, setup, program):
    options, model = PROGRAMS[program], build(kind, setup)
    optimizer = options.get("optimizer", partial(torch.optim.SGD, lr=0.5))(model.parameters())
    run = model if kind == "stock" else options.get("wrap", lambda same: same)(model)
    scaler, losses = torch.amp.GradScaler("cpu", enabled="scaled" in options), []

    def closure():
        model.zero_grad()
        loss = F.mse_loss(run(randn(6, 5, seed=len(losses))), randn(6, 2))
        scaler.scale(loss).backward()
        if "clip" in options:
            nn.utils.clip_grad_norm_(model.parameters(), 0.01, **options["clip"])
        losses.append(loss.item())
        return loss

    for step in range(3):
        if "scaled" in options:
            closure()
            if step == 1:
                model.mlp[0].weight.grad[6, 0] = torch.inf  # which one rank holds
            scaler.step(optimizer), scaler.update()
        else:
            optimizer.step(closure)
    return losses, pl.full_state_dict(model)


@pytest.mark.parametrize("setup", SETUPS, ids=str)
@pytest.mark.parametrize("kind", ["layers", "parallelize"])
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_gives_the_losses_and_weights_of_its_stock_twin(program, kind, setup):
    expected = train("stock", None, program)
    for actual in on_processes(setup.world_size, train, kind, setup, program):
        torch.testing.assert_close(actual, expected, rtol=0, atol=1e-9)
