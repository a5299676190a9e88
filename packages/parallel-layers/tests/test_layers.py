"""Invariants that hold for every layer in the catalogue."""

import pytest
import torch
from catalogue import CASES, draw
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import ALONE, EVERY_MODE, Setup, matches
from processes import on_processes
from strategies import setups
from threads import on_threads

import pentad.parallel_layers as pl


def check(setup, names, seed):
    grid = setup.grid()
    for name in names:
        with grid:
            layer, dense, inputs = draw(name, seed)
        matches(layer, dense, *inputs)


@pytest.mark.parametrize("name", CASES)
@settings(max_examples=settings().max_examples // 2)
@given(setup=setups, seed=st.integers(0, 2**32))
def test_values_and_gradients_equal_dense_torch(name, setup, seed):
    on_threads(setup.world_size, check, setup, [name], seed)


@pytest.mark.parametrize("transport", ["torch", "shm"])
@pytest.mark.parametrize("setup", EVERY_MODE[1:], ids=str)
def test_every_layer_on_real_processes(setup, transport):
    setup = setup._replace(transport=transport)
    on_processes(setup.world_size, check, setup, list(CASES), len(transport))


@pytest.mark.target("cuda", devices=2)
@pytest.mark.parametrize("mode", ["1d", "2d", "2.5d", "3d"])
def test_every_layer_on_nccl(mode):
    shapes = {"1d": [(2,)], "2d": [(1, 2), (2, 1), (2, 2)]}.get(
        mode, [(2, 1, 1), (1, 2, 1), (2, 2, 2)]
    )
    for setup in (Setup(mode, shape, device="cuda") for shape in shapes):
        for seed in range(5 * (setup.world_size <= torch.cuda.device_count())):
            on_processes(setup.world_size, check, setup, list(CASES), seed)


@pytest.mark.target("cuda")
def test_every_layer_on_one_gpu():
    for size in (1, 2):  # two ranks on one GPU pass their messages through gloo
        on_processes(size, check, Setup("1d", (size,), device="cuda"), list(CASES), 0)


def initial_weights(setup):
    with setup.grid(seed=3):
        layers = [draw(name, 1)[0] for name in CASES]
    return [pl.gather(p).detach() for layer in layers for p in layer.parameters()]


@pytest.mark.parametrize("setup", EVERY_MODE[1:], ids=str)
def test_one_seed_gives_the_same_initial_weights_in_every_mode(setup):
    weights = on_threads(setup.world_size, initial_weights, setup)[-1]
    torch.testing.assert_close(weights, initial_weights(ALONE), rtol=0, atol=1e-15)


@pytest.mark.parametrize("name", CASES)
def test_a_layer_without_a_grid_is_an_ordinary_layer(name):
    for seed in range(10):
        layer, dense, inputs = draw(name, seed)
        assert type(layer(*inputs)) is torch.Tensor
        matches(layer, dense, *inputs)


def test_a_model_without_a_grid_exports_with_a_dynamic_batch():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.patches, self.words = pl.PatchEmbedding(4, 2, 3, 8), pl.Embedding(7, 8)
            attention = pl.Attention(8, 4, 2, causal=True, rotary_base=100)
            self.rest = torch.nn.Sequential(
                *(pl.LayerNorm(8), attention, pl.RMSNorm(8), pl.MLP(8, 5, gated=True)),
                *(pl.Dropout(), pl.Linear(8, 6), pl.Classifier(6, 3)),
            )

        def forward(self, images, ids):
            return self.rest(torch.cat([self.patches(images), self.words(ids)], 1))

    def inputs(batch):
        return torch.randn(batch, 3, 4, 4), torch.randint(7, (batch, 2))

    model, batch = Model().eval(), {0: torch.export.Dim("batch", max=64)}
    exported = torch.export.export(model, inputs(3), dynamic_shapes=(batch, batch))
    others = inputs(9)
    torch.testing.assert_close(exported.module()(*others), model(*others))
