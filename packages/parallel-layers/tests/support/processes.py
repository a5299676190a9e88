"""Real ranks. Starting them is slow, so one `launch` for each world size serves many tests."""

import gc
import pickle
import tempfile
import threading
from concurrent.futures import Future
from multiprocessing import forkserver
from multiprocessing.connection import Client, Listener
from pathlib import Path

import torch
import torch.distributed as dist

import pentad.parallel_layers as pl
from pentad.parallel_layers._launch import _PRELOAD

_pools = {}


def on_processes(world_size, fn, *args):
    """Like `launch`, on ranks that stay for the next call."""
    pool = _pools.pop(world_size, None) or _Pool(world_size)
    results = pool.run(fn, args)
    _pools[world_size] = pool
    return results


def preload(modules):
    """Have the fork server import `modules` once, in place of every rank."""
    forkserver.set_forkserver_preload([*_PRELOAD, *modules])
    forkserver.ensure_running()


def stop_processes():
    while _pools:
        _pools.popitem()[1].stop()


class _Pool:
    def __init__(self, world_size):
        self.outcome = Future()
        with tempfile.TemporaryDirectory() as folder:
            address = str(Path(folder, "ranks"))
            with Listener(address, backlog=world_size) as listener:
                threading.Thread(target=self._launch, args=(world_size, address)).start()
                pipes = [listener.accept() for _ in range(world_size)]
        if self.outcome.done():
            self.outcome.result()
        self.pipes = sorted(pipes, key=lambda pipe: pipe.recv())

    def _launch(self, world_size, address):
        try:
            self.outcome.set_result(pl.launch(_serve, world_size, address))
        except BaseException as error:
            self.outcome.set_exception(error)
            for _ in range(world_size if Path(address).exists() else 0):
                Client(address).close()  # ends the wait for ranks that never started

    def run(self, fn, args):
        try:
            for pipe in self.pipes:
                pipe.send_bytes(pickle.dumps((fn, args)))
            return [pickle.loads(pipe.recv_bytes()) for pipe in self.pipes]
        except (EOFError, OSError):
            raise self.outcome.exception() from None

    def stop(self):
        for pipe in self.pipes:
            pipe.send_bytes(b"")
        self.outcome.result()


def _serve(address):
    torch.set_num_threads(1)
    gc.freeze()  # or the collector walks, and so copies, all that the fork server imported
    gc.set_threshold(50_000)
    pipe = Client(address)
    pipe.send(dist.get_rank())
    while job := pipe.recv_bytes():
        fn, args = pickle.loads(job)
        pipe.send_bytes(pickle.dumps(fn(*args)))
