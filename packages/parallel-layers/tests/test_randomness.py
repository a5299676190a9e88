"""One seed gives one model: initial weights and dropout masks."""

import math

import pytest
import torch
from hypothesis import given, settings
from support.oracle import ALONE, EVERY_MODE, F64, Setup, randn
from support.processes import on_processes
from support.strategies import leading, setups, sizes
from support.threads import on_threads
from torch import nn
from torch.utils.checkpoint import checkpoint

import pentad.parallel_layers as pl
from pentad.parallel_layers import init

FAN_IN, FAN_OUT = 400, 250
CUT_AT_TWO = 0.8796  # the deviation of a standard normal that is restricted to [-2, 2]


@pytest.mark.parametrize(
    ("initializer", "mean", "std", "reach"),
    [
        (init.zeros_(), 0, 0, 0),
        (init.ones_(), 1, 0, 0),
        (init.uniform_(-1, 3), 1, 4 / math.sqrt(12), 2),
        (init.normal_(2, 3), 2, 3, None),
        (init.trunc_normal_(1, 0.5, 0, 2), 1, 0.5 * CUT_AT_TWO, 1),
        (init.kaiming_uniform_(a=math.sqrt(5)), 0, 1 / math.sqrt(3 * FAN_IN), FAN_IN**-0.5),
        (init.kaiming_normal_(mode="fan_out"), 0, math.sqrt(2 / FAN_OUT), None),
        (init.xavier_uniform_(), 0, math.sqrt(2 / 650), math.sqrt(6 / 650)),
        (init.xavier_normal_(gain=2), 0, 2 * math.sqrt(2 / 650), None),
        (init.lecun_uniform_(), 0, FAN_IN**-0.5, math.sqrt(3 / FAN_IN)),
        (init.lecun_normal_(), 0, FAN_IN**-0.5, 2 * FAN_IN**-0.5 / CUT_AT_TWO),
    ],
    ids=repr,
)
def test_an_initializer_draws_from_its_distribution(initializer, mean, std, reach):
    layer = pl.Linear(FAN_IN, FAN_OUT, weight_initializer=initializer, grid=pl.Grid(seed=0))
    torch.manual_seed(0)
    direct = initializer(torch.empty(FAN_OUT, FAN_IN), fan_in=FAN_IN, fan_out=FAN_OUT)
    for values in (layer.weight.detach(), direct):
        assert values.mean().item() == pytest.approx(mean, abs=0.02 * std)
        assert values.std().item() == pytest.approx(std, rel=0.01)
        if reach is not None:
            assert (values - mean).abs().max().item() == pytest.approx(reach, rel=2e-3)


def test_the_default_bias_lies_within_the_bound_of_torch():
    bias = pl.Linear(16, 5000, grid=pl.Grid(seed=0)).bias
    assert 0.249 < bias.abs().max() <= 0.25


def orthogonal(tensor, fan_in=None, fan_out=None):
    assert (tensor.shape, fan_in, fan_out) == ((5, 7), 7, 5)
    nn.init.orthogonal_(tensor)


def custom_weight(setup):
    layer = pl.Linear(7, 5, weight_initializer=orthogonal, grid=setup.grid(), **F64)
    return pl.gather(layer.weight).detach()


def test_a_users_initializer_sees_the_whole_tensor_and_the_grids_seed():
    weight = on_processes(4, custom_weight, Setup("2d", (2, 2)))[3]
    torch.testing.assert_close(weight @ weight.T, torch.eye(5, **F64))
    assert torch.equal(weight, custom_weight(ALONE))


def masks(setup, shape):
    with setup.grid():
        first, second = pl.Dropout(0.3), pl.Dropout(0.3)
        attention = pl.Attention(shape[-1], 6, 3, head_dim=2, dropout=0.3, **F64)
    ones = torch.ones(shape, **F64)
    outputs = [first(ones), second(ones), first(ones), attention(randn(3, *shape))]
    return [pl.gather(output).detach() for output in outputs]


@settings(max_examples=settings().max_examples // 5)
@given(setups, leading, sizes)
def test_masks_are_the_same_in_every_mode(setup, batch, width):
    actual = on_threads(setup.world_size, masks, setup, (*batch, width))[-1]
    torch.testing.assert_close(actual, masks(ALONE, (*batch, width)), rtol=0, atol=1e-10)


def test_masks_of_other_layers_calls_rows_and_columns_are_independent():
    first, second, again = (mask.sign() for mask in masks(ALONE, (300, 400))[:3])
    assert first.mean().item() == pytest.approx(0.7, abs=0.005)
    halves = [first.chunk(2, 0), first.chunk(2, 1), (first[:, 1:], first[:, :-1])]
    for a, b in [(first, second), (first, again), (first[1:], first[:-1]), *halves]:
        assert abs(torch.corrcoef(torch.stack([a.flatten(), b.flatten()]))[0, 1]) < 0.015


def test_dropout_scales_what_it_keeps_and_rests_outside_training():
    x = randn(50).requires_grad_()
    y = pl.Dropout(0.2)(x)
    y.sum().backward()
    torch.testing.assert_close(x.grad, (y != 0) * torch.tensor(1.25, **F64))
    assert torch.equal(pl.Dropout(0.2).eval()(x), x)
    assert not pl.Dropout(1)(x).any()


def test_attention_dropout_is_unbiased():
    layer = pl.Attention(4, 2, causal=True, dropout=0.25, grid=pl.Grid(seed=0), **F64)
    x = randn(1, 3, 4)
    samples = layer(x.expand(20000, -1, -1))
    assert samples.std(0).min() > 0.01
    torch.testing.assert_close(samples.mean(0), layer.eval()(x)[0], rtol=0, atol=0.01)


def recomputed_gradient(setup, options):
    grid = setup.grid()
    with grid:
        block = nn.Sequential(pl.Linear(5, 5, **F64), pl.Dropout(), pl.Linear(5, 5, **F64))
    x = randn(4, 5).requires_grad_()
    for _ in range(2):
        y = x
        for _ in range(3):
            y = block(y) if options is None else checkpoint(block, y, **options)
        pl.gather(y).square().sum().backward()
    return x.grad, grid.state_dict()


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("setup", [ALONE, EVERY_MODE[3]], ids=str)
def test_recomputation_reuses_the_mask_of_each_call(setup, reentrant):
    options = {"use_reentrant": reentrant}
    actual = on_processes(4, recomputed_gradient, setup, options)[0]
    torch.testing.assert_close(actual, recomputed_gradient(ALONE, None))


def test_recomputation_needs_no_saved_generator_for_one_call_a_step():
    gradients = []
    for options in ({"use_reentrant": False, "preserve_rng_state": False}, None):
        layer, x = pl.Dropout(grid=pl.Grid(seed=0)), randn(40).requires_grad_()
        for _ in range(3):
            (checkpoint(layer, x, **options) if options else layer(x)).sum().backward()
        gradients.append(x.grad)
    assert torch.equal(*gradients)


def unseeded():
    torch.manual_seed(torch.distributed.get_rank())
    return pl.Grid("1d").seed


def test_without_a_seed_rank_zeros_generator_supplies_one():
    torch.manual_seed(0)
    assert on_processes(2, unseeded) == [pl.Grid().seed] * 2
