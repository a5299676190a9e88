"""Real workers on loopback, which stay up and run the functions that a test sends them."""

import contextlib
import json
import multiprocessing
import os
import socket
import traceback

import pytest

# Forked from a process that has imported TensorFlow and not started it, a worker is up at once.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["pentad.sparse_embedding"])
# Or each xdist worker would start its own fork server and clusters.
IN_ONE_TEST_PROCESS = pytest.mark.xdist_group("workers")
_PATIENCE_SECONDS = 600


def _serve(pipe, addresses, rank, timeout):
    import tensorflow as tf

    task = {"type": "worker", "index": rank}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": {"worker": addresses}, "task": task})
    options = tf.distribute.experimental.CommunicationOptions(timeout_seconds=timeout)
    strategy = tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
    pipe.send((True, None))
    while True:
        function, arguments = pipe.recv()
        try:
            pipe.send((True, function(strategy, rank, *arguments)))
        except BaseException:
            pipe.send((False, traceback.format_exc()))


def _free_addresses(count):
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [f"127.0.0.1:{server.getsockname()[1]}" for server in servers]


class Cluster:
    def __init__(self, size, timeout=120):
        self.size, self.processes, self._pipes = size, [], []
        addresses = _free_addresses(size)
        for rank in range(size):
            near, far = PROCESSES.Pipe()
            arguments = (far, addresses, rank, timeout)
            self.processes.append(PROCESSES.Process(target=_serve, args=arguments, daemon=True))
            self.processes[-1].start()
            far.close()
            self._pipes.append(near)
        self._answers(range(size))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
        for process in self.processes:
            process.join()

    def run(self, function, *arguments, ranks=None):
        """What `function(strategy, rank, *arguments)` returns on each worker."""
        ranks = range(self.size) if ranks is None else ranks
        self.start(function, *arguments, ranks=ranks)
        return self._answers(ranks)

    def start(self, function, *arguments, ranks=None):
        for rank in range(self.size) if ranks is None else ranks:
            self._pipes[rank].send((function, arguments))

    def _answers(self, ranks):
        answers = []
        for rank in ranks:
            assert self._pipes[rank].poll(_PATIENCE_SECONDS), f"worker {rank} hangs"
            answers.append(self._pipes[rank].recv())
        errors = [answer for succeeded, answer in answers if not succeeded]
        assert not errors, "\n".join(errors)
        return [answer for _, answer in answers]
