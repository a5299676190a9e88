"""Whatever goes wrong on one worker ends in an error on all, and spares the last checkpoint."""

import os
import re
import signal

import numpy as np
import pytest
import tensorflow as tf
from _cluster import IN_ONE_TEST_PROCESS, Cluster
from _common import contents
from _tables import make_table, resident_bytes, step, train

import pentad.sparse_embedding as se

pytestmark = IN_ONE_TEST_PROCESS

TIMEOUT = 5
# What a worker keeps between the functions that it is sent.
kept = {}


@pytest.fixture(scope="module")
def cluster():
    with Cluster(2) as started:
        yield started


def error_of(function, *arguments, **options):
    with pytest.raises((tf.errors.OpError, OSError)) as caught:
        function(*arguments, **options)
    return caught.type.__name__, str(caught.value)


def overflow(strategy, rank, traced, table_options, lookup_options):
    table = make_table(strategy=strategy, **table_options)
    train(table, [1, 2])
    before, optimizer = contents(table), se.Optimizer()

    def train_step(ids):
        step(table, lambda: se.sparse_lookup(table, ids, **lookup_options), optimizer)

    train_step = tf.function(train_step) if traced else train_step
    error = error_of(train_step, np.arange(100, 131 if rank == 1 else 101))
    assert contents(table) == before
    train_step(np.array([1]))
    assert contents(table)[1] != before[1]
    return error


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize(
    ("table", "lookup", "kind", "words"),
    [
        ({}, {"send_count": 4}, "InvalidArgumentError", "send_count=4 is too small"),
        ({"host_vocabulary_size": 32}, {}, "ResourceExhaustedError", "the table is full"),
    ],
    ids=["send_count", "one-shard-full"],
)
def test_an_overflow_fails_that_step_alone_on_all(cluster, traced, table, lookup, kind, words):
    """With 33 ids for two shards of 16 rows, one is full and the other has just enough room."""
    for name, message in cluster.run(overflow, traced, table, lookup):
        assert name == kind
        assert words in message


def different_calls(strategy, rank):
    tables = [make_table(name=name, strategy=strategy) for name in "ab"]
    return error_of(se.sparse_lookup, tables[rank], [1])


def test_workers_in_different_calls_are_told_so(cluster):
    assert all("different calls" in message for _, message in cluster.run(different_calls))


def failed_save(strategy, rank, folder):
    table = make_table(strategy=strategy)
    train(table, range(10))
    se.save(table, folder)
    saved = contents(table)
    train(table, range(20))
    error = error_of(se.save, table, folder / "missing" if rank == 1 else folder)
    se.load(table, folder)
    assert contents(table) == saved
    return error


def test_a_checkpoint_counts_only_once_every_worker_has_written(cluster, tmp_path):
    assert all("missing" in message for _, message in cluster.run(failed_save, tmp_path))


def footprint(strategy, rank, steps):
    table, random = make_table(16, strategy=strategy), np.random.default_rng(rank)
    optimizer = se.Optimizer()

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int64)])
    def train_step(ids):
        step(table, lambda: se.sparse_lookup(table, ids), optimizer)

    readings = []
    for _ in range(2):
        for length in random.integers(0, 3000, steps):
            train_step(random.integers(0, 5000, length))
        readings.append((resident_bytes(), len(os.listdir("/proc/self/task"))))
    return np.diff(readings, axis=0)[0]


@pytest.mark.parametrize("steps", [100, pytest.param(2000, marks=pytest.mark.deep)])
def test_batches_of_changing_size_leak_no_memory_or_thread(cluster, steps):
    for memory, threads in cluster.run(footprint, steps):
        assert memory < 32 * 2**20
        assert threads < 50


def wake(strategy, rank):
    """Does what is slow the first time, so that it cannot count against the timeout."""
    train(make_table(), [1])


def start(strategy, rank, folder):
    table = kept["table"] = make_table(strategy=strategy)
    train(table, range(10))
    se.save(table, folder)
    return contents(table)


def carry_on(strategy, rank, folder):
    table = kept["table"]
    lookup = tf.function(lambda: se.sparse_lookup(table, np.arange(10)))
    return error_of(lookup), error_of(se.save, table, folder)


@pytest.mark.parametrize(
    ("fate", "victim"),
    [
        (signal.SIGKILL, 2),
        pytest.param(signal.SIGKILL, 0, marks=pytest.mark.deep),
        (signal.SIGSTOP, 1),
    ],
    ids=["killed", "leader-killed", "stalled"],
)
def test_a_lost_worker_is_an_error_on_every_survivor(fate, victim, tmp_path):
    with Cluster(3, TIMEOUT) as cluster:
        cluster.run(wake)
        saved, *_ = cluster.run(start, tmp_path)
        os.kill(cluster.processes[victim].pid, fate)
        survivors = [rank for rank in range(3) if rank != victim]
        for errors in cluster.run(carry_on, tmp_path, ranks=survivors):
            for _, message in errors:
                # TensorFlow may notice a dead worker before the timeout does.
                assert re.search(f"waited {TIMEOUT} s|died|crashed|failed to connect", message)
    table = make_table()
    se.load(table, tmp_path)
    assert contents(table) == saved
