"""Plays TensorRT's execution context and CUDA's streams, which exist only on a GPU.

The context keeps to the documented protocol: it reads and writes the addresses that it was given.
The evaluator computes.
"""

import contextlib
import ctypes
import itertools
import types

import torch

from pentad.trt_fx_converters._engine import module, runtime
from pentad.trt_fx_converters._evaluator import Evaluator
from pentad.trt_fx_converters._signature import next_name


class Context:
    def __init__(self, network, calls):
        self.network, self.signature = network, network._signature()
        self.evaluator, self.profile = Evaluator(network, with_state=True), 0
        self.shapes, self.addresses, self.calls, self.failing = {}, {}, calls, None

    def _note(self, call):
        self.calls.append(call)
        return call != self.failing

    def set_input_shape(self, name, shape):
        self.shapes[name] = shape
        return self._note("shape")

    def set_optimization_profile_async(self, index, stream):
        self.profile = index
        return self._note("profile")

    def get_tensor_shape(self, name):
        zeros = [torch.zeros(self.shapes[p.name], dtype=p.dtype) for p in self.signature.all_inputs]
        for port, result in zip(self.signature.all_outputs, self.evaluator.run(zeros), strict=True):
            self.shapes[port.name] = result.shape
        return self.shapes[name]

    def set_tensor_address(self, name, address):
        self.addresses[name] = address
        return bool(address) and self._note("address")

    def execute_async_v3(self, stream):
        for name in self.signature.in_place:
            assert self.addresses[name] == self.addresses[next_name(name)]
        inputs = [self._memory(port).clone() for port in self.signature.all_inputs]
        for port, result in zip(
            self.signature.all_outputs, self.evaluator.run(inputs), strict=True
        ):
            self._memory(port).copy_(result)
        return self._note(f"run on {stream}")

    def _memory(self, port):
        like = torch.empty(self.shapes[port.name], dtype=port.dtype)
        if not like.numel():
            return like
        memory = (ctypes.c_char * like.nbytes).from_address(self.addresses[port.name])
        return torch.frombuffer(memory, dtype=port.dtype).view(like.shape)


class Kernels:
    """A runtime cache."""

    stored = None

    def serialize(self):
        return b"kernels"

    def deserialize(self, stored):
        self.stored = stored


class Gpu:
    """Lets the engines of one network run on CPU tensors, and notes each call in `calls`."""

    def __init__(self, network, monkeypatch):
        self.network, self.calls, self.contexts = network, [], []
        self.capability, self.is_capturing, self.kernels = (8, 9), False, Kernels()
        self._numbers = itertools.count()
        self.current = self.stream()
        replacements = {
            "is_available": lambda: True,
            "is_current_stream_capturing": lambda: self.is_capturing,
            "current_stream": lambda: self.current,
            "device": lambda device: contextlib.nullcontext(),
            "stream": lambda stream: contextlib.nullcontext(),
            "get_device_capability": lambda device=None: self.capability,
            "get_device_name": lambda device=None: "the GPU",
            "Stream": self.stream,
            "Event": self._event,
            "CUDAGraph": types.SimpleNamespace,
            "graph": self._capture,
        }
        for name, replacement in replacements.items():
            monkeypatch.setattr(torch.cuda, name, replacement)
        engine = types.SimpleNamespace(
            create_execution_context=self._context, create_runtime_config=self._config
        )
        loader = types.SimpleNamespace(deserialize_cuda_engine=lambda plan: engine)
        monkeypatch.setattr(runtime.trt, "Runtime", lambda logger: loader)
        monkeypatch.setattr(module, "common_device", lambda *_: torch.device("cpu"))

    def stream(self):
        number = next(self._numbers)

        def wait(other):
            self.calls.append(f"{number} waits for {other.cuda_stream}")

        return types.SimpleNamespace(
            cuda_stream=number, wait_stream=wait, wait_event=wait, synchronize=lambda: None
        )

    def _event(self):
        event = types.SimpleNamespace()
        event.record = lambda stream: setattr(event, "cuda_stream", stream.cuda_stream)
        return event

    def _config(self):
        config = types.SimpleNamespace(create_runtime_cache=lambda: self.kernels)
        config.set_runtime_cache = lambda cache: setattr(config, "cache", cache)
        return config

    def _context(self, config=None):
        self.contexts.append(Context(self.network, self.calls))
        self.contexts[-1].config = config
        return self.contexts[-1]

    @contextlib.contextmanager
    def _capture(self, graph, **settings):
        yield
        context = self.contexts[-1]
        graph.replay = lambda: context.execute_async_v3("a graph")
