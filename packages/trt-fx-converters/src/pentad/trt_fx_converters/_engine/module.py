"""An engine as a torch module."""

from __future__ import annotations

import os
import threading
from typing import Any

import torch

from .. import _trt
from . import file
from .runtime import Runtime, common_device


class Engine(torch.nn.Module):
    """A built TensorRT engine, from `build` or `load`.

    Call it with CUDA tensors, in any layout. It runs in order on torch's current stream, copies
    nothing to the host, and returns new tensors: one, or a tuple if the network has several
    outputs. It has no gradient. The plan goes to a GPU at the first call there.

    Attributes:
        cuda_graph: set it to True to record a CUDA graph for each set of input shapes and replay
            that. It saves launch time for small networks, at the cost of copying the inputs and
            outputs on the device.
    """

    def __init__(self, _contents: file.Contents) -> None:
        super().__init__()
        self._contents = _contents
        self._runtimes: dict[torch.device, Runtime] = {}
        self._lock = threading.Lock()
        self.cuda_graph = False

    @property
    def plan(self) -> bytes:
        """The serialized engine, as TensorRT's own runtime reads it."""
        return self._contents.plan

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the file that `load` reads: the plan, its inputs and outputs, and a checksum."""
        file.write(path, self._contents)

    def save_plan(self, path: str | os.PathLike[str]) -> None:
        """Writes the bare plan, for TensorRT's own tools and servers."""
        file.write_whole(path, [self.plan])

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, *inputs: Any) -> torch.Tensor | tuple[torch.Tensor, ...]:
        outputs = self._execute(self._contents.signature.bind(inputs))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _execute(self, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        contents = self._contents
        if not torch.cuda.is_available():
            raise RuntimeError(
                "running an engine needs an NVIDIA GPU, and torch sees none. To check a network "
                "on the CPU, use evaluate() or verify()."
            )
        if contents.library != _trt.FLAVOUR:
            raise RuntimeError(
                f"this engine was built by {contents.library}, and {_trt.FLAVOUR} is in use: "
                f"install the former and set PENTAD_TENSORRT={contents.library}, or build again"
            )
        device = common_device(contents.signature.inputs, tensors)
        with self._lock, torch.cuda.device(device), torch.no_grad():
            if device not in self._runtimes:
                self._runtimes[device] = Runtime(contents, device)
            runtime = self._runtimes[device]
            return runtime.replay(tensors) if self.cuda_graph else runtime.run(tensors)

    def extra_repr(self) -> str:
        signature = self._contents.signature
        inputs, outputs = (", ".join(map(str, s)) for s in (signature.inputs, signature.outputs))
        return f"({inputs}) -> ({outputs})"

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_runtimes": {}, "_lock": None}  # type: ignore[no-untyped-call]

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({**state, "_lock": threading.Lock()})  # type: ignore[no-untyped-call]


def load(path: str | os.PathLike[str]) -> Engine:
    """Reads a file that `Engine.save` wrote. No GPU is needed until the engine is called.

    The file holds no pickle, but a plan is GPU code: load only those that you trust.

    Raises:
        ValueError: the file is truncated, damaged, of a later format, or no engine file.
    """
    return Engine(file.read(path))
