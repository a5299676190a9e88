"""From a network to an engine."""

from __future__ import annotations

import os
import re
import warnings
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from .. import _trt
from .._network import Network
from .._trt import trt
from . import file, targets
from . import profiles as optimization
from .module import Engine
from .profiles import Profiles
from .targets import Target


def build(
    network: Network,
    *,
    timing_cache: str | os.PathLike[str] | None = None,
    progress: bool = False,
    workspace: int | None = None,
    optimization_level: int | None = None,
    target: Target = None,
    profiles: Profiles = None,
) -> Engine:
    """Builds a network into an engine, with TF32 off. `tensorrt-rtx` does so without a GPU.

    Args:
        network: from `convert`, or built by hand. Each dynamic axis needs an upper bound.
        timing_cache: for the `tensorrt` flavour, a file of kernel timings that shortens later
            builds. `tensorrt-rtx` times nothing, and warns: see `Engine.runtime_cache`.
        progress: shows a bar for each phase of the build.
        workspace: the most scratch memory that a layer may use, in bytes.
        optimization_level: TensorRT's, from 0 (quickest build) to 5.
        target: the GPUs to run on, such as "sm89", "8.6", "turing" or "current", or a list of them.
            By default `tensorrt-rtx` builds for SM 80, 86, 89, 120 and 121. The `tensorrt` flavour
            builds for the GPU at hand alone.
        profiles: several optimization profiles, in place of the one that `dynamic_shapes` gave.
            Each maps some inputs' names to their `(min, opt, max)` shapes. A call takes the first
            that holds its shapes.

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
    check_settings(workspace, optimization_level, target)
    signature = optimization.with_profiles(network._signature(), profiles)
    if not signature.outputs:
        raise ValueError("the network has no outputs: mark one with Network.output")

    signature.check_bounded()
    architectures = targets.parse(target)

    config = network._builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)
    if workspace is not None:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, workspace)
    if optimization_level is not None:
        config.builder_optimization_level = optimization_level
    if target is not None and _trt.IS_RTX:
        targets.configure(config, architectures)
    cache = None if timing_cache is None else _attach_cache(config, Path(timing_cache))
    made = optimization.add(network._builder, config, signature)
    # torch gives most axes a least length of 0 or 1 unasked, which not every network can take.
    for least in (0, 1, 2):
        narrowed = optimization.at_least(signature, least)
        if least and narrowed == signature:
            continue
        signature = narrowed
        optimization.set_shapes(made, signature)
        plan, errors = _build(network, config, progress)
        if plan is not None:
            break
    else:
        raise RuntimeError(_failure(network, errors))
    if timing_cache is not None and cache is not None:
        file.write_whole(timing_cache, [bytes(cache.serialize())])
    built = network.precision, _trt.FLAVOUR, _trt.VERSION, architectures
    return Engine(file.Contents(bytes(plan), signature, *built, network._state.initial))


def _build(network: Network, config: Any, progress: bool) -> tuple[Any, list[str]]:
    bars = _Bars()
    if progress:
        config.progress_monitor = bars
    try:
        with _trt.logged_errors() as errors:
            return network._builder.build_serialized_network(network.trt, config), errors
    finally:
        bars.close()


def check_settings(workspace: int | None, optimization_level: int | None, target: Target) -> None:
    targets.parse(target)
    if workspace is not None and workspace <= 0:
        raise ValueError(f"workspace={workspace} must be a positive number of bytes")
    if optimization_level is not None and optimization_level not in range(6):
        raise ValueError(f"optimization_level={optimization_level} is not one of 0 to 5")


def _attach_cache(config: Any, path: Path) -> Any:
    if _trt.IS_RTX:
        warnings.warn(
            "timing_cache does nothing with tensorrt-rtx, which compiles its kernels when an "
            "engine first runs: set the engine's runtime_cache to keep those",
            stacklevel=3,
        )
        if not path.exists():  # Scripts and build systems expect the file.
            file.write_whole(path, [])
        return None
    timings = path.read_bytes() if path.exists() else b""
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
    advice = "\nFor Turing, convert with precision='fp16'." if "Turing" in log else ""
    return f"TensorRT could not build the network{place}:\n{log}{advice}"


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
