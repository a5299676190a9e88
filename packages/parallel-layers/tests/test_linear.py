"""Linear and Classifier equal their dense twins."""

import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.oracle import (
    ALONE,
    EVERY_MODE,
    F64,
    SMALL_CUBES,
    SMALL_GRIDS,
    Setup,
    close,
    deep,
    matches,
    randn,
)
from support.processes import on_processes
from support.strategies import leading, setups, sizes
from support.threads import on_threads
from torch import nn
from torch.distributed.tensor import DTensor, Partial

import pentad.parallel_layers as pl

KINDS = [None, "column", "row", "sharded classes", "whole classes"]


def build(kind, inputs, outputs, bias):
    if kind in (None, "column", "row"):
        return pl.Linear(inputs, outputs, bias, split=kind, **F64)
    limit = outputs - (kind == "sharded classes")
    return pl.Classifier(inputs, outputs, bias=bias, vocab_parallel_limit=limit, **F64)


def check_chain(setup, batch, width, layers):
    widths = [width, *(outputs for _, outputs, _ in layers)]
    with setup.grid():
        model = nn.Sequential()
        for inputs, (kind, outputs, bias) in zip(widths, layers, strict=False):
            model.append(nn.Sequential(build(kind, inputs, outputs, bias), nn.Tanh()))

    def dense(weights, x):
        for i in range(len(layers)):
            x = F.linear(x, weights[f"{i}.0.weight"], weights.get(f"{i}.0.bias")).tanh()
        return x

    matches(model, dense, randn(*batch, width))


@settings(max_examples=settings().max_examples // 2)
@given(
    setups,
    leading,
    sizes,
    st.lists(st.tuples(st.sampled_from(KINDS), sizes, st.booleans()), min_size=1, max_size=4),
)
@example(Setup("1d", (2,)), (3,), 4, [(None, 5, True), (None, 4, True)])
@example(Setup("3d", (2, 3, 2)), (5,), 7, [("row", 5, True)])
@example(Setup("3d", (2, 2, 2)), (0,), 4, [(None, 5, True), (None, 4, True)])
@example(Setup("2d", (2, 2)), (2, 0), 4, [(None, 5, True), ("whole classes", 4, True)])
def test_any_chain_of_layers_equals_the_dense_chain(setup, batch, width, layers):
    on_threads(setup.world_size, check_chain, setup, batch, width, layers)


@pytest.mark.parametrize("transport", ["torch", "shm"])
@pytest.mark.parametrize("setup", [*EVERY_MODE[1:4], *map(deep, EVERY_MODE[4:])], ids=str)
def test_uneven_chains_on_real_processes(setup, transport):
    layers = [(kind, 5 + index, True) for index, kind in enumerate([None, *KINDS])]
    setup = setup._replace(transport=transport)
    for batch in [(7,), (1, 3)]:
        on_processes(setup.world_size, check_chain, setup, batch, 3, layers)


def check_branches(setup):
    with setup.grid():
        model = nn.ModuleDict({name: pl.Linear(5, 7, **F64) for name in "qkv"})
        model["o"] = pl.Linear(7, 3, **F64)

    def network(layer, x):
        mixed = layer("q", x).softmax(-1) * layer("k", x) + layer("v", x)
        return layer("o", mixed.mean(1)) + layer("o", mixed.sum(-2))

    def dense(weights, x):
        return network(lambda n, x: F.linear(x, weights[f"{n}.weight"], weights[f"{n}.bias"]), x)

    matches(model, dense, randn(3, 5, 5), call=lambda x: network(lambda n, x: model[n](x), x))


@pytest.mark.parametrize(
    "setup", [*EVERY_MODE[:4], SMALL_CUBES[1], *map(deep, EVERY_MODE[4:])], ids=str
)
def test_torch_operators_between_branches_keep_their_meaning(setup):
    on_threads(setup.world_size, check_branches, setup)


def check_options(setup, split, gather_output):
    options = {"split": split, "gather_output": gather_output, "skip_bias_add": True}
    layer = pl.Linear(5, 3, grid=setup.grid(), **options, **F64)

    def call(x):
        y, bias = layer(x)
        assert isinstance(y, DTensor) == (setup.mode is not None and not gather_output)
        close(y, x.detach() @ pl.gather(layer.weight).detach().T)
        return y + bias

    matches(layer, lambda w, x: F.linear(x, w["weight"], w["bias"]), randn(3, 5), call=call)


@pytest.mark.parametrize("setup", [ALONE, *SMALL_GRIDS], ids=str)
def test_skip_bias_add_returns_a_bias_that_completes_the_result(setup):
    for split in ("column", "row"):
        for gather_output in (False, True):
            on_threads(setup.world_size, check_options, setup, split, gather_output)


def check_other_layouts():
    first, second = Setup("2d", (2, 2)).grid(), Setup("1d", (4,)).grid()
    model = nn.Sequential(pl.Linear(3, 5, grid=first, **F64), pl.Linear(5, 3, grid=second, **F64))

    def dense(w, x):
        return F.linear(F.linear(x, w["0.weight"], w["0.bias"]), w["1.weight"], w["1.bias"])

    matches(model, dense, randn(3, 3))
    quarter = DTensor.from_local(randn(3, 5) / 4, second.mesh, [Partial()])
    close(model[1](quarter), pl.gather(model[1](randn(3, 5))))


def test_a_layer_takes_partial_sums_and_the_outputs_of_another_grid():
    on_threads(4, check_other_layouts)


def shard_sizes(setup):
    with setup.grid():
        layers = [pl.Linear(24, 48), pl.Linear(48, 24), pl.Classifier(24, 48)]
    return [layer.weight.to_local().numel() for layer in layers]


@pytest.mark.parametrize("setup", EVERY_MODE[1:], ids=str)
def test_each_rank_holds_its_share_of_a_weight(setup):
    copies = setup.shape[0] if setup.mode == "2.5d" else 1
    share = 24 * 48 * copies // setup.world_size
    assert on_threads(setup.world_size, shard_sizes, setup) == [[share] * 3] * setup.world_size


def pair_traffic(shape, tokens, width, hidden):
    grid = Setup("3d", shape).grid()
    with grid:
        up, down = pl.Linear(width, hidden, bias=False), pl.Linear(hidden, width, bias=False)
    y = down(up(grid.distribute(torch.ones(tokens, width)).requires_grad_()))
    y.backward(y.detach())
    return grid.bytes_sent


@pytest.mark.parametrize("shape", [(2, 2, 2), (1, 4, 2), (2, 3, 2)])
def test_a_column_row_pair_sends_what_the_formula_says(shape):
    token_ranks, hidden_ranks, width_ranks = shape
    ranks, tokens, width, hidden = math.prod(shape), 24, 12, 48

    def elements(inputs, input_ranks, outputs, output_ranks):
        activations = 3 * (output_ranks - 1) * inputs + 2 * (input_ranks - 1) * outputs
        return (tokens * activations + 3 * (token_ranks - 1) * inputs * outputs) // ranks

    up = elements(width, width_ranks, hidden, hidden_ranks)
    down = elements(hidden, hidden_ranks, width, width_ranks)
    assert set(on_threads(ranks, pair_traffic, shape, tokens, width, hidden)) == {4 * (up + down)}
