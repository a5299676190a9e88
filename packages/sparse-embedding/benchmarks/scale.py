"""Memory per row, and how the step and the pauses of growth change with the table's size."""

import numpy as np
from _batches import THREADS, draw
from _workload import cycling, fill, make_table, resident_bytes, same_rows, training_step

from devtools.bench import Suite, interleave

DIM, SMALL, LARGE, BATCHES = 16, 2_500_000, 25_000_000, 40


def grown(suite, rows):
    before, table = resident_bytes(), make_table(DIM)
    seconds = fill(table, rows)
    extra = (resident_bytes() - before) / rows - 2 * 4 * DIM
    note = "The growth of the process's resident memory, less each row and its Adagrad state."
    suite.figure(f"memory per row, at {rows:,} rows", extra, "bytes more", at_most=48, note=note)
    return table, seconds


def slowdown(suite, name, small, large, **options):
    seconds = np.median(interleave([small, large], 15, 8), axis=1)
    name += f" ({seconds[1] * 1e3:.1f} ms)"
    suite.figure(name, seconds[1] / seconds[0], "x", peer=f"{SMALL:,} rows", **options)


if __name__ == "__main__":
    with Suite(peers=["tensorflow-cpu"], threads=THREADS) as suite:
        fill(make_table(DIM), 500_000)  # TensorFlow's own buffers are not the table's.
        (small, _), (large, seconds) = grown(suite, SMALL), grown(suite, LARGE)
        growing = f"a lookup of 106,496 new ids, growing to {LARGE:,} rows"
        suite.figure(f"{growing}: median", np.median(seconds) * 1e3, "ms")
        suite.figure(f"{growing}: worst pause", max(seconds) * 1e3, "ms")
        steps = [training_step(table, DIM) for table in (small, large)]
        batches = draw("Zipf", BATCHES, SMALL)
        sides = [cycling(step, batches) for step in steps]
        same_rows(BATCHES, *sides)
        slowdown(suite, f"step at {LARGE:,} rows, the same ids", *sides, at_most=1.3)
        wider = cycling(steps[1], draw("Zipf", BATCHES, LARGE))
        slowdown(
            suite,
            f"step at {LARGE:,} rows, ids from all of them",
            sides[0],
            wider,
            at_most=1.3,
            note="A batch drawn from ten times the ids also has a quarter more distinct ones.",
        )
