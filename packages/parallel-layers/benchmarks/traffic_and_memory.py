"""Bytes sent beside `plan`, and a rank's memory beside one process, on simulated ranks.

The ranks are the test suite's threads, which run the real layers and count as the real transports
do. Memory is every storage that a parameter, a gradient or a tensor saved for backward holds in one
step, all added up; the peak of the three cannot be higher.
"""

import sys
from pathlib import Path

import torch

from devtools.bench import Suite

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.measure import measured_and_planned, step
from support.oracle import ALONE, Setup

UNEVEN = {"dim": 72, "num_heads": 9, "num_kv_heads": 3, "hidden_dim": 130, "vocab_size": 101}
EVEN = {"dim": 256, "num_heads": 8, "hidden_dim": 1024, "layers": 4, "vocab_size": 4096}
FLOAT32 = {"dtype": torch.float32}


def setups(ranks, square, cube):
    line = [Setup("1d", (ranks,)), Setup("1d", (ranks,), sequence_parallel=True)]
    return [*line, Setup("2d", square), Setup("2.5d", cube), Setup("3d", cube)]


def label(setup):
    return f"{setup.mode}{' with sequence parallelism' * setup.sequence_parallel}"


def main():
    torch.set_num_threads(1)
    eight = setups(8, (2, 4), (2, 2, 2))
    with Suite(peers=["torch"], threads=1) as suite:
        for setup in [*eight, *setups(64, (8, 8), (4, 4, 4))]:
            sent, _, estimate = measured_and_planned(setup, 17, 3, UNEVEN | FLOAT32)
            suite.figure(
                f"bytes sent, {label(setup)}, {setup.world_size} ranks",
                sent,
                "B",
                at_least=estimate.bytes_sent,
                at_most=estimate.bytes_sent,
                peer="plan",
                note="The worst rank of a one-block model with uneven shards, against plan.",
            )
        _, alone = step(ALONE, 8, 64, EVEN | FLOAT32)
        for setup in eight:
            _, kept, _ = measured_and_planned(setup, 8, 64, EVEN | FLOAT32)
            suite.figure(
                f"a rank's memory, {label(setup)}, 8 ranks",
                100 * kept / alone,
                "%",
                at_most=100 / 6 if setup.mode == "3d" else None,
                peer="one process",
                note="Weights, gradients and saved activations; 4 blocks, dim 256, 8 x 64 tokens.",
            )


if __name__ == "__main__":
    main()
