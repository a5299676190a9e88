"""What the catalogue does not cover of CrossEntropyLoss and Accuracy."""

import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from support.oracle import Setup, close, randint, randn
from support.strategies import leading, setups, sizes
from support.threads import on_threads
from torch.distributed.tensor import Shard, distribute_tensor

import pentad.parallel_layers as pl

FIVE = Setup("1d", (5,))


def by_class(grid, logits):
    return distribute_tensor(logits, grid.mesh, [Shard(1)], src_data_rank=None)


def accuracy(setup, logits, target):
    grid = setup.grid()
    sharded = (
        by_class(grid, logits)
        if setup.mode == "1d" and logits.ndim == 2
        else grid.distribute(logits)
    )
    return pl.Accuracy(grid=grid)(sharded, target)


@given(setups, leading, sizes, st.integers(0, 100))
def test_accuracy_follows_argmax_through_ties_nan_and_ignored_labels(setup, batch, classes, seed):
    values = torch.tensor([-math.inf, 0, 1, 1, 1, math.inf, math.nan])
    logits = values[randint(1 + seed % 7, *batch, classes, seed=seed)]
    target = torch.where(randn(*batch) > 0, logits.argmax(-1), randint(classes, *batch))
    target.view(-1)[2::5] = -100
    expected = (logits.argmax(-1) == target)[target != -100].float().mean()
    for result in on_threads(setup.world_size, accuracy, setup, logits, target):
        assert result == expected


def check_loss(logits, target, smoothing):
    grid = FIVE.grid()
    ours, theirs = by_class(grid, logits).requires_grad_(), logits.clone().requires_grad_()
    loss = pl.CrossEntropyLoss(label_smoothing=smoothing)(ours, target)  # on no grid of its own
    expected = F.cross_entropy(theirs, target, label_smoothing=smoothing)
    close(loss, expected)
    loss.backward(), expected.backward()
    close(ours.grad, theirs.grad)


@pytest.mark.parametrize(
    ("logits", "target", "smoothing"),
    [
        (randn(4, 7), [6, -100, 0, 3], 0.1),
        (randn(4, 7) * 1e4, [6, 1, 0, 3], 0.1),
        (randn(2, 7).index_fill(1, torch.tensor([0, 1, 4]), -math.inf), [6, 2], 0.0),
        (randn(2, 7), [-100, -100], 0.0),
        (randn(0, 7), [], 0.0),
    ],
    ids=["some ignored", "huge", "masked classes", "all ignored", "no tokens"],
)
def test_seven_classes_on_five_ranks_equal_torch(logits, target, smoothing):
    on_threads(5, check_loss, logits, torch.tensor(target, dtype=torch.long), smoothing)


def traffic(classes):
    grid = FIVE.grid()
    logits, target = by_class(grid, randn(10, classes)).requires_grad_(), randint(classes, 10)
    pl.CrossEntropyLoss(label_smoothing=0.1, grid=grid)(logits, target).backward()
    pl.Accuracy(grid=grid)(logits, target)
    return grid.bytes_sent


def test_what_is_sent_does_not_grow_with_the_classes():
    few, many = (on_threads(5, traffic, classes) for classes in (10, 10_000))
    assert few == many
    assert min(few) > 0


def test_transposed_logits_whose_labels_fit_either_axis_warn_and_take_the_last():
    logits, target = randn(2, 3, 3), randint(3, 2, 3)
    for score in (pl.Accuracy, pl.CrossEntropyLoss):
        with pytest.warns(UserWarning, match=r"last axis: leave out a transpose.*contiguous"):
            result = score()(logits.mT, target)
    close(result, F.cross_entropy(logits, target))


def test_probabilities_with_torchs_class_axis_are_refused():
    logits, target = randn(2, 3, 5), randn(2, 3, 5, seed=1).softmax(1)
    with pytest.raises(ValueError, match=r"sums to 1 along axis 1.*movedim"):
        pl.CrossEntropyLoss()(logits, target)
    moved = logits.movedim(1, -1), target.movedim(1, -1)
    close(pl.CrossEntropyLoss()(*moved), F.cross_entropy(logits, target))
