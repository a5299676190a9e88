"""Optimizers, clipping, autocast, checkpoints and data parallelism work as on one process."""

import json
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import torch.nn.functional as F
from support.models import transformer
from support.oracle import ALONE, EVERY_MODE, F64, SMALL_CUBES, Setup, close, deep, randint, randn
from support.processes import on_processes
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import pentad.parallel_layers as pl

CUBE, LINE = Setup("3d", (2, 2, 2), transport="shm"), Setup("1d", (3,), transport="shm")
VOCABULARY = 13


def build(grid, dropout=0.1, **options):
    with grid:
        model = transformer(vocab_size=VOCABULARY, dropout=dropout, tied=True, **options)
        return model, pl.CrossEntropyLoss(label_smoothing=0.1)


def train(setup, steps, load=None, save=None, seed=0, foreach=False):
    """The loss and the gradient norm of each step."""
    grid = setup.grid(seed)
    model, criterion = build(grid)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2, eps=1e-4, foreach=foreach)

    def state():
        weights, moments = get_state_dict(model, optimizer)
        return {"model": weights, "optimizer": moments, "grid": grid}

    if load:
        dcp.load(saved := state(), checkpoint_id=load)
        set_state_dict(
            model, optimizer, model_state_dict=saved["model"], optim_state_dict=saved["optimizer"]
        )
    curve = []
    for step in steps:
        for ids in randint(VOCABULARY, 2, 3, 5, seed=step):  # two batches accumulate
            loss = criterion(model(ids), ids.roll(1, -1))
            loss.backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), 0.5, foreach=foreach)
        optimizer.step()
        optimizer.zero_grad()
        curve += [loss.item(), pl.gather(norm).item()]
    if save:
        dcp.save(state(), checkpoint_id=save)
    return curve


@pytest.fixture(scope="module")
def dense_curve():
    return train(ALONE, range(4))


# The tests below train in 2D and 3D.
@pytest.mark.parametrize("setup", [*EVERY_MODE[1:3], *map(deep, EVERY_MODE[3:])], ids=str)
def test_training_follows_the_curve_of_one_process(setup, dense_curve):
    for curve in on_processes(setup.world_size, train, setup, range(4)):
        assert curve == pytest.approx(dense_curve, abs=1e-10)


@pytest.mark.parametrize("setup", [EVERY_MODE[3], deep(CUBE)], ids=str)
def test_the_foreach_optimizers_that_gpus_default_to(setup, dense_curve):
    curve = on_processes(setup.world_size, train, setup, range(4), None, None, 0, True)[0]
    assert curve == pytest.approx(dense_curve, abs=1e-10)


@pytest.mark.target("cuda", devices=2)
@pytest.mark.parametrize("split", [False, True])
def test_training_on_nccl_follows_the_curve_of_one_process(split, dense_curve):
    curve = on_processes(2, train, Setup("1d", (2,), split, device="cuda"), range(4))[0]
    assert curve == pytest.approx(dense_curve, abs=1e-9)


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_a_checkpoint_continues_on_the_same_curve_in_other_modes(dense_curve, tmp_path):
    first, second, third = (tmp_path / name for name in "abc")
    curve = on_processes(8, train, CUBE, [0], None, first)[0]
    curve += on_processes(3, train, LINE, [1], first, second, 5)[0]
    curve += train(ALONE, [2], second, third, seed=6)
    curve += on_processes(8, train, CUBE, [3], third, None, 7)[0]
    assert curve == pytest.approx(dense_curve, abs=1e-10)


def save_narrow_model(setup, folder):
    with setup.grid():
        model = nn.Sequential(
            pl.Linear(3, 2, **F64), pl.Linear(2, 5, **F64), pl.Linear(5, 1, **F64)
        )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    F.mse_loss(pl.gather(model(randn(1, 3))), randn(1, 1)).backward()
    optimizer.step()
    dcp.save(model.state_dict(), checkpoint_id=folder)
    return pl.gather(model(randn(4, 3))).detach()


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
@pytest.mark.parametrize("setup", [LINE, CUBE], ids=str)
def test_a_checkpoint_with_empty_shards_loads_into_plain_torch(setup, tmp_path):
    expected = on_processes(setup.world_size, save_narrow_model, setup, tmp_path)[0]
    plain = nn.Sequential(nn.Linear(3, 2), nn.Linear(2, 5), nn.Linear(5, 1)).double()
    dcp.load(plain.state_dict(), checkpoint_id=tmp_path)
    close(plain(randn(4, 3)), expected)


