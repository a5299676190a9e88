import contextlib
import functools
import gc
import os
import resource
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from _common import close, contents, firsts
from _tables import make_table, peek, resident_bytes, step, train

import pentad.sparse_embedding as se


def scratch_files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


@contextlib.contextmanager
def disk_that_is_full(size=0):
    """No file may grow past `size`, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("on_device", [False, True])
def test_a_full_table_undoes_that_call_alone(on_device, tmp_path):
    sizes = {"device_vocabulary_size": 1, "host_vocabulary_size": 1, "ssd_vocabulary_size": 1}
    table = make_table(ssd_data_path=tmp_path, device="CPU:1" if on_device else None, **sizes)
    train(table, [1, 2])
    before = contents(table), table.stats()
    with pytest.raises(tf.errors.ResourceExhaustedError, match="'t': the table is full"):
        se.sparse_lookup(table, [1, 3, 4], timestamp=5)
    with pytest.raises(tf.errors.ResourceExhaustedError, match="full"):
        table.assign([1, 3, 4], np.zeros((3, 2)))
    assert contents(table) == before[0]
    # The index may keep the room that it made.
    assert table.stats() | {"memory_bytes": 0} == before[1] | {"memory_bytes": 0}
    train(table, [3])
    close(peek(table, [9], serving_default_value=7), [[7, 7]])
    table.remove([1])
    train(table, [4])
    assert list(contents(table)) == [2, 3, 4]


@pytest.mark.parametrize("on_device", [False, True])
def test_frequent_rows_stay_in_the_top_tier(on_device, tmp_path):
    sizes = {"device_vocabulary_size": 30, "ssd_vocabulary_size": 1000}
    table = make_table(ssd_data_path=tmp_path, device="CPU:1" if on_device else None, **sizes)
    for first in range(100, 400, 10):
        se.sparse_lookup(table, range(10))
        se.sparse_lookup(table, range(first, first + 10))
    before = table.stats()
    se.sparse_lookup(table, range(10))
    assert table.stats()["misses"] == before["misses"]
    assert (before["device_rows"] + before["memory_rows"], before["disk_rows"]) == (30, 280)


def test_compaction_bounds_the_files_which_go_with_the_table(tmp_path):
    folders = [tmp_path / "a", tmp_path / "b"]
    table = make_table(
        64,
        emb_initializer="zeros",
        host_vocabulary_size=200,
        ssd_vocabulary_size=8000,
        ssd_data_path=folders,
    )
    random, expected = np.random.default_rng(0), np.zeros(8000)
    for _ in range(60):
        ids = random.integers(0, 8000, 2000)
        train(table, ids)
        np.subtract.at(expected, ids, 1)
    close(peek(table, range(8000))[:, -1], expected)
    assert all(map(scratch_files, folders))
    assert sum(path.stat().st_size for path in scratch_files(tmp_path)) < 3.5 * 8000 * 64 * 4
    del table
    gc.collect()
    assert [list(folder.iterdir()) for folder in folders] == [[], []]


@pytest.mark.parametrize("form", ["disk", "all-tiers"])
def test_a_full_disk_is_a_clear_error_and_loses_no_row(form, tmp_path):
    table = make_table(form=form, folder=tmp_path / "ssd")
    train(table, range(20))
    se.save(table, tmp_path / "saved")
    before, files = contents(table), sorted((tmp_path / "saved").iterdir())
    with tf.GradientTape() as tape:
        rows = se.sparse_lookup(table, range(20))
    gradients = tape.gradient(rows, table.trainable_variables)
    for attempt in (
        lambda: se.sparse_lookup(table, range(40)),
        lambda: se.Optimizer().apply(gradients, table.trainable_variables),
        lambda: se.save(table, tmp_path / "saved"),
    ):
        with (
            pytest.raises(tf.errors.ResourceExhaustedError, match="disk is full"),
            disk_that_is_full(),
        ):
            attempt()
        assert contents(table) == before
    assert sorted((tmp_path / "saved").iterdir()) == files
    se.Optimizer().apply(gradients, table.trainable_variables)
    close(peek(table, range(20)), np.array(list(before.values())) - 1)


def test_only_ids_slots_and_moving_rows_cross_to_the_device(device):
    """Adds up every tensor that passes between the host's operators and the device's."""
    name = "GPU:0" if device == "cuda" else "CPU:1"
    table, optimizer = make_table(256, "device", device=name, optimizer=se.Adam()), se.Optimizer()

    @tf.function(autograph=False)
    def bytes_crossing(ids):
        with tf.device(name):
            step(table, lambda: se.sparse_lookup(table, ids) ** 2, optimizer)
        crossing = {
            tensor.ref(): tensor
            for operation in ids.graph.get_operations()
            for tensor in operation.inputs
            if tensor.dtype.is_numeric and (name in tensor.device) != (name in operation.device)
        }
        return sum(tf.size(tensor) * tensor.dtype.size for tensor in crossing.values())

    ids, row_bytes = tf.range(1000, dtype=tf.int64), 4 * 256
    assert bytes_crossing(ids) > 1000 * row_bytes
    assert bytes_crossing(ids) < 100 * row_bytes


def test_lookups_are_safe_from_several_threads_and_beside_saves(make_either, tmp_path):
    table = make_either(4)
    expected = peek(table, range(60))
    lookups = [
        tf.function(lambda ids, t=t: se.sparse_lookup(table, ids, is_train=t))
        for t in (True, False)
    ]

    def work(seed):
        for ids in np.random.default_rng(seed).integers(0, 60, (40, 7)):
            np.testing.assert_array_equal(lookups[seed % 2](ids), expected[ids])

    with ThreadPoolExecutor(4) as pool:
        running = [pool.submit(work, seed) for seed in range(4)]
        for _ in range(5):
            se.save(table, tmp_path / "saved", incremental=True)
            copy = make_table(4)
            se.load(copy, tmp_path / "saved")
            keys, rows = copy.items()
            np.testing.assert_array_equal(rows, expected[keys])
        for future in running:
            future.result()
    se.save(table, tmp_path / "saved", incremental=True)
    se.load(copy, tmp_path / "saved")
    np.testing.assert_array_equal(copy.items()[1], expected)


@pytest.mark.parametrize(
    ("form", "count"),
    [
        ("disk", 150),
        pytest.param("disk", 1000, marks=pytest.mark.deep),
        pytest.param("all-tiers", 1000, marks=pytest.mark.deep),
    ],
)
def test_hundreds_of_tables_leak_no_memory_thread_or_file(form, count, tmp_path):
    optimizer = se.Optimizer()

    def churn(tables):
        for number in range(tables):
            # Names recur, since TensorFlow 2.16 caches a kernel for every variable's name.
            table = make_table(16, form, tmp_path, name=f"t{number % 50}", emb_initializer="ones")
            step(table, functools.partial(se.sparse_lookup, table, range(8)), optimizer)
            if number % 100 == 0:
                gc.collect()
        del table
        gc.collect()
        return (
            resident_bytes(),
            len(os.listdir("/proc/self/task")),
            len(os.listdir("/proc/self/fd")),
        )

    memory, threads, files = churn(101)
    after = churn(count)
    # Each table holds 256 KiB of initial rows, so a leak of all would be eight times this.
    assert after[0] - memory < count * 32 * 2**10
    assert after[1] <= threads
    assert after[2] <= files + 4
    assert len(list(tmp_path.iterdir())) <= 1


def test_a_hundred_tables_on_disk_keep_two_files_open_each(tmp_path):
    before = len(os.listdir("/proc/self/fd"))
    tables = [make_table(64, "disk", tmp_path, emb_initializer="ones") for _ in range(100)]
    for table in tables:
        se.sparse_lookup(table, tf.range(2000))
    assert len(os.listdir("/proc/self/fd")) <= before + 200


@pytest.mark.parametrize("folders", [["a"], ["a", "b", "c"]])
def test_removing_half_of_the_rows_frees_half_of_a_full_disk(folders, tmp_path):
    def used():
        return sum(path.stat().st_size for path in scratch_files(tmp_path))

    table = make_table(64, "disk", [tmp_path / f for f in folders], emb_initializer="zeros")
    table.assign(range(4800), np.arange(4800)[:, None] * np.ones(64))
    full = used()
    with disk_that_is_full(max(path.stat().st_size for path in scratch_files(tmp_path))):
        with pytest.raises(tf.errors.ResourceExhaustedError, match="disk is full"):
            train(table, range(4800))
        table.remove(range(0, 4800, 2))
        assert used() < 0.55 * full
        for _ in range(3):
            for first in range(1, 4800, 1200):
                train(table, range(first, first + 1200, 2))
        train(table, range(-600, 0))
    assert firsts(table) == {k: k - 3 for k in range(1, 4800, 2)} | dict.fromkeys(
        range(-600, 0), -1
    )


def test_a_disk_that_refuses_every_write_still_gets_the_empty_segments_back(tmp_path):
    table = make_table(64, "disk", tmp_path)
    rows = se.sparse_lookup(table, range(4800))
    [file] = scratch_files(tmp_path)
    full = file.stat().st_blocks
    with disk_that_is_full():
        table.remove(range(2400))
    assert file.stat().st_blocks < 0.6 * full
    se.sparse_lookup(table, range(2400))
    close(table.items()[1], rows)
