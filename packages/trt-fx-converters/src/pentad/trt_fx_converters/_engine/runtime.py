"""Runs a plan on one GPU."""

from __future__ import annotations

import collections
import dataclasses
import functools
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from .. import _trt
from .._signature import Port, Signature
from .._trt import trt
from .file import Contents, write_whole

_GRAPHS_KEPT = 8
_CACHE_MARK = b"pentad runtime cache 1\n"  # and then TensorRT's own bytes
_ALIGNMENT = 256  # bytes; what TensorRT asks of an address, and a view may not have


def common_device(ports: Sequence[Port], tensors: Sequence[torch.Tensor]) -> torch.device:
    if not tensors:
        return torch.device("cuda", torch.cuda.current_device())
    for port, tensor in zip(ports, tensors, strict=True):
        if tensor.device.type != "cuda" or tensor.device != tensors[0].device:
            raise ValueError(
                f"input {port.name!r} is on {tensor.device}: move all inputs to one CUDA device"
            )
    return tensors[0].device


def bindable(tensor: torch.Tensor) -> torch.Tensor:
    """`tensor`, or a copy on its device if TensorRT could not read it where it lies."""
    if tensor.is_contiguous() and not tensor.is_neg() and tensor.data_ptr() % _ALIGNMENT == 0:
        return tensor
    return torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device).copy_(tensor)


