"""What `__torch_function__` needs to know about the functions that it is handed."""

from typing import Any

_VALUE_ATTRIBUTES = frozenset({"data", "data=", "T", "mT", "H", "mH", "real", "imag"})
_METADATA = """
    size dim ndimension numel nelement stride storage_offset dim_order element_size get_device
    is_floating_point is_complex is_contiguous is_conj is_neg is_signed is_inference is_pinned
    is_shared _is_view result_type data_ptr untyped_storage storage _typed_storage
    _has_compatible_shallow_copy_type requires_grad_ detach_ retain_grad register_hook
    register_post_accumulate_grad_hook __len__ __hash__ __repr__ __dir__ __setstate__
    _clear_non_serializable_cached_data
"""
_METADATA_METHODS = frozenset(_METADATA.split())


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
