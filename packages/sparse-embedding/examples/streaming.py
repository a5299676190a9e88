"""Learns from MovieLens in time order, is killed and resumed, and serves without this package.

Users and movies get a row at their second rating, and lose it after three idle years. Only 500 rows
of each table are in memory; the rest are on disk.
"""

import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import _movielens
import numpy as np

import pentad.sparse_embedding as se

BATCH, SAVE_EVERY, KILLED_AT, YEAR = 100, 200, 530, 365 * 24 * 3600
SERVER = """
import sys
sys.modules["pentad"] = None  # Importing it is now an error, and its operators are never loaded.
import numpy as np, tensorflow as tf
served = tf.saved_model.load("export")
np.save("served.npy", served.signatures["serving_default"](**np.load("request.npz"))["output_0"])
"""


def learn(folder, killed_at=None):
    inputs, labels = _movielens.ratings()
    model = _movielens.recommender(
        access_threshold=2,
        eviction_threshold=3 * YEAR,
        host_vocabulary_size=500,
        ssd_vocabulary_size=100_000,
        ssd_data_path=folder / "scratch",
    )
    users, movies = (model.get_layer(name).table for name in ("users", "movies"))
    manager = se.CheckpointManager(model, folder / "checkpoints")
    start, scores = manager.restore() or 0, []
    print(f"Starting at step {start}", flush=True)
    for step in range(start, len(labels) // BATCH):
        if step == killed_at:
            print(f"Killed at step {step}", flush=True)
            os.kill(os.getpid(), signal.SIGKILL)
        batch, end = slice(step * BATCH, (step + 1) * BATCH), (step + 1) * BATCH
        # Each batch is scored before the model learns from it.
        scores.append(model.predict_on_batch(_movielens.take(inputs, batch)))
        model.train_on_batch(_movielens.take(inputs, batch), labels[batch])
        if (step + 1) % SAVE_EVERY == 0:
            evicted, stats = int(users.evict() + movies.evict()), movies.stats()
            manager.save(step + 1)
            auc = _movielens.auc(labels[end - SAVE_EVERY * BATCH : end], np.concatenate(scores))
            scores.clear()
            print(
                f"  step {step + 1:4}, {1970 + inputs['time'][end - 1] // YEAR}: AUC {auc:.3f}, "
                f"{stats['rows']} movies ({stats['disk_rows']} on disk), "
                f"{stats['waiting_ids']} waiting, {evicted} rows evicted",
                flush=True,
            )
    return model, inputs


def main(folder):
    first = multiprocessing.get_context("spawn").Process(target=learn, args=(folder, KILLED_AT))
    first.start()
    first.join()
    model, inputs = learn(folder)

    se.export(model, folder / "export")
    # Every hundredth rating: some have rows, and others' were evicted or never admitted.
    request = _movielens.take(inputs, slice(None, None, 100))
    np.savez(folder / "request.npz", **request)
    subprocess.run([sys.executable, "-c", SERVER], cwd=folder, check=True)
    difference = np.abs(np.load(folder / "served.npy") - model.predict_on_batch(request)).max()
    print(f"Served without the package: the largest difference is {difference:.1e}")
    return 0 if difference < 1e-5 and first.exitcode == -signal.SIGKILL else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        sys.exit(main(Path(name)))
