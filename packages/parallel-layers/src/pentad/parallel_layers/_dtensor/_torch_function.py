"""What a `TorchFunctionMode` needs to know about the functions that it is handed."""

from typing import Any

_VALUE_ATTRIBUTES = frozenset({"data", "data=", "T", "mT", "H", "mH", "real", "imag"})
_METADATA_METHODS = frozenset(
    [
        "size",
        "dim",
        "numel",
        "stride",
        "element_size",
        "is_floating_point",
        "is_complex",
        "is_contiguous",
        "get_device",
        "requires_grad_",
        "register_hook",
        "__len__",
        "__hash__",
        "__repr__",
    ]
)


def name_of(func: Any) -> str:
    """A function's name; for an attribute "name", or "name=" if it is being set."""
    name = str(getattr(func, "__name__", ""))
    if name not in ("__get__", "__set__"):
        return name
    return getattr(func.__self__, "__name__", "") + "=" * (name == "__set__")


def is_metadata(func: Any) -> bool:
    """Whether `func` works without a tensor's values."""
    if getattr(func, "__name__", "") in ("__get__", "__set__"):
        return name_of(func) not in _VALUE_ATTRIBUTES
    return name_of(func) in _METADATA_METHODS
