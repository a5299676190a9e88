"""Ends a collective that has waited too long.

TensorFlow's own `timeout_seconds` leaves a thread asleep for the whole timeout after every call, so
a training loop would run out of threads within a minute.
"""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Callable

import tensorflow as tf
from tensorflow.python.eager import context

from .._binding.library import HOST, new_handle

_IDLE = 0.0


class Watchdog:
    """Times collectives from a thread of its own.

    Attributes:
        token: a variable that holds when the running collective began. Functions run the operators
            that take it in program order.
    """

    def __init__(self, timeout: float) -> None:
        with tf.init_scope(), tf.device(HOST):
            self.token = new_handle(dtype=tf.float64)
            self._note(tf.constant(_IDLE, tf.float64))
        stop = threading.Event()
        thread = threading.Thread(target=_watch, args=(self.token, timeout, stop), daemon=True)
        thread.start()
        weakref.finalize(self, _end, thread, stop)

    def timed(self, collective: Callable[..., tf.Tensor], value: tf.Tensor) -> tf.Tensor:
        """`collective(input=value)`. The wait counts from when `value` is ready."""
        with tf.control_dependencies([value]):
            began = self._note(tf.timestamp())
        with tf.control_dependencies([began]):
            result = collective(input=value, ordering_token=[self.token])
        with tf.control_dependencies([result]):
            self._note(tf.constant(_IDLE, tf.float64))
        return result

    def _note(self, value: tf.Tensor) -> tf.Operation | None:
        return tf.raw_ops.AssignVariableOp(resource=self.token, value=value)


def _watch(token: tf.Tensor, timeout: float, stop: threading.Event) -> None:
    watched, since = _IDLE, 0.0
    while not stop.wait(min(timeout / 20, 1.0)):
        with tf.device(HOST):
            began = float(tf.raw_ops.ReadVariableOp(resource=token, dtype=tf.float64))
        if began == _IDLE or began != watched:
            watched, since = began, time.monotonic()
        elif time.monotonic() - since >= timeout:
            context.context().abort_collective_ops(
                tf.errors.DEADLINE_EXCEEDED,
                f"waited {timeout:g} s for the other workers: one is dead, is stalled or skipped a "
                "call. Restart all of them from the last checkpoint. To wait longer, raise "
                "timeout_seconds in the strategy's CommunicationOptions",
            )
            return


def _end(thread: threading.Thread, stop: threading.Event) -> None:
    """A thread that is inside TensorFlow when Python exits would crash the process."""
    stop.set()
    if thread is not threading.current_thread():
        thread.join()
