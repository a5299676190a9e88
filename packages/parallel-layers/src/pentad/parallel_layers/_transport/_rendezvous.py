"""Finds out that a call which needs every rank was made by only some."""

import time

import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

from .._torch_compat import default_store, default_timeout


def meet(mesh: DeviceMesh, what: str, timeout: float | None = None) -> None:
    """Wait until all ranks of `mesh` have called this, or raise.

    It goes through the process group's store, so that it cannot be mistaken for another
    collective, and a failure leaves the connections as they were.

    Args:
        mesh: The ranks.
        what: The name of the call.
        timeout: The seconds that the mesh's first rank waits. The others wait as long as the
            process group does, since the first is often busy with logs and files.
    """
    ranks = mesh.mesh.flatten().tolist()
    if timeout is None or dist.get_rank() != ranks[0]:
        timeout = default_timeout()
    store, key = default_store(), f"pentad/{what}/{hash(tuple(ranks))}"
    everyone = -(-store.add(key, 1) // len(ranks)) * len(ranks)
    start, nap = time.monotonic(), 1e-3
    while (arrived := store.add(key, 0)) < everyone:
        if time.monotonic() - start > timeout:
            store.add(key, -1)
            raise RuntimeError(
                f"{what} is a collective call that every rank must make, but rank "
                f"{dist.get_rank()} waited {timeout:g} s for {everyone - arrived} of the ranks "
                f"{ranks}. Do not call it on rank 0 alone, under `if rank == 0:`; if the other "
                "ranks are only slow, pass a larger timeout="
            )
        time.sleep(nap := min(2 * nap, 0.1))
