"""Trains on MovieLens with two workers, loses one, and resumes on three.

The batch is the same however many workers divide it, so the result is that of one process.
"""

import json
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
from pathlib import Path

import _movielens
import numpy as np
import tensorflow as tf

import pentad.sparse_embedding as se

BATCH, STEPS, SAVE_EVERY, LOST_AT, HELD_OUT = 300, 300, 100, 150, slice(90_000, None)


def train(folder, strategy=None, rank=0, count=1, lost_at=None):
    """Returns the held-out labels and scores."""
    inputs, labels = _movielens.ratings()
    order = np.random.default_rng(0).permutation(len(labels))
    inputs, labels = _movielens.take(inputs, order), labels[order]
    model = _movielens.recommender(strategy)
    manager = se.CheckpointManager(model, folder / "checkpoints")
    for step in range(manager.restore() or 0, STEPS):
        if step == lost_at:
            print(f"  worker {rank} dies at step {step}", flush=True)
            os.kill(os.getpid(), signal.SIGKILL)
        own = slice(step * BATCH + rank, (step + 1) * BATCH, count)
        model.train_on_batch(_movielens.take(inputs, own), labels[own])
        if (step + 1) % SAVE_EVERY == 0 and strategy is not None:
            manager.save(step + 1)
            rows = model.get_layer("movies").table.stats()["rows"]
            print(f"  worker {rank} saved its {rows} movies at step {step + 1}", flush=True)
    return labels[HELD_OUT], model.predict_on_batch(_movielens.take(inputs, HELD_OUT))


def work(folder, addresses, rank, lost_at):
    task = {"type": "worker", "index": rank}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": {"worker": addresses}, "task": task})
    options = tf.distribute.experimental.CommunicationOptions(timeout_seconds=20)
    strategy = tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
    try:
        _, scores = train(folder, strategy, rank, len(addresses), lost_at)
    except (tf.errors.DeadlineExceededError, tf.errors.UnavailableError) as error:
        print(f"  worker {rank} stops with {type(error).__name__}", flush=True)
        sys.exit(1)
    np.save(folder / f"scores-{rank}.npy", scores)


def launch(folder, count, lost_at=None):
    """Runs `count` workers on this machine. The last one dies at the step `lost_at`."""
    print(f"Starting {count} workers", flush=True)
    addresses = []
    while len(set(addresses)) < count:
        with socket.create_server(("127.0.0.1", 0)) as free:
            addresses.append(f"127.0.0.1:{free.getsockname()[1]}")
    processes = [
        multiprocessing.get_context("spawn").Process(
            target=work,
            args=(folder, sorted(set(addresses)), rank, lost_at if rank == count - 1 else None),
        )
        for rank in range(count)
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        launch(Path(name), 2, LOST_AT)
        launch(Path(name), 3)
        scores = np.load(Path(name, "scores-0.npy"))
        labels, alone = train(Path(name, "alone"))
    difference = np.abs(scores - alone).max()
    print(f"Held-out AUC {_movielens.auc(labels, scores):.3f}")
    print(f"The largest difference from one uninterrupted process is {difference:.1e}")
    sys.exit(0 if difference < 1e-4 else 1)
