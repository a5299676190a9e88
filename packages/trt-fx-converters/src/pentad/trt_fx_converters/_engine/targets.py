"""The GPU architectures that an engine is built for."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch

from .. import _trt

Target: TypeAlias = str | int | Sequence[str | int] | None

_FAMILIES = {
    "turing": ("sm75",),
    "ampere": ("sm80", "sm86"),
    "ada": ("sm89",),
    "hopper": ("sm90",),
    "blackwell": ("sm120", "sm121"),
}
# What tensorrt-rtx builds for when it is told nothing: Ampere and later.
RTX_DEFAULT = ("sm80", "sm86", "sm89", "sm120", "sm121")
_USE_TENSORRT = "For H100, H200, B200 and other data-centre GPUs, use the `tensorrt` flavour there"


def of_gpu(device: torch.device | None = None) -> str:
    return "sm{}{}".format(*torch.cuda.get_device_capability(device))


def parse(target: Target) -> tuple[str, ...]:
    """The architectures that an engine built with this `target` runs on."""
    is_rtx = _trt.IS_RTX
    if target is None:
        return RTX_DEFAULT if is_rtx else (of_gpu(),)
    given = [target] if isinstance(target, str | int) else target
    names = [name for each in given for part in str(each).split(",") for name in _names(part)]
    known = _trt.compute_capabilities() if is_rtx else [of_gpu()]
    if not names or set(names) - set(known):
        advice = _USE_TENSORRT if is_rtx else "That flavour builds for the GPU at hand alone"
        raise ValueError(
            f"target={target!r}, but {_trt.FLAVOUR} builds for {', '.join(known)}. {advice}"
        )
    return tuple(dict.fromkeys(names))


def _names(text: str) -> tuple[str, ...]:
    word = text.strip().lower()
    if word == "current":
        if not torch.cuda.is_available():
            raise ValueError(
                "target='current' needs a GPU, and torch sees none: name one, as 'sm89'"
            )
        return (of_gpu(),)
    return _FAMILIES.get(word) or ("sm" + re.sub(r"^sm[_ ]?|\.", "", word),)


def configure(config: Any, targets: tuple[str, ...]) -> None:
    config.num_compute_capabilities = len(targets)
    for index, name in enumerate(targets):
        if not config.set_compute_capability(
            getattr(_trt.trt.ComputeCapability, name.upper()), index
        ):
            raise RuntimeError(f"{_trt.FLAVOUR} {_trt.VERSION} refused the target {name}")


def check(targets: tuple[str, ...], library: str, device: torch.device) -> None:
    """Refuses a GPU that the engine cannot run on. An older file records no targets."""
    is_rtx = library == "tensorrt_rtx"
    targets, own = targets or (RTX_DEFAULT if is_rtx else ()), of_gpu(device)
    if targets and own not in targets:
        advice = "Build it again on this GPU"
        if is_rtx:
            possible = own in _trt.compute_capabilities()
            advice = f"Build it again with target={own!r}" if possible else _USE_TENSORRT
        raise RuntimeError(
            f"this engine was built by {library} for {', '.join(targets)}, and "
            f"{torch.cuda.get_device_name(device)} is {own}. {advice}"
        )
