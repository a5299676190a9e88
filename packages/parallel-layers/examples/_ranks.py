"""Starts an example's own ranks when it is run without torchrun."""

import os
import subprocess
import sys


def under_torchrun():
    return "RANK" in os.environ


def torchrun(ranks, *arguments):
    """Run the current script again, as `torchrun --nproc-per-node RANKS script ARGUMENTS`."""
    options = ["--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
    command = [*options, sys.argv[0], *map(str, arguments)]
    print("\n$ torchrun", *command, flush=True)
    subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *command],
        check=True,
        env={"OMP_NUM_THREADS": "1", **os.environ},
    )
