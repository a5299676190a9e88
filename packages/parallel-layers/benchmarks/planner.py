"""`plan_job`'s peak memory beside that of real runs on eight CPU ranks."""

import sys
from pathlib import Path

import torch

import pentad.parallel_layers as pl
from devtools.bench import Suite

sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("tests", "examples")]
from support.jobs import JOBS, measure_job, plan_for_job
from support.processes import preload


def measure():
    torch.set_num_threads(1)
    return [measure_job(label)[0] for label in JOBS]


def main():
    preload(["transformers.models.llama.modeling_llama", "torch.distributed.pipelining"])
    peaks = map(max, zip(*pl.launch(measure, 8), strict=True))
    with Suite(peers=["torch", "transformers"], threads=1) as suite:
        for label, peak in zip(JOBS, peaks, strict=True):
            ratio = plan_for_job(label).peak_memory / peak
            suite.figure(label, ratio, "x", at_least=0.9, at_most=1.1, peer="a real run")


if __name__ == "__main__":
    main()