def test_a_saved_grid_state_still_gives_its_masks():
    saved = json.loads((Path(__file__).parent / "samples/grid_state_v1.json").read_text())
    grid = pl.Grid(seed=99)
    layer = pl.Dropout(grid=grid)
    grid.load_state_dict(saved["state"])
    assert (layer(torch.ones(24)) > 0).int().tolist() == saved["next_mask"]
    with pytest.raises(ValueError, match="version 2"):
        grid.load_state_dict(saved["state"] | {"version": 2})


def autocast_step(setup):
    model, criterion = build(setup.grid(), dtype=torch.float32)
    ids = randint(VOCABULARY, 4, 5)
    with torch.autocast(setup.device, torch.bfloat16):
        logits = model(ids)
        loss = criterion(logits, ids)
    loss.backward()
    assert (logits.dtype, loss.dtype) == (torch.bfloat16, torch.float32)
    return loss.item(), torch.cat([pl.gather(p.grad).flatten().cpu() for p in model.parameters()])


@pytest.mark.parametrize(
    "setup", [*EVERY_MODE[1:4], SMALL_CUBES[1], *map(deep, EVERY_MODE[4:])], ids=str
)
def test_bfloat16_autocast_stays_within_its_rounding(setup, device):
    expected_loss, expected = autocast_step(ALONE)
    loss, gradient = on_processes(setup.world_size, autocast_step, setup._replace(device=device))[0]
    assert loss == pytest.approx(expected_loss, rel=2e-2)
    assert gradient.dtype == torch.float32
    assert (gradient - expected).norm() < 3e-2 * expected.norm()


def replicated(mode, ranks, fsdp, parallelized=False):
    """Two steps, with each of two replicas on half the batch."""
    ids, mesh = randint(VOCABULARY, 4, 5), None
    if mode:
        mesh = init_device_mesh("cpu", (2, ranks), mesh_dim_names=("data", "tensor"))
        ids = ids.chunk(2)[mesh["data"].get_local_rank()]
    torch.manual_seed(dist.get_rank() if mode and not parallelized else 0)
    grid = pl.Grid(mode, mesh=mesh and mesh["tensor"])
    model, criterion = build(grid, dropout=0)
    if parallelized:
        layers = nn.Embedding(VOCABULARY, 6), nn.LayerNorm(6), nn.Linear(6, 7), nn.Linear(7, 13)
        model = pl.parallelize(nn.Sequential(*layers).double(), grid)
    if mode and fsdp:
        fully_shard(model[1], mesh=mesh["data"])
        fully_shard(model, mesh=mesh["data"])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    for _ in range(2):
        criterion(model(ids), ids).backward()
        for parameter in model.parameters() if mode and not fsdp else ():
            dist.all_reduce(parameter.grad.to_local().div_(2), group=mesh["data"].get_group())
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        optimizer.zero_grad()
    return [pl.gather(parameter).detach() for parameter in model.parameters()]


@pytest.mark.parametrize(
    ("mode", "ranks", "fsdp", "parallelized"),
    [
        ("1d", 2, True, False),
        ("1d", 2, True, True),
        ("2d", 2, True, False),
        deep("2d", 4, True, False),
        ("3d", 2, False, False),
        deep("3d", 4, False, False),
    ],
)
def test_replicas_on_another_mesh_axis_equal_one_process(mode, ranks, fsdp, parallelized):
    weights = on_processes(2 * ranks, replicated, mode, ranks, fsdp, parallelized)[-1]
    torch.testing.assert_close(
        weights, replicated(None, 1, False, parallelized), rtol=0, atol=1e-10
    )
