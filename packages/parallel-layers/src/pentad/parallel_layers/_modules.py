"""Recognises the kinds of module that need care, without importing their libraries."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from torch import nn

from ._torch_compat import own_modules, own_parameters


class Features(NamedTuple):
    """The sizes of a linear layer."""

    outputs: int
    inputs: int


def is_from(library: str, module: object) -> bool:
    """Whether a module's class, or one of its bases, belongs to a library."""
    return any(base.__module__.startswith(f"{library}.") for base in type(module).__mro__)


def is_transformers_model(module: object) -> bool:
    """Whether this is a whole Transformers model, which may be part of a larger one."""
    return any(base.__name__ == "PreTrainedModel" for base in type(module).__mro__)


def is_peft_model(module: object) -> bool:
    """Whether this is PEFT's wrapper around a whole model."""
    return any(base.__name__ == "PeftModel" for base in type(module).__mro__)


def is_shared_activation(module: nn.Module) -> bool:
    """Whether this is one of Transformers' activations, whose instances models may share."""
    return type(module).__module__ == "transformers.activations" and not list(module.parameters())


def is_transposed(module: nn.Module) -> bool:
    """Whether this is GPT-2's linear layer, whose weight is `[in, out]`."""
    return type(module).__name__ == "Conv1D" and is_from("transformers", module)


def features_of(module: nn.Module) -> Features | None:
    """The sizes of a linear layer that holds its own weight; else None."""
    weight = own_parameters(module).get("weight")
    if weight is None or weight.ndim != 2:
        return None
    if is_transposed(module):
        return Features(*reversed(weight.shape))
    return Features(*weight.shape) if isinstance(module, nn.Linear) else None


def base_of(module: Any) -> nn.Module:
    """The layer inside PEFT's adapters, or else the module itself."""
    while "base_layer" in own_modules(module) and is_from("peft", module):
        module = module.base_layer
    base: nn.Module = module
    return base


def base_modules(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    """`named_modules`, as they would be without PEFT's adapters."""
    yield prefix, (module := base_of(module))
    for name, child in module.named_children():
        yield from base_modules(child, f"{prefix}.{name}" if prefix else name)


def expert_count(module: nn.Module) -> int | None:
    """The number of experts, if the module's own parameters are stacks with one entry for each."""
    parameters = list(module.parameters(recurse=False))
    counts = {parameter.shape[:1] for parameter in parameters}
    if len(counts) != 1 or all(parameter.ndim < 3 for parameter in parameters):
        return None
    (count,) = counts.pop()
    named = "expert" in type(module).__name__.lower()
    return count if named or getattr(module, "num_experts", None) == count else None
