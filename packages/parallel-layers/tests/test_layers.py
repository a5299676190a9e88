"""Invariants that hold for every layer in the catalogue."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.catalogue import CASES, draw
from support.oracle import ALONE, EVERY_MODE, Setup, deep, matches
from support.processes import on_processes
from support.strategies import setups
from support.threads import on_threads

import pentad.parallel_layers as pl
from pentad.parallel_layers._grid import context_of


def check(setup, names, seed):
    grid = setup.grid()
    for name in names:
        with grid:
            layer, dense, inputs = draw(name, seed)
        matches(layer, dense, *inputs)


@pytest.mark.parametrize("name", CASES)
@settings(max_examples=settings().max_examples // 5)
@given(setup=setups, seed=st.integers(0, 2**32))
def test_values_and_gradients_equal_dense_torch(name, setup, seed):
    on_threads(setup.world_size, check, setup, [name], seed)


def on(transport, setups):
    return [setup._replace(transport=transport) for setup in setups]


@pytest.mark.parametrize(
    "setup",
    [
        *on("torch", EVERY_MODE[1::2]),
        *on("shm", EVERY_MODE[2::2]),
        *map(deep, on("torch", EVERY_MODE[2::2]) + on("shm", EVERY_MODE[1::2])),
    ],
    ids=str,
)
def test_every_layer_on_real_processes(setup):
    on_processes(setup.world_size, check, setup, list(CASES), len(setup.transport))


ON_NCCL = [
    Setup("1d", (2,)),
    Setup("1d", (2,), sequence_parallel=True),
    *(Setup("2d", shape) for shape in [(1, 2), (2, 1), (2, 2)]),
    *(Setup(mode, shape) for mode in ("2.5d", "3d") for shape in [(2, 1, 1), (1, 2, 1), (2, 2, 2)]),
]


def check_on_gpu(setup, seed):
    setup = setup._replace(device="cuda")
    check(setup, list(CASES), seed)
    return type(context_of(setup.grid()).transport).__name__


@pytest.mark.parametrize(
    "setup",
    [pytest.param(s, marks=pytest.mark.target("cuda", devices=s.world_size)) for s in ON_NCCL],
    ids=str,
)
def test_every_layer_on_nccl(setup):
    for seed in range(5):
        assert set(on_processes(setup.world_size, check_on_gpu, setup, seed)) == {"NcclTransport"}


@pytest.mark.target("cuda")
@pytest.mark.parametrize("size", [1, 2])  # two ranks on one GPU pass their messages through gloo
def test_every_layer_on_one_gpu(size):
    on_processes(size, check_on_gpu, Setup("1d", (size,)), 0)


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


def test_grouped_query_attention_with_a_mask_suits_the_memory_efficient_kernel(monkeypatch):
    fused, calls = torch.nn.functional.scaled_dot_product_attention, []

    def spy(query, key, *args, enable_gqa, **options):
        calls.append((key.shape[-3], enable_gqa))
        return fused(query, key, *args, enable_gqa=enable_gqa, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", spy)
    layer, x = pl.Attention(8, 4, 2), torch.ones(1, 3, 8)
    layer(x), layer(x, torch.ones(3, 3, dtype=torch.bool))
    assert calls == [(2, True), (4, False)]