class Bindings:
    """Points an execution context at torch tensors, and tells it of shapes only as they change."""

    def __init__(
        self, context: Any, signature: Signature, device: torch.device, settings: Any = None
    ) -> None:
        self._context, self._signature, self._device = context, signature, device
        self._settings = settings  # which must live as long as the context
        self._input_shapes: list[torch.Size] | None = None
        self._output_shapes: list[tuple[int, ...]] = []
        # An empty tensor has a null address, which TensorRT refuses.
        self._spare = torch.empty(_ALIGNMENT, dtype=torch.uint8, device=device)

    def launch(
        self, inputs: Sequence[torch.Tensor], stream: int, outputs: list[torch.Tensor] | None = None
    ) -> list[torch.Tensor]:
        """Queues one run on `stream`, and gives the tensors that it will fill.

        The state comes last among both.
        """
        signature = self._signature
        with _trt.logged_errors() as errors:
            self._set_shapes([tensor.shape for tensor in inputs], errors)
            outputs = outputs or self._new_outputs(inputs)
            ports = [*signature.all_inputs, *signature.all_outputs]
            for port, tensor in zip(ports, [*inputs, *outputs], strict=True):
                address = (tensor if tensor.numel() else self._spare).data_ptr()
                if not self._context.set_tensor_address(port.name, address):
                    raise RuntimeError(f"TensorRT cannot bind {port.name!r}: {' '.join(errors)}")
            if not self._context.execute_async_v3(stream):
                raise RuntimeError(f"TensorRT could not run the engine: {' '.join(errors)}")
        return outputs

    def _new_outputs(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        signature = self._signature
        outputs = [
            torch.empty(shape, dtype=port.dtype, device=self._device)
            for port, shape in zip(signature.outputs, self._output_shapes, strict=True)
        ]
        state = zip(signature.state, inputs[len(signature.inputs) :], strict=True)
        return outputs + [
            x if p.name in signature.in_place else torch.empty_like(x) for p, x in state
        ]

    def check_capturable(self, stream: int) -> None:
        """tensorrt-rtx swaps a dynamic engine's kernels as it runs, under any recorded graph."""
        is_dynamic = any(not isinstance(n, int) for p in self._signature.inputs for n in p.shape)
        if _trt.IS_RTX and (is_dynamic or not self._context.is_stream_capturable(stream)):
            raise RuntimeError(
                "this tensorrt-rtx engine cannot be part of a CUDA graph that you capture: call it "
                "outside that, with engine.cuda_graph = True, or build it with static shapes"
            )

    def _set_shapes(self, shapes: list[torch.Size], errors: list[str]) -> None:
        if shapes == self._input_shapes:
            return
        self._input_shapes = None
        context, signature = self._context, self._signature
        pairs = zip(signature.all_inputs, shapes, strict=True)
        accepted = all(context.set_input_shape(port.name, tuple(shape)) for port, shape in pairs)
        outputs = [context.get_tensor_shape(port.name) for port in signature.outputs]
        if (
            not accepted
            or errors
            or any(dims.__len__() < 0 or -1 in tuple(dims) for dims in outputs)
        ):
            given = ", ".join(str(tuple(shape)) for shape in shapes)
            raise ValueError(f"the engine cannot run on shapes {given}: {' '.join(errors)}")
        self._input_shapes, self._output_shapes = shapes, [tuple(dims) for dims in outputs]


@dataclasses.dataclass
class _Recording:
    graph: torch.cuda.CUDAGraph | None  # None where TensorRT keeps the graph itself
    inputs: list[torch.Tensor]
    outputs: list[torch.Tensor]
    bindings: Bindings  # a graph reads the state of the context that it was recorded from


class _KernelCache:
    """tensorrt-rtx's compiled kernels, read from a file. Those of new shapes are saved at exit."""

    def __init__(self, engine: Any, path: Path) -> None:
        self._config = engine.create_runtime_config()
        self.kernels = self._config.create_runtime_cache()
        stored = path.read_bytes() if path.exists() else b""
        if stored and not stored.startswith(_CACHE_MARK):
            raise ValueError(f"{path} is not a runtime cache: delete it, or name another file")
        if stored:
            with _trt.logged_errors():  # Another GPU's or driver's is refused, and compiled anew.
                self.kernels.deserialize(stored[len(_CACHE_MARK) :])
        self.save = functools.partial(_save_kernels, self.kernels, path)
        weakref.finalize(self, self.save)


def _save_kernels(kernels: Any, path: Path) -> None:
    write_whole(path, [_CACHE_MARK, bytes(kernels.serialize())])


class Runtime:
    """The deserialized engine of one device, which must be the current one in every call."""

    def __init__(self, contents: Contents, device: torch.device, cache: Path | None = None) -> None:
        self._signature, self._device = contents.signature, device
        with _trt.logged_errors() as errors:
            self._runtime = trt.Runtime(_trt.LOGGER)
            self._engine = self._runtime.deserialize_cuda_engine(contents.plan)
        if self._engine is None:
            raise RuntimeError(
                f"{_trt.FLAVOUR} {_trt.VERSION} cannot load this engine, which version "
                f"{contents.library_version} built: build it again here. {' '.join(errors)}"
            )
        self._cache = None if cache is None else _KernelCache(self._engine, cache)
        self._bindings: dict[int, Bindings] = {}  # by profile
        self._recordings: collections.OrderedDict[Any, _Recording] = collections.OrderedDict()
        self._stream: torch.cuda.Stream | None = None
        self._side, self._finished = torch.cuda.Stream(), torch.cuda.Event()

    def run(
        self, tensors: Sequence[torch.Tensor], state: Sequence[torch.Tensor] = ()
    ) -> list[torch.Tensor]:
        profile = self._signature.profile_of(tensors)
        if profile not in self._bindings:
            self._bindings[profile] = self._new_bindings(profile)
        bindings, stream = self._bindings[profile], self._take_turn()
        if torch.cuda.is_current_stream_capturing():
            bindings.check_capturable(stream.cuda_stream)
        results = self._launch(bindings, [*map(bindable, tensors), *state], stream)
        outputs = self._advance(state, results)
        self._end_turn(stream)
        return outputs

    def _advance(
        self, state: Sequence[torch.Tensor], results: list[torch.Tensor]
    ) -> list[torch.Tensor]:
        """Stores what TensorRT could not write in place, and gives the user's outputs."""
        count = len(self._signature.outputs)
        for port, old, new in zip(self._signature.state, state, results[count:], strict=True):
            if port.name not in self._signature.in_place:
                old.copy_(new)
        return results[:count]

    def _launch(
        self,
        bindings: Bindings,
        inputs: list[torch.Tensor],
        stream: torch.cuda.Stream,
        outputs: list[torch.Tensor] | None = None,
    ) -> list[torch.Tensor]:
        if stream.cuda_stream:
            return bindings.launch(inputs, stream.cuda_stream, outputs)
        # On the default stream, TensorRT would make the host wait for the whole device.
        self._side.wait_stream(stream)
        outputs = bindings.launch(inputs, self._side.cuda_stream, outputs)
        stream.wait_stream(self._side)
        return outputs

    def replay(
        self, tensors: Sequence[torch.Tensor], state: Sequence[torch.Tensor] = ()
    ) -> list[torch.Tensor]:
        if torch.cuda.is_current_stream_capturing():  # the caller is recording a larger graph
            return self.run(tensors, state)
        stream = self._take_turn()
        key = (*(tensor.shape for tensor in tensors), *(each.data_ptr() for each in state))
        if key not in self._recordings:
            self._recordings[key] = self._record(tensors, state)
            if len(self._recordings) > _GRAPHS_KEPT:
                stream.synchronize()
                self._recordings.popitem(last=False)
        self._recordings.move_to_end(key)
        recording = self._recordings[key]
        for fixed, tensor in zip(recording.inputs, tensors, strict=False):
            fixed.copy_(tensor)
        if recording.graph is None:
            with torch.inference_mode(False):
                given = recording.inputs, stream, recording.outputs
                recording.outputs = self._launch(recording.bindings, *given)
        else:
            recording.graph.replay()
        outputs = [each.clone() for each in self._advance(state, recording.outputs)]
        self._end_turn(stream)
        return outputs

    def _record(self, tensors: Sequence[torch.Tensor], state: Sequence[torch.Tensor]) -> _Recording:
        profile, side = self._signature.profile_of(tensors), self._side
        bindings = self._new_bindings(profile, with_graphs=True)
        with torch.inference_mode(False):  # later calls write to these, in either mode
            inputs = [each.clone(memory_format=torch.contiguous_format) for each in tensors]
            inputs += state
            if _trt.IS_RTX:
                # It records for itself, once the kernels for these shapes are compiled, so long as
                # the addresses stay. A graph of ours would hold its first, provisional kernels.
                return _Recording(None, inputs, [], bindings)
            graph = torch.cuda.CUDAGraph()
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                # The first run at new shapes does work that cannot be recorded. It writes to a
                # KV cache only what the replay will write again.
                bindings.launch(inputs, side.cuda_stream)
            side.synchronize()
            with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
                outputs = bindings.launch(inputs, side.cuda_stream)
        return _Recording(graph, inputs, outputs, bindings)

    def _new_bindings(self, profile: int, with_graphs: bool = False) -> Bindings:
        settings = []
        if _trt.IS_RTX:
            settings.append(config := self._engine.create_runtime_config())
            if with_graphs:
                config.cuda_graph_strategy = trt.CudaGraphStrategy.WHOLE_GRAPH_CAPTURE
            if self._cache is not None:
                config.set_runtime_cache(self._cache.kernels)
        with _trt.logged_errors() as errors:
            context = self._engine.create_execution_context(*settings)
            if context is not None and profile:
                if not context.set_optimization_profile_async(profile, self._side.cuda_stream):
                    context = None
                self._side.synchronize()
        if self._cache is not None:
            self._cache.save()
        if context is None:
            raise RuntimeError(f"TensorRT could not prepare the engine: {' '.join(errors)}")
        return Bindings(context, self._signature, self._device, settings)

    def _take_turn(self) -> torch.cuda.Stream:
        """A context has one scratch memory, so a run on a new stream waits for the last."""
        stream = torch.cuda.current_stream()
        switched = self._stream is not None and stream != self._stream
        if switched and not torch.cuda.is_current_stream_capturing():
            stream.wait_event(self._finished)
        return stream

    def _end_turn(self, stream: torch.cuda.Stream) -> None:
        if not torch.cuda.is_current_stream_capturing():
            self._finished.record(stream)
            self._stream = stream
