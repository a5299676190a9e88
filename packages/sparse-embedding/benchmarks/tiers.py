"""Ten million rows with a tenth of them in the top tier, beside all in memory."""

import gc
import os
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from _batches import THREADS, VOCABULARY, draw
from _workload import bytes_of, cycling, fill, make_table, same_rows, training_step

from devtools.bench import RESULTS, Suite, interleave

DIM, TOP, DEVICE = 32, VOCABULARY // 10, "CPU:1"
# No batch comes twice, or the top tier would soon hold every row in use.
WARM_UP, ROUNDS, CALLS, COLD_STEPS = 100, 15, 4, 5


def filled(**options):
    table = make_table(DIM, **options)
    fill(table, VOCABULARY)
    return table


def hit_rate(table, before):
    hits, misses = (table.stats()[key] - before[key] for key in ("hits", "misses"))
    return 100 * hits / (hits + misses)


def empty_page_cache(folder):
    for path in folder.glob("*/*.rows"):
        with open(path, "rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def disk(suite, batches, folder):
    table = filled(host_vocabulary_size=TOP, ssd_vocabulary_size=VOCABULARY, ssd_data_path=folder)
    sides = [cycling(training_step(each, DIM), batches) for each in (table, filled())]
    same_rows(WARM_UP, *sides)
    before = table.stats()
    tiered, memory = np.median(interleave(sides, ROUNDS, CALLS, warmup=0), axis=1)
    name, peer = "step, nine tenths on disk", "all in memory"
    suite.figure(f"{name} ({tiered * 1e3:.1f} ms)", tiered / memory, "x", peer=peer, at_most=3)
    suite.figure("a batch's distinct ids found in memory", hit_rate(table, before), "%")
    seconds = []
    for _ in range(COLD_STEPS):
        empty_page_cache(folder)
        seconds += interleave(sides[:1], rounds=1, warmup=0)[0]
    cold = np.median(seconds)
    note = "The files are dropped from the page cache before every step."
    suite.figure(f"the same, cold ({cold * 1e3:.0f} ms)", cold / memory, "x", peer=peer, note=note)


def device(suite, batches):
    table = filled(device=DEVICE, device_vocabulary_size=TOP, host_vocabulary_size=VOCABULARY)
    step = training_step(table, DIM).python_function

    @tf.function(autograph=False)
    def bytes_crossing(ids):
        with tf.device(DEVICE):
            step(ids)
        crossing = {}
        for operation in ids.graph.get_operations():
            for tensor in operation.inputs:
                sides = {DEVICE in tensor.device, DEVICE in operation.device}
                if len(sides) == 2 and tensor.dtype.is_numeric:
                    crossing[tensor.name] = tensor
        return bytes_of(crossing.values())

    for batch in batches[:WARM_UP]:
        bytes_crossing(batch)
    before = table.stats()
    moved = [int(bytes_crossing(batch)) for batch in batches[WARM_UP : WARM_UP + 20]]
    note = "A logical CPU device stands in for the accelerator. The counts do not depend on that."
    name = "device tier of a tenth of the rows"
    suite.figure(f"{name}: distinct ids found there", hit_rate(table, before), "%", note=note)
    suite.figure(f"{name}: moved per step, both ways", np.mean(moved) / 1e6, "MB", note=note)


if __name__ == "__main__":
    [cpu] = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    # Beside the results, since the system's temporary folder may be in memory.
    RESULTS.mkdir(parents=True, exist_ok=True)
    with Suite(peers=["tensorflow-cpu"], threads=THREADS) as suite:
        batches = draw("Zipf", WARM_UP + 1 + ROUNDS * CALLS + COLD_STEPS)
        with tempfile.TemporaryDirectory(dir=RESULTS) as folder:
            disk(suite, batches, Path(folder))
        gc.collect()
        device(suite, batches)
