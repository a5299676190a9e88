"""Tables sharded over real processes, beside DDP, against one process on all of their batches."""

import concurrent.futures
import contextlib
import multiprocessing

import pytest
import torch
import torch.distributed as dist
from _common import INT64_MAX, INT64_MIN, contents
from _torch_twins import batches, loss_of, optimizer_for, ours, plain_loop, weights_of
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import clip_grad_norm_, clip_grad_value_
from torch.testing import assert_close

import pentad.sparse_embedding.torch as se
from pentad.sparse_embedding.torch import _store

pytestmark = pytest.mark.xdist_group("ranks")
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["pentad.sparse_embedding.torch"])
EARLY = {}


def start(rank, size, path):
    # As trainers do, this builds a model, and fills it, before there is a process group.
    EARLY["model"] = ours(seed=rank)
    EARLY["model"].items.table.assign([3], torch.full((1, 4), rank + 0.5))
    dist.init_process_group("gloo", f"file://{path}", rank=rank, world_size=size)


@contextlib.contextmanager
def ranks(size, folder):
    """Gives a function that runs its argument on every rank."""
    pools = [concurrent.futures.ProcessPoolExecutor(1, PROCESSES) for _ in range(size)]

    def run(function, *arguments):
        calls = [pool.submit(function, rank, size, *arguments) for rank, pool in enumerate(pools)]
        return [call.result(120) for call in calls]

    try:
        run(start, folder / "rendezvous")
        yield run
    finally:
        for pool in pools:
            for process in pool._processes.values():
                process.kill()
            pool.shutdown()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with ranks(3, tmp_path_factory.mktemp("ranks")) as run:
        yield run


def share(rank, size, count=4):
    return [(ids[rank::size], labels[rank::size]) for ids, labels in batches(count)]


def wrap(model, size, **options):
    return DistributedDataParallel(model, **options) if size > 1 else model


def train(rank, size, options, ddp_options):
    model = ours(seed=rank, **options)
    wrapped, scaler = wrap(model, size, **ddp_options), torch.amp.GradScaler("cpu")
    optimizer = optimizer_for(wrapped)
    for number, batch in enumerate(share(rank, size, 8)):
        waits = size > 1 and number % 2 == 0
        with wrapped.no_sync() if waits else contextlib.nullcontext():
            scaler.scale(loss_of(wrapped, batch)).backward()
        if number % 2:
            scaler.unscale_(optimizer)
            clip_grad_value_(model.parameters(), 0.2)
            clip_grad_norm_(model.parameters(), 0.2, 2 if number < 6 else 3)
            scaler.step(optimizer), scaler.update(), optimizer.zero_grad()
    return weights_of(model).tolist(), model.items.table.size(), model.items.table.stats()["rows"]


@pytest.mark.parametrize(
    ("options", "ddp_options"),
    [
        ({}, {}),
        (
            {"access_threshold": 3, "optimizer": se.Adam(0.1, epsilon=1e-3)},
            {"gradient_as_bucket_view": True},
        ),
        (
            {"is_dp": True, "access_threshold": 3, "padding_idx": 0},
            {"find_unused_parameters": True},
        ),
        ({"host_vocabulary_size": 3, "ssd_vocabulary_size": 99, "optimizer": se.Ftrl(0.3)}, {}),
    ],
)
def test_ranks_beside_ddp_equal_one_process_and_each_other(run, options, ddp_options, tmp_path):
    options = options | ({"ssd_data_path": tmp_path} if "ssd_vocabulary_size" in options else {})
    weights, sizes, own = zip(*run(train, options, ddp_options), strict=True)
    expected, size, _ = train(0, 1, options, {})
    assert weights[0] == weights[1] == weights[2]
    assert_close(torch.tensor(weights[0]), torch.tensor(expected))
    assert sizes == (size,) * 3 and sum(own) == size * (3 if "is_dp" in options else 1)


