"""The boundary with DTensor: activations and parameters to local shards and back."""

from ._converter import DTensorConverter, converter_of, gather
from ._parameters import (
    accept_whole_tensors,
    assign,
    is_sharded,
    local_data,
    local_index,
    position_of,
    replace_tensors,
    stored_layout,
)
from ._torch_function import is_metadata, name_of

__all__ = [
    "DTensorConverter",
    "accept_whole_tensors",
    "assign",
    "converter_of",
    "gather",
    "is_metadata",
    "is_sharded",
    "local_data",
    "local_index",
    "name_of",
    "position_of",
    "replace_tensors",
    "stored_layout",
]
