"""The one module that uses torch's private interfaces, and knows how its versions differ."""

from __future__ import annotations

from typing import Callable

import torch
from torch import Tensor

is_compiling: Callable[[], bool]
if hasattr(getattr(torch, "compiler", None), "is_compiling"):
    is_compiling = torch.compiler.is_compiling
else:  # Before torch 2.3. Later versions deprecate this name.
    is_compiling = torch._utils.is_compiling


def under_function_transform() -> bool:
    """Whether this runs inside `torch.func.grad`, `vmap` or their kin."""
    return torch._C._are_functorch_transforms_active()


def standard_gamma(shape: Tensor, generator: torch.Generator | None) -> Tensor:
    """Gamma draws. `torch.distributions` takes no generator."""
    return torch._standard_gamma(shape, generator)