def train_early_model(rank, size):
    model = EARLY["model"]
    plain_loop(wrapped := wrap(model, size), optimizer_for(wrapped), share(rank, size))
    return weights_of(model).tolist()


def test_a_model_built_before_the_process_group_starts_from_rank_0s_rows(run):
    (model := ours()).items.table.assign([3], torch.full((1, 4), 0.5))
    plain_loop(model, optimizer_for(model))
    assert_close(torch.tensor(run(train_early_model)[1]), weights_of(model))


def lopsided(rank, size, folder):
    options = {"all2all_gradients_op": "sum_gradients", "eviction_threshold": 10, "name": "t"}
    layer = se.Embedding(1, optimizer=se.SGD(1.0), initializer=torch.nn.init.zeros_, **options)
    ids = [[0, -1, INT64_MIN, INT64_MAX, 5], [], [0, 6, 7]][rank]
    layer(torch.tensor(ids, dtype=torch.int64), timestamp=[100, 0, 105][rank]).sum().backward()
    layer.table.remove([7] if rank == 1 else [])
    se.Optimizer(layer).step()
    se.save(layer, folder)
    layer(torch.tensor([0, -1, INT64_MIN, INT64_MAX][rank::size]), timestamp=110)
    evicted = layer.table.evict()
    se.save(layer, folder, incremental=True)
    (other := se.Embedding(1, optimizer=se.SGD(1.0)))(torch.tensor([9]))
    other.load_state_dict(state := layer.state_dict())
    return evicted, contents(other.table), {key: value.numpy() for key, value in state.items()}


def loaded(rank, size, folder):
    group = dist.new_group([0, 2])
    layer = se.Embedding(1, name="t", optimizer=se.SGD(1.0), process_group=rank != 1 and group)
    se.load(layer, folder)
    return contents(layer.table)


def test_checkpoints_and_state_dicts_move_between_any_numbers_of_ranks(run, tmp_path):
    expected = {INT64_MIN: [-1], -1: [-1], 0: [-2], 6: [-1], INT64_MAX: [-1]}
    results = run(lopsided, tmp_path)
    assert [result[:2] for result in results] == [(1, expected)] * 3
    layer = se.Embedding(1, optimizer=se.SGD(1.0))
    layer.load_state_dict({key: torch.from_numpy(value) for key, value in results[2][2].items()})
    assert [contents(layer.table), *run(loaded, tmp_path)] == [expected] * 4


def misuse(rank, size):
    layer = se.Embedding(1, host_vocabulary_size=6)
    layer(torch.tensor([1]))
    with pytest.raises(se.FullError, match="full"):
        layer(torch.arange(2, 9) if rank == 0 else torch.tensor([1]))
    with pytest.raises(RuntimeError, match="another rank something else"):
        layer.state_dict() if rank == 0 else layer(torch.tensor([2]))
    pair = ours()
    pair(torch.ones(1, 1, dtype=torch.int64))
    with pytest.raises(RuntimeError, match="another rank something else"):
        (pair.items if rank else pair.tags)(torch.ones(1, 1, dtype=torch.int64))
    local = DistributedDataParallel(ours(process_group=False))
    with pytest.raises(RuntimeError, match="DDP whose ranks"):
        plain_loop(local, optimizer_for(local), share(0, 1, 1))
    return list(contents(layer.table))


def test_a_full_shard_or_calls_out_of_step_raise_on_all_ranks_and_change_nothing(run):
    assert run(misuse) == [[1]] * 3


def state_on_rank_0(rank, size):
    _store._STATE_PATIENCE_SECONDS = 0.2
    (layer := se.Embedding(1))(torch.tensor([1]))
    try:
        return rank == 0 and layer.state_dict()
    except RuntimeError as error:
        return str(error)


def test_state_dict_on_one_rank_alone_says_what_to_do(tmp_path):
    with ranks(2, tmp_path) as run:
        assert "call state_dict() on all" in run(state_on_rank_0)[0]
