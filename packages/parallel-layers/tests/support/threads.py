"""Simulated ranks: threads on torch's in-process backend, with point-to-point messages added."""

import queue
import threading
from collections import defaultdict
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from functools import cache

import torch
import torch.distributed as dist
from torch.testing._internal.distributed import multi_threaded_pg as backend

_PATIENCE_SECONDS = 300
_worlds = {}
_local = threading.local()


def on_threads(world_size, fn, *args):
    """Like `launch`, on threads. They share torch's generator, so `fn` must not rely on it."""
    _install()
    inboxes = _worlds.pop(world_size, None) or _start(world_size)
    futures = [Future() for _ in inboxes]
    for inbox, future in zip(inboxes, futures, strict=True):
        inbox.put((future, fn, args))
    done, waiting = wait(futures, _PATIENCE_SECONDS, FIRST_EXCEPTION)
    errors = [future.exception() for future in futures if future in done and future.exception()]
    if errors or waiting:  # this world is abandoned, with any thread that is stuck in it
        backend.ProcessLocalGroup.reset()
        raise errors[0] if errors else TimeoutError(f"{len(waiting)} ranks hang")
    _worlds[world_size] = inboxes
    return [future.result() for future in futures]


def _start(world_size):
    store, queues = dist.HashStore(), _Queues()
    inboxes = [queue.SimpleQueue() for _ in range(world_size)]
    for rank, inbox in enumerate(inboxes):
        arguments = (rank, world_size, store, queues, inbox)
        threading.Thread(target=_serve, args=arguments, daemon=True).start()
    return inboxes


def _serve(rank, world_size, store, queues, inbox):
    _local.queues = queues
    dist.init_process_group("threaded", rank=rank, world_size=world_size, store=store)
    while True:
        future, fn, args = inbox.get()
        try:
            future.set_result(fn(*args))
        except BaseException as error:
            future.set_exception(error)


class _Queues:
    def __init__(self):
        self._queues, self._lock = defaultdict(queue.SimpleQueue), threading.Lock()

    def get(self, *address):
        with self._lock:
            return self._queues[address]


class _Work:
    def __init__(self, wait=lambda: None):
        self.wait = wait


def _send(group, tensors, peer, tag):
    """Like gloo, match sends and receives in the order in which they were posted."""
    _local.queues.get("sent", group.rank(), peer, tag).put(tensors[0].detach().clone())
    return _Work()


def _recv(group, tensors, peer, tag):
    sent = _local.queues.get("sent", peer, group.rank(), tag)
    posted = _local.queues.get("posted", peer, group.rank(), tag)
    filled = threading.Event()
    posted.put((tensors[0], filled))

    def finish():
        while not filled.is_set():
            buffer, flag = posted.get()
            message = sent.get().view(-1)  # which may be shorter than the buffer
            buffer.detach().view(-1)[: len(message)].copy_(message)
            flag.set()

    return _Work(finish)


@cache
def _install():
    torch._C._distributed_c10d._set_thread_isolation_mode(True)
    dist.distributed_c10d._world = backend.ThreadLocalWorld()
    backend.ProcessLocalGroup.send, backend.ProcessLocalGroup.recv = _send, _recv
