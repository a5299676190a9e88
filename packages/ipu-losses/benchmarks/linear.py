"""`linear_cross_entropy` with smoothing, forward and backward, at a language model's size."""

import torch
import torch.nn.functional as F
from _measuring import THREADS, beside_limit, compare, peak_bytes, step

from devtools.bench import Suite
from pentad.ipu_losses import linear_cross_entropy

ROWS, WIDTH, CLASSES = 2048, 512, 32000
SMOOTHED = {"label_smoothing": 0.1}
UNFUSED = "F.linear, F.cross_entropy"


def unfused(hidden, matrix, labels, **options):
    return F.cross_entropy(F.linear(hidden, matrix), labels, **options)


def products(hidden, matrix):
    hidden, matrix, logits = hidden.detach(), matrix.detach(), torch.empty(ROWS, CLASSES)
    for_hidden, for_matrix = torch.empty_like(hidden), torch.empty_like(matrix)

    def run():
        torch.mm(hidden, matrix.T, out=logits)
        torch.mm(logits, matrix, out=for_hidden)
        torch.mm(logits.T, hidden, out=for_matrix)

    return run


def measure(suite, ignored, target):
    hidden = torch.randn(ROWS, WIDTH, requires_grad=True)
    matrix = (torch.randn(CLASSES, WIDTH) / WIDTH**0.5).requires_grad_()
    labels = torch.randint(CLASSES, (ROWS,))
    labels[torch.randperm(ROWS)[: round(ignored * ROWS)]] = -100

    def side(loss, **options):
        return step(lambda: loss(hidden, matrix, labels, **options), hidden, matrix)

    name = f"{ROWS} x {WIDTH} x {CLASSES}, {ignored:.0%} of rows ignored"
    ours, theirs = side(linear_cross_entropy, **SMOOTHED), side(unfused, **SMOOTHED)
    timing = {"rounds": 5, "calls": 1}
    compare(suite, name, ours, theirs, peer=UNFUSED, target=target, **timing)
    if ignored:
        return
    own, other = peak_bytes(ours), peak_bytes(theirs)
    peer = f"{UNFUSED}: {other / 2**20:.0f} MiB against our {own / 2**20:.0f}"
    suite.figure("the peer's peak memory over ours", other / own, "x", at_least=6, peer=peer)
    compiled = side(torch.compile(unfused), **SMOOTHED)
    compare(suite, name, ours, compiled, peer="the same, compiled", target=1, **timing)
    beside_limit(suite, name, ours, products(hidden, matrix), "the three bare products", **timing)

    chunked = side(F.linear_cross_entropy, options=torch.nn.LinearCrossEntropyOptions())
    note = "Without smoothing on either side, since torch's chunked form does not take it."
    plain = side(linear_cross_entropy)
    compare(suite, name, plain, chunked, peer="F.linear_cross_entropy", note=note, **timing)


if __name__ == "__main__":
    torch.manual_seed(0)
    with Suite(["torch"], THREADS) as suite:
        measure(suite, ignored=0, target=1)
        measure(suite, ignored=0.85, target=5)
