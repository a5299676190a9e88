"""An engine as a torch module."""

from __future__ import annotations

import os
import threading
from pathlib import Path
from typing import Any

import torch

from .. import _trt
from .._state import State
from . import file, targets
from .runtime import Runtime, common_device


class Engine(torch.nn.Module):
    """A built TensorRT engine, from `build` or `load`.

    Call it with CUDA tensors, in any layout. It runs in order on torch's current stream, copies
    nothing to the host, and returns new tensors: one, or a tuple if the network has several
    outputs. It has no gradient. The plan goes to a GPU at the first call there.

    The buffers that the model changed are its `state`, which stays on the device and which each
    call updates in place.

    Attributes:
        cuda_graph: set it to True to record a CUDA graph for each set of input shapes and replay
            that. It saves launch time for small networks, at the cost of copying the inputs and
            outputs on the device.
        runtime_cache: with `tensorrt-rtx`, a file that keeps the kernels which it compiles at the
            first calls, so that a later process starts sooner. Set it before the first call.
    """

    def __init__(self, _contents: file.Contents) -> None:
        super().__init__()
        self._contents = _contents
        self._runtimes: dict[torch.device, Runtime] = {}
        self._lock = threading.Lock()
        self.cuda_graph = False
        self._runtime_cache: Path | None = None
        self._state = State(_contents.signature.state, _contents.initial)

    @property
    def state(self) -> dict[str, torch.Tensor]:
        """The state's own tensors, by the buffers' names. They are on the last call's device."""
        return self._state.by_name()

    def reset(self) -> None:
        """Gives the state the values that it had when the model was converted."""
        with self._lock:
            self._state.reset()

    @property
    def targets(self) -> tuple[str, ...]:
        """The GPU architectures that it runs on, such as "sm89". Empty if its file does not say."""
        return self._contents.targets

    @property
    def runtime_cache(self) -> Path | None:
        return self._runtime_cache

    @runtime_cache.setter
    def runtime_cache(self, path: str | os.PathLike[str] | None) -> None:
        if path is not None and self._contents.library != "tensorrt_rtx":
            raise ValueError(
                "runtime_cache is for tensorrt-rtx: give build() a timing_cache instead"
            )
        if self._runtimes:
            raise RuntimeError("runtime_cache must be set before the engine's first call")
        self._runtime_cache = None if path is None else Path(path).absolute()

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
    def forward(self, *inputs: Any, **named: Any) -> torch.Tensor | tuple[torch.Tensor, ...]:
        signature = self._contents.signature
        tensors = signature.bind(signature.positional(inputs, named))
        signature.profile_of(tensors)
        outputs = self._execute(tensors)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _execute(self, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        contents = self._contents
        if not torch.cuda.is_available():
            raise RuntimeError(
                "running an engine needs an NVIDIA GPU, and torch sees none. To check a network "
                "on the CPU, use evaluate() or verify(), or pass runtime='evaluator' to "
                "compile() or causal_lm()."
            )
        if contents.library != _trt.FLAVOUR:
            raise RuntimeError(
                f"this engine was built by {contents.library}, and {_trt.FLAVOUR} is in use: "
                f"install the former and set PENTAD_TENSORRT={contents.library}, or build again"
            )
        device = common_device(contents.signature.inputs, tensors)
        with self._lock, torch.cuda.device(device), torch.no_grad():
            if device not in self._runtimes:
                targets.check(contents.targets, contents.library, device)
                self._runtimes[device] = Runtime(contents, device, self._runtime_cache)
            runtime = self._runtimes[device]
            state = self._state.for_call(contents.signature.inputs, tensors, device)
            return (runtime.replay if self.cuda_graph else runtime.run)(tensors, state)

    def extra_repr(self) -> str:
        signature = self._contents.signature
        inputs, outputs = (", ".join(map(str, s)) for s in (signature.inputs, signature.outputs))
        return f"({inputs}) -> ({outputs})"

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_runtimes": {}, "_lock": None}  # type: ignore[no-untyped-call]

    def __setstate__(self, state: dict[str, Any]) -> None:
        older = {"_runtime_cache": None, "_state": State()}
        super().__setstate__({**older, **state, "_lock": threading.Lock()})  # type: ignore[no-untyped-call]
