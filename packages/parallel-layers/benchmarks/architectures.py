"""What a block of each architecture sends on two ranks, beside a Llama block with as many pairs.

All models have the same sizes. A block's bytes are those that a second layer adds to a forward and
backward pass. None of the models is given a plan.
"""

import sys
from pathlib import Path

import torch

import pentad.parallel_layers as pl
from devtools.bench import Suite

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.architectures import ARCHITECTURES, MIXTURES, layer_bytes, llama_bytes
from support.oracle import Setup


def measure():
    torch.set_num_threads(1)
    return {name: layer_bytes(Setup("1d", (2,)), name) for name in ARCHITECTURES | MIXTURES}


def main():
    ranks = pl.launch(measure, 2)
    with Suite(peers=["torch", "transformers"], threads=1) as suite:
        for name, architecture in (ARCHITECTURES | MIXTURES).items():
            ratio = max(rank[name][0] for rank in ranks) / llama_bytes(architecture.pairs)
            suite.figure(f"{name}, bytes sent", ratio, "x", at_most=1.25, peer="Llama")
        shares = {name: 100 * share for name, (_, share) in ranks[0].items()}
        least = min(ARCHITECTURES, key=shares.get)
        for name in (least, *MIXTURES):
            label = f"{name}, parameters sharded" + " (the least of the dense models)" * (
                name == least
            )
            suite.figure(label, shares[name], "%", at_least=90)


if __name__ == "__main__":
    main()
