"""What a release pickled opens, and computes what it would have computed next in that release."""

import pickle
from pathlib import Path

import pytest
import torch

import pentad.parallel_layers as pl

# Made by samples/make_pickles.py.
SAVED = torch.load(Path(__file__).parent / "samples/pickles_0.1.0.pt", weights_only=False)


@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize("name", SAVED["modules"])
def test_a_module_gives_its_next_output(name, saved_again):
    data, inputs, expected = SAVED["modules"][name]
    module = pickle.loads(data)
    if saved_again:
        module = pickle.loads(pickle.dumps(module))
    module.load_state_dict(module.state_dict())
    torch.testing.assert_close(module(*inputs), expected)


def test_a_model_keeps_its_ties_and_can_be_initialized_again():
    table, head = pickle.loads(SAVED["modules"]["tied"][0])
    assert head.weight is table.weight
    initial = table.weight.detach().clone()
    table.weight.detach().fill_(7)
    table.reset_parameters()
    torch.testing.assert_close(table.weight, initial)


def test_a_meta_layer_materializes():
    data, weight = SAVED["meta"]
    torch.testing.assert_close(pl.materialize(pickle.loads(data)).weight, weight)


def test_a_grid_goes_on_to_build_the_same_layers():
    data, weight, mask = SAVED["grid"]
    grid = pickle.loads(data)
    assert grid.state_dict() == {"version": 1, "seed": 7, "counts": [1]}
    layer = pl.Linear(2, 2, grid=grid)
    assert layer.split == "row"
    torch.testing.assert_close(layer.weight, weight)
    assert torch.equal(pl.Dropout(grid=grid)(torch.ones(16)), mask)


@pytest.mark.parametrize("name", SAVED["initializers"])
def test_an_initializer_draws_the_same_values(name):
    data, expected = SAVED["initializers"][name]
    torch.manual_seed(0)
    torch.testing.assert_close(pickle.loads(data)(torch.empty(3), 2, 3), expected)


def test_classes_and_functions_open_as_themselves():
    opened = {name: pickle.loads(data) for name, data in SAVED["names"].items()}
    assert len(opened) == 18
    assert opened == {name: getattr(pl, name) for name in opened}


def test_an_estimate_keeps_its_figures():
    assert pickle.loads(SAVED["estimate"]) == pl.Estimate("2d", (2, 3), False, True, 10, 20, 0.5)
