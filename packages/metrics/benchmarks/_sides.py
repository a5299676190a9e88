"""What the benchmarks share."""

import torch

THREADS = 2
torch.set_num_threads(THREADS)


def agree(ours, theirs, tolerance=1e-4):
    options = {"rtol": tolerance, "atol": tolerance, "check_dtype": False}
    torch.testing.assert_close(ours, theirs, **options)


def epoch(metric, batches):
    """A function that adds the batches, reads the value and resets, in either library."""
    read = getattr(metric, "value", None) or metric.compute

    def run():
        for batch in batches:
            metric.update(*batch)
        value = read()
        metric.reset()
        return value

    return run
