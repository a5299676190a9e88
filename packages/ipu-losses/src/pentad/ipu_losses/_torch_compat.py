"""The one module that uses torch's private interfaces, and knows how its versions differ."""

from __future__ import annotations

import ctypes
import warnings
from typing import Any, Callable

import torch
from torch import Tensor
from torch.autograd import forward_ad

is_compiling: Callable[[], bool]
if hasattr(getattr(torch, "compiler", None), "is_compiling"):
    is_compiling = torch.compiler.is_compiling
else:  # Before torch 2.3. Later versions deprecate this name.
    is_compiling = torch._utils.is_compiling

# From torch 2.7, which is the first that tells compiling from exporting.
HAS_CUSTOM_OPERATORS = hasattr(getattr(torch, "compiler", None), "is_exporting")


def is_exporting() -> bool:
    # In torch 2.11 the public function is true under `torch.compile` as well.
    flag: bool | None = getattr(torch.compiler, "_is_exporting_flag", None)
    return torch.compiler.is_exporting() if flag is None else flag


def under_function_transform() -> bool:
    """Whether this runs inside `torch.func.grad`, `vmap` or their kin, or forward-mode autograd."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def under_make_fx() -> bool:
    if not torch._C._len_torch_dispatch_stack():
        return False
    modes = torch.utils._python_dispatch._get_current_dispatch_mode_stack()
    return any(type(mode).__name__ == "ProxyTorchDispatchMode" for mode in modes)


def has_memory(tensor: Tensor) -> bool:
    """False for a subclass, which may only wrap others, and for a batch of upstream gradients."""
    return type(tensor) in (Tensor, torch.nn.Parameter) and torch._C._has_storage(tensor)


def has_output_hooks(module: torch.nn.Module) -> bool:
    return bool(module._forward_hooks)


def openmp_entry() -> int:
    """The address of `GOMP_parallel` in the OpenMP runtime that torch has loaded, or 0."""
    entry = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    return 0 if entry is None else ctypes.cast(entry, ctypes.c_void_p).value or 0


def custom_operator(name: str, schema: str, run: Any, fake: Any, reads_values: bool = False) -> Any:
    """`run` as the operator `pentad_losses::<name>`, or None on a torch that is too old."""
    if not HAS_CUSTOM_OPERATORS:
        return None
    tag = getattr(torch.Tag, "cudagraph_unsafe", None)
    tags: Any = {"tags": (tag,)} if reads_values and tag is not None else {}
    operator = torch.library.custom_op(
        f"pentad_losses::{name}", run, mutates_args=(), schema=schema, **tags
    )
    operator.register_fake(fake)
    return operator


def warn(message: str) -> None:
    """Warns from within a loss. `torch.compile` calls this while tracing, and keeps one graph."""
    warnings.warn(message, stacklevel=4)


warn._dynamo_marked_constant = True  # type: ignore[attr-defined]


def standard_gamma(shape: Tensor, generator: torch.Generator | None) -> Tensor:
    """Gamma draws. `torch.distributions` takes no generator."""
    return torch._standard_gamma(shape, generator)
