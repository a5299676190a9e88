"""The transports move the right bytes, and never leave a rank waiting or memory behind."""

import gc
import os
import signal
import time
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from support.catalogue import CASES, draw
from support.oracle import Setup, close, deep, matches, randn
from support.processes import on_processes

import pentad.parallel_layers as pl
from pentad.parallel_layers._grid import context_of
from pentad.parallel_layers._transport import Receive, Send, _nccl_collectives
from pentad.parallel_layers._transport._nccl import NcclTransport
from pentad.parallel_layers._transport._segment import is_running

BOTH = pytest.mark.parametrize("name", ["torch", "shm"])


def check_collectives(name, size):
    grid = Setup("1d", (size,), transport=name).grid()
    transport, rank = context_of(grid).transport, grid.rank
    assert grid.transport == name
    for count in (0, 1, 5, 65_536, 65_537, 1_300_003):  # around a slot, and past a ring
        tensor = randn(count, seed=rank)
        transport.all_reduce(tensor, (0,), "a test")()
        close(tensor, sum(randn(count, seed=peer) for peer in range(size)))
    for shape in [(3, 4), (2, 100_000), (70_000, 3)]:
        arrived = torch.zeros(*shape, 2, dtype=torch.float64)[..., 0]
        sent = randn(*shape[::-1], seed=rank).T
        receive = Receive((rank - 1) % size, arrived)
        transport.exchange([Send((rank + 1) % size, sent)], [receive], "a test")()
        close(arrived, randn(*shape[::-1], seed=receive.peer).T)
    return tensor.sum().item()


@BOTH
@pytest.mark.parametrize("size", [2, 3])
def test_messages_of_any_size_and_strides_arrive_and_sums_agree_to_the_bit(name, size):
    assert len(set(on_processes(size, check_collectives, name, size))) == 1


def check_nccl_calls(setup):
    """Returns the names of the collectives that were called."""
    called, sent = set(), []

    def spy(name, real):
        return lambda *args, **kwargs: called.add(name) or real(*args, **kwargs)

    for native in (False, True):
        grid = setup.grid()
        context = context_of(grid)
        if native:
            transport = NcclTransport(context.transport.position, torch.device("cpu"), grid.mesh)
            context.transport = context.converter.transport = transport
        with pytest.MonkeyPatch.context() as patch:
            for name in ("all_gather_single", "reduce_scatter_single"):
                patch.setattr(_nccl_collectives, name, spy(name, getattr(_nccl_collectives, name)))
            for name in CASES:
                with grid:
                    layer, dense, inputs = draw(name, 2 + native)
                matches(layer, dense, *inputs)
            layer = pl.Linear(7, 5, grid=grid)
            x = grid.distribute(torch.ones(5, 7))
            layer(x)  # whose checks broadcast and reduce too
            for name in ("broadcast", "batch_isend_irecv"):
                patch.setattr(dist, name, spy(name, getattr(dist, name)))
            before = grid.bytes_sent
            pl.gather(layer(x))
            sent.append(grid.bytes_sent - before)
    assert sent[0] == sent[1]
    return called


GATHER_AND_SCATTER = {"all_gather_single", "reduce_scatter_single"}


@pytest.mark.parametrize(
    ("setup", "expected"),
    [
        (Setup("1d", (3,), sequence_parallel=True), GATHER_AND_SCATTER),
        (Setup("2d", (2, 2)), {"all_gather_single", "broadcast"}),
        deep(Setup("1d", (3,)), {"all_gather_single"}),
        deep(Setup("2.5d", (2, 2, 2)), {"all_gather_single", "broadcast"}),
        deep(Setup("3d", (2, 2, 2)), GATHER_AND_SCATTER),
    ],
    ids=str,
)
def test_nccls_own_collectives_are_right_on_uneven_shards_when_gloo_answers_them(setup, expected):
    for called in on_processes(setup.world_size, check_nccl_calls, setup):
        assert called >= expected
        assert setup.mode == "3d" or "batch_isend_irecv" not in called


def segments():
    """Shared segments have no name in any file system, so only a process can hold one."""
    return Path("/proc/self/maps").read_text().count("memfd:pentad")


def use_and_drop_a_grid():
    gc.collect()
    before, grid = segments(), Setup("1d", (2,), transport="shm").grid()
    during = segments()
    del grid
    gc.collect()
    return during - before, segments() - before


def test_a_segment_goes_with_its_grid():
    assert on_processes(2, use_and_drop_a_grid) == [(1, 0)] * 2


def wait_in_vain():
    grid = Setup("1d", (2,), transport="shm").grid()
    context_of(grid).transport._timeout = 0.3
    if grid.rank == 0:
        with pytest.raises(TimeoutError, match=r"rank 0 waited 0\.3 s for rank 1"):
            pl.Linear(2, 2, grid=grid)(torch.ones(2))
    dist.barrier()


def test_shared_memory_never_waits_without_a_timeout():
    on_processes(2, wait_in_vain)


def leave_early(name):
    layer = pl.Linear(2, 2, grid=pl.Grid("1d", transport=name))
    if dist.get_rank() == 0:
        layer(torch.ones(2))


@BOTH
def test_a_rank_that_waits_for_one_that_has_ended_raises(name):
    message = "rank 1 .* has ended" if name == "shm" else "rank 0 of 2 raised"
    with pytest.raises(RuntimeError, match=message):
        pl.launch(leave_early, 2, name)


def fail(how, folder):
    layer = pl.Linear(2, 2, grid=pl.Grid("1d", transport="shm"))
    Path(folder, str(os.getpid())).touch()
    dist.barrier()
    if dist.get_rank() == 1:
        if how == "raise":
            raise KeyError("the cause")
        os._exit(3) if how == "exit" else os.kill(os.getpid(), signal.SIGKILL)
    layer(torch.ones(2)) if dist.get_rank() else time.sleep(600)


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("raise", r"(?s)rank 1 of 3 raised.*in fail.*KeyError: 'the cause'"),
        ("exit", "rank 1 of 3 exited with code 3"),
        ("kill", "rank 1 of 3 was killed by SIGKILL"),
    ],
)
def test_a_failed_rank_ends_the_launch_and_leaves_nothing(how, message, tmp_path):
    with pytest.raises(RuntimeError, match=message):
        pl.launch(fail, 3, how, tmp_path)
    assert [is_running(int(file.name)) for file in tmp_path.iterdir()] == [False] * 3


def return_a_shard():
    return pl.Linear(2, 2, grid=pl.Grid("1d")).weight.detach()


def test_launch_refuses_what_cannot_cross_processes():
    with pytest.raises(TypeError, match="top level"):
        pl.launch(lambda: None, 2)
    with pytest.raises(ValueError, match="world_size=0"):
        pl.launch(print, 0)
    with pytest.raises(RuntimeError, match=r"return gather\(tensor\)"):
        pl.launch(return_a_shard, 1)
