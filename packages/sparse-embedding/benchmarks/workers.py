"""Two workers on loopback: their step beside its bare collectives plus a local step."""

import json
import multiprocessing
import os
import socket
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import tensorflow as tf
from _batches import THREADS, draw
from _workload import IDS, bytes_of, cycling, make_table, resident_bytes, training_step, upstream

import pentad.sparse_embedding as se
from devtools.bench import Suite, interleave

DIM, WORKERS, BATCHES, LONG_RUN = 32, 2, 20, 2000
OWN_THREADS = max(THREADS // WORKERS, 1)


def messages_of(step, ids):
    """What one step gives to each of its collectives."""

    @tf.function(input_signature=[IDS], autograph=False)
    def traced(ids):
        step.python_function(ids)
        operations = ids.graph.get_operations()
        return [op.inputs[0] for op in operations if op.type.startswith("Collective")]

    return traced(ids)


def bare_collectives(messages):
    @tf.function(autograph=False)
    def exchange(messages):
        last = []
        for key, message in enumerate(messages):
            with tf.control_dependencies(last):
                settings = {"group_size": WORKERS, "group_key": 1000, "instance_key": key}
                last = [
                    tf.raw_ops.CollectiveAllToAllV2(input=message, **settings, ordering_token=[])
                ]
        return last

    return lambda: exchange(messages)


def ids_that_travel(strategy, rank, ids):
    """This worker's distinct ids that another owns."""
    tables = [make_table(1, strategy=strategy) for _ in range(WORKERS)]
    for sender, table in enumerate(tables):
        se.sparse_lookup(table, ids if sender == rank else ids[:0])
    return len(np.unique(ids)) - tables[rank].stats()["rows"]


def check_against_one_process(step, everyones, rank):
    """Both take one step on the workers' first batches, and then read the same rows."""
    table = make_table(DIM)
    with tf.GradientTape() as tape:
        found = [se.sparse_lookup(table, batches[0]) for batches in everyones]
    gradients = tape.gradient(found, table.trainable_variables, [upstream(DIM)] * WORKERS)
    se.Optimizer().apply(gradients, table.trainable_variables)
    ids = everyones[rank][0]
    step(ids)
    np.testing.assert_allclose(step(ids), se.sparse_lookup(table, ids), atol=1e-5)


def work(rank, addresses):
    task = {"type": "worker", "index": rank}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": {"worker": addresses}, "task": task})
    tf.config.threading.set_intra_op_parallelism_threads(OWN_THREADS)
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    everyones = [draw("Zipf", BATCHES, seed=seed) for seed in range(WORKERS)]
    batches = everyones[rank]
    step = training_step(make_table(DIM, strategy=strategy), DIM)
    check_against_one_process(step, everyones, rank)
    messages = messages_of(step, batches[0])
    sent = int(bytes_of(messages)) * (WORKERS - 1) / WORKERS
    needed = ids_that_travel(strategy, rank, batches[0]) * (8 + 2 * 4 * DIM)

    sides = [cycling(each, batches) for each in (step, training_step(make_table(DIM), DIM))]
    times = interleave([*sides, bare_collectives(messages)], 15, 5, warmup=BATCHES)
    shared, local, bare = np.median(times, axis=1) * 1e3

    memory = []
    for _ in range(LONG_RUN):
        sides[0]()
        memory.append(resident_bytes())
    early, *_, late = (np.median(part) for part in np.array_split(memory, 10))
    if rank != 0:
        return
    with Suite(peers=["tensorflow-cpu"], threads=OWN_THREADS) as suite:
        peer = f"{len(messages)} bare collectives ({bare:.1f} ms) and a local step ({local:.1f} ms)"
        name = f"step on two workers ({shared:.1f} ms)"
        suite.figure(name, shared / (bare + local), "x", peer=peer, at_most=1.3)
        peer = "each distinct id that another owns, its row and its gradient"
        name = f"bytes exchanged ({sent / 1e6:.1f} MB a worker)"
        suite.figure(name, sent / needed, "x", peer=peer, at_most=1.3)
        note = "Resident memory in the last 200 steps, less that in the first 200."
        suite.figure(
            f"memory gained over {LONG_RUN:,} steps", (late - early) / 1e6, "MB", note=note
        )


if __name__ == "__main__":
    servers = [socket.create_server(("127.0.0.1", 0)) for _ in range(WORKERS)]
    addresses = [f"127.0.0.1:{server.getsockname()[1]}" for server in servers]
    for server in servers:
        server.close()
    with ProcessPoolExecutor(WORKERS, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(work, range(WORKERS), [addresses] * WORKERS))
