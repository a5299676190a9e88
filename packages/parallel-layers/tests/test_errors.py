"""Mistakes give an error that names the numbers, on every rank."""

import pytest
import torch
import torch.distributed as dist
from support.oracle import Setup
from support.processes import on_processes
from torch import nn

import pentad.parallel_layers as pl

ones, labels = torch.ones, torch.tensor
MISTAKES = {
    "mode='4d' is unknown": lambda: pl.Grid("4d"),
    "depth=2 needs mode='2.5d'": lambda: pl.Grid("2d", depth=2),
    "sequence_parallel=True needs mode='1d'": lambda: pl.Grid("3d", sequence_parallel=True),
    "transport='mpi' is unknown": lambda: pl.Grid(transport="mpi"),
    "seed=1.5 is a float": lambda: pl.Grid(seed=1.5),
    "grid is a str": lambda: pl.Linear(2, 2, grid="1d"),
    "in_features=0 is not positive": lambda: pl.Linear(0, 2),
    "split='diagonal' is unknown": lambda: pl.Linear(2, 2, split="diagonal"),
    "initializer of weight is a float": lambda: pl.Linear(2, 2, weight_initializer=0.1),
    "needs fan_out": lambda: pl.Linear(
        2, 2, bias_initializer=pl.init.kaiming_normal_(mode="fan_out")
    ),
    r"shape \[3, 5\], but in_features=4": lambda: pl.Linear(4, 2)(ones(3, 5)),
    r"shape \[3, 5\], but dim=4": lambda: pl.MLP(4, 2)(ones(3, 5)),
    r"shape \[3, 5\], but normalized_shape=\[4\]": lambda: pl.LayerNorm(4)(ones(3, 5)),
    r"\[num_classes, in_features\] is \[5, 4\]": lambda: pl.Classifier(
        4, 5, pl.Embedding(4, 5).weight
    ),
    "dtype cannot change a shared": lambda: pl.Classifier(
        2, 2, pl.Embedding(2, 2).weight, dtype=torch.half
    ),
    "holds 7, but num_embeddings is 7": lambda: pl.Embedding(7, 2)(labels([7])),
    "holds -1, but num_embeddings is 7": lambda: pl.Embedding(7, 2)(labels([-1])),
    "torch.float32; pass indices": lambda: pl.Embedding(7, 2)(ones(2)),
    "padding_idx=7, but num_embeddings=7": lambda: pl.Embedding(7, 2, 7),
    "image_size=9 is not a multiple of patch_size=2": lambda: pl.PatchEmbedding(9, 2, 1, 4),
    r"\[2, 1, 4, 6\], but": lambda: pl.PatchEmbedding(4, 2, 1, 4)(ones(2, 1, 4, 6)),
    "p=1.5 is out of range": lambda: pl.Dropout(1.5),
    "activation='softmax' is unknown": lambda: pl.MLP(2, 2, "softmax"),
    "num_heads=9 is not a multiple of num_kv_heads=4": lambda: pl.Attention(18, 9, 4),
    "dim=10 is not a multiple of num_heads=4": lambda: pl.Attention(10, 4),
    "head_dim=3 is odd": lambda: pl.Attention(6, 2, rotary_base=1e4),
    r"mask has shape \[2, 3\].*\[2, 2, 3, 3\]": lambda: pl.Attention(4, 2)(
        ones(2, 3, 4), ones(2, 3)
    ),
    "mask is torch.int64": lambda: pl.Attention(4, 2)(ones(2, 3, 4), labels([1, 1, 0])),
    "rotary_base=None": lambda: pl.Attention(4, 2)(ones(2, 3, 4), positions=labels([0, 1, 2])),
    "target holds 4, but the number of classes is 4": lambda: pl.CrossEntropyLoss()(
        ones(1, 4), labels([4])
    ),
    "classes lie on the last axis": lambda: pl.CrossEntropyLoss()(ones(1, 4, 2), labels([[0, 1]])),
    "the logits have 4 classes": lambda: pl.CrossEntropyLoss(ones(3))(ones(1, 4), labels([0])),
    "target is torch.float32": lambda: pl.Accuracy()(ones(1, 4), ones(1)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises((ValueError, TypeError), match=message):
        MISTAKES[message]()


def make_every_mistake():
    for message in MISTAKES:
        with Setup("2d", (2, 2)).grid():
            test_a_mistake_is_named(message)
    with pytest.raises(
        ValueError, match=r"depth=3 does not divide 4 ranks; use one of \[1, 2, 4\]"
    ):
        pl.Grid("2.5d", depth=3)
    square = Setup("2d", (2, 2)).grid()
    with pytest.raises(ValueError, match=r"mode='3d' cannot use a mesh of shape \[2, 2\]"):
        pl.Grid("3d", mesh=square.mesh)
    with pytest.raises(
        TypeError, match=r"input is torch\.float64, but the weight is torch\.float32"
    ):
        pl.Linear(2, 2, grid=square)(ones(2, 2).double())


def test_a_mistake_is_named_on_every_rank_of_a_grid():
    on_processes(4, make_every_mistake)


def disagree(transport):
    setup, odd = Setup("1d", (3,), transport=transport), dist.get_rank() == 2
    with pytest.raises(ValueError, match=r"rank 0 has mode='1d'.* rank 2 has mode='2d'"):
        pl.Grid("2d" if odd else "1d", transport=transport)
    with pytest.raises(ValueError, match=r"out_features=5.* rank 2 has .*out_features=6"):
        pl.Linear(4, 5 + odd, grid=setup.grid())(ones(4))
    with (
        pytest.raises(ValueError, match="rank 0 has nothing more where rank 2 has Dropout"),
        setup.grid(),
    ):
        nn.Sequential(pl.Linear(4, 4), *[pl.Dropout() for _ in range(odd)])(ones(4))
    with pytest.raises(ValueError, match=r"seed=0 where rank 2 has .*seed=1"):
        setup.grid(seed=int(odd))
    with pytest.raises(ValueError, match=r"transport='torch'.* rank 2 has .*transport='shm'"):
        setup._replace(transport="shm" if odd else "torch").grid()
    with pytest.raises(ValueError, match=r"shape \[5, 4\].* rank 2 has weight of shape \[6, 4\]"):
        pl.parallelize(nn.Linear(4, 5 + odd), setup.grid())


@pytest.mark.parametrize("transport", ["torch", "shm"])
def test_ranks_that_built_different_things_all_learn_of_it(transport):
    on_processes(3, disagree, transport)


def feed_different_batches(transport, more):
    layer = pl.Linear(4, 4, split="row", grid=pl.Grid("1d", transport=transport))
    layer(ones(2 + more * dist.get_rank(), 4))


@pytest.mark.parametrize("more", [1, 100_000])
@pytest.mark.parametrize("transport", ["torch", "shm"])
def test_ranks_with_batches_of_different_sizes_raise(transport, more):
    shape = rf"shape \[(2|{2 + more}), 4\]"
    with pytest.raises(RuntimeError, match=f"out of step.*{shape}.*{shape}"):
        pl.launch(feed_different_batches, 2, transport, more)


def default_shapes():
    return [pl.Grid(mode).shape for mode in ("1d", "2d", "2.5d", "3d")]


def test_a_grid_takes_the_whole_world_in_its_most_even_shape():
    assert on_processes(8, default_shapes)[0] == [(8,), (2, 4), (2, 2, 2), (2, 2, 2)]
    assert on_processes(3, default_shapes)[0] == [(3,), (1, 3), (1, 1, 3), (1, 3, 1)]
