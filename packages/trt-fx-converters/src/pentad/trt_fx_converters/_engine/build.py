"""From a network to an engine."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

import torch
from tqdm.auto import tqdm

from .. import _trt
from .._network import Network
from .._signature import Axis, Signature
from .._trt import trt
from . import file
from .module import Engine


def build(
    network: Network,
    *,
    timing_cache: str | os.PathLike[str] | None = None,
    progress: bool = False,
    workspace: int | None = None,
    optimization_level: int | None = None,
) -> Engine:
    """Builds a network into an engine, with TF32 off. `tensorrt-rtx` does so without a GPU.

    Args:
        network: from `convert`, or built by hand. Each dynamic axis needs an upper bound.
        timing_cache: a file of kernel timings, read if it exists and written after the build.
            It shortens later builds on a GPU. Without one nothing is timed, and it stays empty.
        progress: shows a bar for each phase of the build.
        workspace: the most scratch memory that a layer may use, in bytes.
        optimization_level: TensorRT's, from 0 (quickest build) to 5.

    Raises:
        RuntimeError: the build failed. The message is TensorRT's own, with the nodes it names.

    Examples:
        >>> import torch
        >>> import pentad.trt_fx_converters as tfc
        >>> tfc.build(tfc.convert(torch.nn.Linear(4, 2), (torch.randn(3, 4),)))
        Engine((input: float32[3, 4]) -> (output_0: float32[3, 2]))
    """
    if not isinstance(network, Network):
        raise TypeError(f"expected a Network, as convert() gives, not {type(network).__name__}")
    check_settings(workspace, optimization_level)
    signature = network._signature()
    if not signature.outputs:
        raise ValueError("the network has no outputs: mark one with Network.output")

    config = network._builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)
    if workspace is not None:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, workspace)
    if optimization_level is not None:
        config.builder_optimization_level = optimization_level
    _add_profile(network._builder, config, signature)
    cache = None if timing_cache is None else _attach_cache(config, Path(timing_cache))
    bars = _Bars()
    if progress:
        config.progress_monitor = bars
    try:
        with _trt.logged_errors() as errors:
            plan = network._builder.build_serialized_network(network.trt, config)
    finally:
        bars.close()
    if plan is None:
        raise RuntimeError(_failure(network, errors))
    if timing_cache is not None and cache is not None:
        # Without a GPU nothing was timed, and TensorRT could not read its own file back.
        timings = bytes(cache.serialize()) if torch.cuda.is_available() else b""
        file.write_whole(timing_cache, [timings])
    return Engine(
        file.Contents(bytes(plan), signature, network.precision, _trt.FLAVOUR, _trt.VERSION)
    )


def check_settings(workspace: int | None, optimization_level: int | None) -> None:
    if workspace is not None and workspace <= 0:
        raise ValueError(f"workspace={workspace} must be a positive number of bytes")
    if optimization_level is not None and optimization_level not in range(6):
        raise ValueError(f"optimization_level={optimization_level} is not one of 0 to 5")


def _add_profile(builder: Any, config: Any, signature: Signature) -> None:
    dynamic = [p for p in signature.inputs if any(isinstance(axis, Axis) for axis in p.shape)]
    if not dynamic:
        return
    signature.check_bounded()
    profile = builder.create_optimization_profile()
    for port in dynamic:
        rows = [axis[:3] if isinstance(axis, Axis) else (axis,) * 3 for axis in port.shape]
        profile.set_shape(port.name, *zip(*rows, strict=True))
    config.add_optimization_profile(profile)


def _attach_cache(config: Any, path: Path) -> Any:
    timings = path.read_bytes() if path.exists() else b""
    if timings and not torch.cuda.is_available():
        raise ValueError(f"reading the timing cache {path} needs a GPU: leave out timing_cache")
    with _trt.logged_errors() as errors:
        cache = config.create_timing_cache(timings)
        if cache is None or errors or not config.set_timing_cache(cache, False):
            raise ValueError(
                f"{path} is not a timing cache of this TensorRT and GPU: delete it, or name "
                f"another file. {' '.join(errors)}"
            )
    return cache


def _failure(network: Network, errors: list[str]) -> str:
    log = "\n".join(dict.fromkeys(errors)) or "TensorRT logged no reason."
    made = {network.trt.get_layer(index).metadata for index in range(network.trt.num_layers)}
    named = [name for name in dict.fromkeys(re.findall(r"(\w+)/\d+", log)) if name in made]
    place = f" at node {', '.join(named)}" if named else ""
    return f"TensorRT could not build the network{place}:\n{log}"


class _Bars(trt.IProgressMonitor):  # type: ignore[misc]
    """One bar for each phase in progress."""

    def __init__(self) -> None:
        super().__init__()
        self._open: dict[str, Any] = {}

    def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
        self._open[phase_name] = tqdm(desc=phase_name, total=num_steps, leave=not parent_phase)

    def step_complete(self, phase_name: str, step: int) -> bool:
        if phase_name in self._open:
            bar = self._open[phase_name]
            bar.update(step + 1 - bar.n)
        return True

    def phase_finish(self, phase_name: str) -> None:
        if phase_name in self._open:
            bar = self._open.pop(phase_name)
            bar.update(bar.total - bar.n)
            bar.close()

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()
