"""Where autograd would give a wrong gradient, it raises instead."""

import pytest
import torch
from support.oracle import EVERY_MODE, F64, Setup, matches, randn
from support.threads import on_threads
from torch import nn

import pentad.parallel_layers as pl

LINE = Setup("1d", (2,))


def overwrite(setup, kind, what):
    grid = setup.grid()
    layer = getattr(pl, kind)(*[4] * (1 + (kind == "Linear")), grid=grid, **F64)
    x = grid.distribute(randn(4, 4).requires_grad_()) * 2
    y = layer(x)
    with torch.no_grad():
        (x if what == "input" else layer.weight).mul_(2)
    with pytest.raises(RuntimeError, match=r"modified (by an )?inplace"):
        pl.gather(y).sum().backward()


@pytest.mark.parametrize("setup", EVERY_MODE[1:4], ids=str)
def test_overwriting_what_a_layer_saved_raises_as_in_torch(setup):
    for kind in ("Linear", "LayerNorm", "RMSNorm"):
        for what in ("input", "weight"):
            on_threads(setup.world_size, overwrite, setup, kind, what)


def check_harmless_writes(setup):
    with setup.grid():
        layer, resting = pl.Linear(3, 5, **F64), pl.Dropout().eval()

    def network(y, rest):
        y += 1
        return y + rest(y).mul_(3)

    def dense(w, x):
        return network(x @ w["weight"].T + w["bias"], nn.Dropout().eval())

    matches(layer, dense, randn(4, 3), call=lambda x: network(layer(x), resting))


def test_overwriting_an_output_gives_the_gradients_of_torch():
    on_threads(2, check_harmless_writes, LINE)


def gradient_penalty():
    x = randn(4, 3).requires_grad_()
    y = pl.Linear(3, 2, gather_output=True, grid=LINE.grid(), **F64)(x)
    with pytest.raises(RuntimeError, match="create_graph=True"):
        torch.autograd.grad(y.sum(), x, create_graph=True)


def test_second_derivatives_are_refused_on_a_grid():
    on_threads(2, gradient_penalty)


def test_second_derivatives_are_right_without_a_grid():
    model = nn.Sequential(pl.RMSNorm(4, **F64), pl.MLP(4, 3, **F64), pl.LayerNorm(4, **F64))
    assert torch.autograd.gradgradcheck(model, [randn(2, 4).requires_grad_()])
