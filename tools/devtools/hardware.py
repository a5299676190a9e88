"""Finds out which hardware targets this machine has, and what an absent one lacks."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import sys

TARGETS = ("cpu", "cuda", "tensorrt", "ipu")


def missing(target: str, devices: int = 1) -> str | None:
    """What `target` lacks here, or None if tests that need `devices` of it can run."""
    if target == "cpu":
        return None
    if target == "ipu":
        if _installed("poptorch"):
            return None
        return "PopTorch is not installed: it comes with Graphcore's Poplar SDK"
    if target not in TARGETS:
        raise ValueError(f"target={target!r} is not one of {', '.join(TARGETS)}")
    count, problem = _usable_gpus()
    if problem:
        return problem
    if count < devices:
        return f"{devices} NVIDIA GPUs are needed and {count} found"
    if target == "tensorrt" and not (_installed("tensorrt") or _installed("tensorrt_rtx")):
        return "TensorRT is not installed: install tensorrt or tensorrt-rtx"
    return None


def driver_gpus() -> int:
    return len(gpu_names())


def gpu_names() -> list[str]:
    """The GPUs that NVIDIA's driver reports, whatever framework is installed."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return []
    count, device, name = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(256)
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    names = []
    for index in range(count.value):
        driver.cuDeviceGet(ctypes.byref(device), index)
        driver.cuDeviceGetName(name, len(name), device)
        names.append(name.value.decode())
    return names


def _installed(module: str) -> bool:
    """A folder of type stubs has no origin."""
    return getattr(importlib.util.find_spec(module), "origin", None) is not None


@functools.lru_cache(maxsize=None)
def _usable_gpus() -> tuple[int, str | None]:
    if not driver_gpus():
        return 0, "no NVIDIA GPU: the CUDA driver is not installed or reports no device"
    if _installed("torch"):
        import torch

        framework, count = "torch", torch.cuda.device_count()
    elif _installed("tensorflow"):
        import tensorflow as tf

        framework, count = "TensorFlow", len(tf.config.list_physical_devices("GPU"))
    else:
        return 0, "neither torch nor TensorFlow is installed"
    return count, None if count else f"this {framework} cannot use the GPU: install a CUDA build"
