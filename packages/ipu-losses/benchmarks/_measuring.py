"""Forward and backward passes, their agreement and their memory."""

import torch
from torch.profiler import ProfilerActivity, profile

THREADS = 2
torch.set_num_threads(THREADS)


def step(loss, *leaves):
    """A function that returns the loss and its gradients."""

    def run():
        value = loss()
        return (value.detach(), *torch.autograd.grad(value, leaves))

    return run


def compare(suite, name, ours, theirs, **options):
    def check():
        for a, b in zip(ours(), theirs()):
            torch.testing.assert_close(a, b, rtol=1e-4, atol=1e-4 * b.abs().max().item())

    suite.compare(name, ours, theirs, check=check, **options)


def peak_bytes(run):
    """The most that torch's allocator holds during `run`, beyond what it held before."""
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as recorded:
        run()
    events = [e for e in recorded.profiler.kineto_results.events() if e.name() == "[memory]"]
    held = peak = 0
    for event in sorted(events, key=lambda e: e.start_ns()):
        held += event.nbytes()
        peak = max(peak, held)
    return peak
