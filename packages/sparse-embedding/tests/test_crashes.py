import itertools
import time

import numpy as np
import pytest
import tensorflow as tf
from _cluster import IN_ONE_TEST_PROCESS, PROCESSES, Cluster
from _tables import form_options, make_table, step, train

import pentad.sparse_embedding as se

pytestmark = IN_ONE_TEST_PROCESS

ROWS = 20_000


def restored(folder, form):
    options = {"emb_initializer": "zeros", **form_options(form, folder / "ssd")}
    options |= {"ssd_vocabulary_size": ROWS} if form == "disk" else {}
    tables = [make_table(32, name=name, **options) for name in "ab"]
    if (folder / "saved").exists():
        se.load(tables, folder / "saved")
    return tables


def keep_saving(folder, pipe):
    """After n steps, every value of both tables is -n. It reports each save as it begins."""
    tables = restored(folder, "disk")
    for count in itertools.count():
        for table in tables:
            train(table, np.arange(ROWS))
        began = time.perf_counter()
        pipe.send(tables[0].stats()["step"])
        se.save(tables, folder / "saved", incremental=count % 2 == 1)
        pipe.send(time.perf_counter() - began)


@pytest.mark.parametrize("kills", [2, pytest.param(50, marks=pytest.mark.deep)])
def test_a_process_killed_while_it_saves_leaves_a_whole_checkpoint(kills, tmp_path):
    random = np.random.default_rng(0)
    for kill in range(kills):
        near, far = PROCESSES.Pipe()
        process = PROCESSES.Process(target=keep_saving, args=(tmp_path, far), daemon=True)
        process.start()
        far.close()
        # Full and incremental saves take turns to be the one that is cut short.
        for _ in range(1 + kill % 2):
            _, seconds = near.recv(), near.recv()
        saving = near.recv()
        time.sleep(random.random() * seconds)
        process.kill()
        process.join()
        tables = restored(tmp_path, "growing")
        done = tables[0].stats()["step"]
        assert done >= saving - 1
        for table in tables:
            np.testing.assert_array_equal(table.items()[1], np.full((ROWS, 32), -done))
    # The next table and the next save clear away what the dead ones left.
    se.save(tables := restored(tmp_path, "disk"), tmp_path / "saved")
    assert len(list((tmp_path / "saved").iterdir())) == len(tables) + 1
    assert len(list((tmp_path / "ssd").iterdir())) == len(tables)


def managed(strategy, folder):
    table = make_table(32, emb_initializer="zeros", strategy=strategy)
    variable, optimizer = tf.Variable(tf.zeros(50_000)), se.Optimizer("sgd", strategy=strategy)
    manager = se.CheckpointManager([table, variable], folder, 2, optimizer=optimizer)
    manager.restore()
    return table, variable, optimizer, manager


def keep_managing(strategy, rank, folder, pipe):
    """After n steps, every row is -n and the variable is n. Worker 0 reports each save."""
    table, variable, optimizer, manager = managed(strategy, folder)
    report = pipe.send if rank == 0 else id
    while True:
        step(table, lambda: se.sparse_lookup(table, np.arange(ROWS * (rank == 0))), optimizer)
        variable.assign_add(tf.ones(50_000))
        began = time.perf_counter()
        report(table.stats()["step"])
        manager.save(table.stats()["step"])
        report(time.perf_counter() - began)


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("kills", [1, pytest.param(25, marks=pytest.mark.deep)])
def test_a_manager_killed_while_it_saves_leaves_whole_steps(workers, kills, tmp_path):
    random = np.random.default_rng(workers)
    for kill in range(kills):
        near, far = PROCESSES.Pipe()
        with Cluster(workers) as cluster:
            cluster.start(keep_managing, tmp_path, far)
            for _ in range(2 + kill % 2):
                assert near.poll(600)
                _, seconds = near.recv(), near.recv()
            saving = near.recv()
            time.sleep(random.random() * seconds)
            cluster.processes[kill % workers].kill()
        table, variable, optimizer, manager = managed(None, tmp_path)
        assert len(manager.checkpoints) == 2 and manager.checkpoints[-1] >= saving - 1
        for done in map(manager.restore, manager.checkpoints):
            np.testing.assert_array_equal(table.items()[1], np.full((ROWS, 32), -done))
            assert set(variable.numpy()) == {done} == {int(optimizer.iterations)}
