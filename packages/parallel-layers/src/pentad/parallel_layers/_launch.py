"""Runs a function on local ranks, and ends them all when one fails."""

import faulthandler
import io
import multiprocessing
import os
import pickle
import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor

from . import _checks
from ._torch_compat import SLOW_IMPORTS, FileStore

_T = TypeVar("_T")

# Imported once, by the fork server.
_PRELOAD = ["pentad.parallel_layers", *SLOW_IMPORTS]
_GRACE_SECONDS = 2.0


class _Report(NamedTuple):
    """What a rank returned, or else its traceback."""

    succeeded: bool
    value: Any


def launch(fn: Callable[..., _T], world_size: int, *args: Any) -> list[_T]:
    """Run `fn(*args)` on `world_size` new processes of this machine, in one process group.

    The ranks share the machine's cores evenly. They import the main script again, so call this
    under `if __name__ == "__main__":`.

    Args:
        fn: A function defined at the top level of a module or script.
        world_size: The number of ranks.
        *args: Copied to every rank.

    Returns:
        What `fn` returned on each rank, in rank order. Gather DTensors before returning them.

    Raises:
        RuntimeError: A rank raised or died. The message holds its traceback, and all other ranks
            have been ended.

    Examples:
        >>> import torch, pentad.parallel_layers as pl
        >>> pl.launch(torch.distributed.get_rank, 2)
        [0, 1]
    """
    world_size = _checks.positive_int("world_size", world_size)
    job = _pickle_job(fn, args)
    context: Any = multiprocessing.get_context("spawn" if os.name == "nt" else "forkserver")
    context.set_forkserver_preload(_PRELOAD)
    processes, pipes = [], []
    with tempfile.TemporaryDirectory(prefix="pentad-launch-") as folder:
        Path(folder, "job").write_bytes(job)
        try:
            for rank in range(world_size):
                ours, theirs = context.Pipe()
                pipes.append(ours)
                arguments = (rank, world_size, folder, dict(os.environ), theirs)
                process = context.Process(target=_run_rank, args=arguments, name=f"rank {rank}")
                with theirs:
                    process.start()
                processes.append(process)
            results = _collect(processes, pipes)
            for pipe in pipes:
                pipe.close()
            for process in processes:
                process.join(_GRACE_SECONDS)
            return results
        finally:
            for process in processes:
                process.kill()
            for process, pipe in zip(processes, pipes, strict=False):
                process.join()
                pipe.close()


def _pickle_job(fn: object, args: tuple[Any, ...]) -> bytes:
    if not callable(fn):
        raise TypeError(f"fn is a {type(fn).__name__}; pass a function")
    advice = "define the function at the top level of a module or script file"
    main = sys.modules["__main__"]
    importable = main.__spec__ is not None or Path(getattr(main, "__file__", "")).is_file()
    if getattr(fn, "__module__", None) == "__main__" and not importable:
        raise TypeError(f"fn={fn!r} was defined interactively, where no rank can find it; {advice}")
    try:
        return pickle.dumps((fn, args))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise TypeError(f"fn and args must be picklable, but: {error}; {advice}") from error


def _collect(processes: list[BaseProcess], pipes: list[Connection]) -> list[Any]:
    results: dict[int, Any] = {}
    failures: dict[int, str] = {}
    while len(results) < len(processes):
        running = [rank for rank in range(len(processes)) if rank not in {*results, *failures}]
        watched = [w for rank in running for w in (pipes[rank], processes[rank].sentinel)]
        # A death makes its peers raise, and their reports may arrive first: look a little longer.
        ready = wait(watched, 0.2 if failures else None) if running else []
        if not ready:
            rank, report = next(iter(failures.items()))
            raise RuntimeError(f"rank {rank} of {len(processes)} raised:\n\n{report}")
        for rank in running:
            if pipes[rank] in ready or processes[rank].sentinel in ready:
                succeeded, value = _read_report(rank, processes, pipes[rank])
                (results if succeeded else failures)[rank] = value
    return [results[rank] for rank in range(len(processes))]


def _read_report(rank: int, processes: list[BaseProcess], pipe: Connection) -> Any:
    try:
        if pipe.poll():
            return pickle.loads(pipe.recv_bytes())
    except (EOFError, OSError):
        pass
    processes[rank].join(_GRACE_SECONDS)
    code = processes[rank].exitcode or 0
    how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
    raise RuntimeError(f"rank {rank} of {len(processes)} {how} before it returned")


class _ResultPickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, DTensor):
            raise TypeError("fn returned a DTensor, which is one shard; return gather(tensor)")
        return NotImplemented


def _run_rank(
    rank: int, world_size: int, folder: str, environment: dict[str, str], pipe: Connection
) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    faulthandler.enable(sys.__stderr__ or 2)
    report = io.BytesIO()
    patience: float | None = _GRACE_SECONDS
    try:
        _join(rank, world_size, folder, environment)
        fn, args = pickle.loads(Path(folder, "job").read_bytes())
        _ResultPickler(report).dump(_Report(True, fn(*args)))
    except BaseException:
        report, patience = io.BytesIO(pickle.dumps(_Report(False, traceback.format_exc()))), None
    sys.stdout.flush()
    sys.stderr.flush()
    pipe.send_bytes(report.getbuffer())
    # Stay connected, so that peers do not fail in turn and hide the cause. A rank that returned
    # leaves after a while, since a peer that is still waiting for it must find out.
    pipe.poll(patience)


def _join(rank: int, world_size: int, folder: str, environment: dict[str, str]) -> None:
    # The fork server's environment is that of the first launch.
    os.environ.clear()
    os.environ.update(environment, RANK=str(rank), LOCAL_RANK=str(rank))
    os.environ.update(WORLD_SIZE=str(world_size), LOCAL_WORLD_SIZE=str(world_size))
    if sys.platform == "linux":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    if "OMP_NUM_THREADS" not in environment:
        torch.set_num_threads(max(1, torch.get_num_threads() // world_size))
    torch.seed()  # forks would otherwise repeat the server's numbers in every launch
    backend, gpus = "gloo", torch.cuda.device_count()
    if gpus:
        os.environ["LOCAL_RANK"] = str(rank % gpus)
        torch.cuda.set_device(rank % gpus)
    if gpus >= world_size and dist.is_nccl_available():
        backend = "cpu:gloo,cuda:nccl"
    store = FileStore(str(Path(folder, "store")), world_size)
    # With a device, NCCL connects at once. Else its first call would need every rank.
    device = None if backend == "gloo" else torch.device("cuda", rank)
    dist.init_process_group(
        backend, store=store, rank=rank, world_size=world_size, device_id=device
    )


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    if parent is not None:
        parent.join()
        os._exit(1)
