"""The losses of language-model training, forward and backward, at SmolLM2-135M's size."""

import torch
import torch.nn.functional as F
from _measuring import THREADS, compare_slow, step

import pentad.ipu_losses as losses
from devtools.bench import Suite

ROWS, WIDTH, CLASSES = 4096, 576, 49152


def layer():
    return torch.randn(ROWS, WIDTH), torch.randn(CLASSES, WIDTH) / WIDTH**0.5


def main():
    hidden, matrix = (each.requires_grad_() for each in layer())
    teacher, labels, advantages = layer(), torch.randint(CLASSES, (ROWS,)), torch.randn(ROWS)

    def log_probs(*operands):
        return F.linear(*operands).log_softmax(1)

    pairs = {
        "linear_cross_entropy": (
            lambda: losses.linear_cross_entropy(hidden, matrix, labels),
            lambda: F.cross_entropy(F.linear(hidden, matrix), labels),
            1,
        ),
        "linear_log_probs": (
            lambda: losses.linear_log_probs(hidden, matrix, labels) @ advantages,
            lambda: log_probs(hidden, matrix).gather(1, labels[:, None])[:, 0] @ advantages,
            0.9,
        ),
        "linear_distillation_loss": (
            lambda: losses.linear_distillation_loss(hidden, matrix, *teacher),
            lambda: F.kl_div(
                log_probs(hidden, matrix),
                log_probs(*teacher),
                reduction="batchmean",
                log_target=True,
            ),
            1,
        ),
    }
    with Suite(["torch"], THREADS) as suite:
        for name, (*sides, target) in pairs.items():
            ours, theirs = (step(side, hidden, matrix) for side in sides)
            compare_slow(suite, name, ours, theirs, peer="plain torch", target=target, memory=5)


if __name__ == "__main__":
    torch.manual_seed(0)
    main()
