"""Hooks on the layers inside `MLP` and `Attention`, and modules put in their place, take effect."""

import pytest
import torch
import torch.nn.functional as F
from support.oracle import ALONE, F64, Setup, matches, randn
from support.threads import on_threads
from torch import nn

import pentad.parallel_layers as pl


def linear(weights, name, x):
    return F.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])


def dense_mlp(w, x):
    return linear(w, "down.0", F.gelu(linear(w, "gate", x)) * linear(w, "up", x).flip(-1)).tanh()


def dense_attention(w, x):
    q, k, v = (
        linear(w, name, x).unflatten(-1, (-1, 2)).transpose(-3, -2)
        for name in ("query", "key", "value")
    )
    k, v = k.flip(-3).repeat_interleave(2, -3), v.repeat_interleave(2, -3)
    weights = (q @ k.mT / 2**0.5).softmax(-1).flip(-3)
    return linear(w, "output", (weights @ v).transpose(-3, -2).flatten(-2).cumsum(-1))


def check(setup):
    with setup.grid():
        mlp, attention = pl.MLP(5, 7, gated=True, **F64), pl.Attention(12, 6, 3, **F64)
    mlp.up.register_forward_hook(lambda _, __, y: y.flip(-1))
    mlp.down = nn.Sequential(mlp.down, nn.Tanh())
    attention.key.register_forward_hook(
        lambda _, __, y: y.unflatten(-1, (3, 2)).flip(-2).flatten(-2)
    )
    attention.dropout.register_forward_hook(lambda _, __, weights: weights.flip(-3))
    attention.output.register_forward_pre_hook(lambda _, inputs: inputs[0].cumsum(-1))
    for batch in ((3,), ()):
        mlp.zero_grad(), attention.zero_grad()
        matches(mlp, dense_mlp, randn(*batch, 5))
        matches(attention, dense_attention, randn(*batch, 4, 12))


@pytest.mark.parametrize("setup", [ALONE, Setup("1d", (2,), True), Setup("3d", (1, 2, 2))], ids=str)
def test_hooks_and_replaced_layers_give_the_dense_values_and_gradients(setup):
    on_threads(setup.world_size, check, setup)


def test_a_layer_of_another_size_is_refused():
    mlp = pl.MLP(2, 3)
    mlp.up = nn.Linear(2, 4)
    with pytest.raises(ValueError, match=r"shape \[4\], but the block needs \[3\]"):
        mlp(torch.ones(2))
