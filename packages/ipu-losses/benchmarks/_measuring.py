"""Forward and backward passes, their agreement and their memory."""

import torch
import torch.nn.functional as F
from torch.profiler import ProfilerActivity, profile

from devtools.bench import interleave

THREADS = 2
torch.set_num_threads(THREADS)
SMOOTHING, LAM = 0.1, 0.7


def recipe(logits, first, second):
    """Mixup with smoothing, as training scripts write it."""
    log_probs = logits.log_softmax(1)
    mixed = LAM * F.nll_loss(log_probs, first) + (1 - LAM) * F.nll_loss(log_probs, second)
    return (1 - SMOOTHING) * mixed - SMOOTHING * log_probs.mean()


def step(loss, *leaves):
    """A function that returns the loss and its gradients."""

    def run():
        value = loss()
        return (value.detach(), *torch.autograd.grad(value, leaves))

    return run


def assert_agree(ours, theirs, tolerance=1e-4):
    for a, b in zip(ours, theirs):
        torch.testing.assert_close(a, b, rtol=1e-4, atol=tolerance * b.abs().max().item())


def compare(suite, name, ours, theirs, **options):
    suite.compare(name, ours, theirs, check=lambda: assert_agree(ours(), theirs()), **options)


def compare_slow(suite, name, ours, theirs, *, peer, target, memory, tolerance=1e-4):
    """For passes that take seconds: the runs that check the answers also measure the memory."""
    answers, peaks = [], []
    for side in (ours, theirs):
        peaks.append(peak_bytes(lambda side=side: answers.append(side())))
    assert_agree(*answers, tolerance)
    answers.clear()
    suite.speedup(name, *interleave([ours, theirs], rounds=3, warmup=0), peer=peer, target=target)
    sizes = f"{peer}: {peaks[1] / 2**20:.0f} MiB against our {peaks[0] / 2**20:.0f}"
    name = f"{name}: the peer's peak memory over ours"
    suite.figure(name, peaks[1] / peaks[0], "x", at_least=memory, peer=sizes)


def beside_limit(suite, name, ours, limit, peer, **options):
    """`limit` does only the work that no implementation can avoid, so it has no answer to check."""
    note = "A floor, which computes no loss. Below 1x is the distance from it."
    suite.compare(name, ours, limit, peer=peer, check=lambda: None, note=note, **options)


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
