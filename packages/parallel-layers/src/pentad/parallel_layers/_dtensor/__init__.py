"""The boundary with DTensor: activations and parameters to local shards and back."""

from ._converter import DTensorConverter, converter_of, gather
from ._old_ddp import watch_old_ddp
from ._optimizers import watch_optimizers
from ._parameters import (
    accept_whole_tensors,
    assign,
    cut_shard,
    is_sharded,
    laid_out_like,
    local_data,
    local_index,
    position_of,
    stored_layout,
)
from ._placements import layout_of
from ._replace import replace_tensors
from ._tensor import GridTensor, ViewOf, Writes, user_attributes
from ._torch_function import is_metadata, name_of

__all__ = [
    "DTensorConverter",
    "GridTensor",
    "ViewOf",
    "Writes",
    "accept_whole_tensors",
    "assign",
    "converter_of",
    "cut_shard",
    "gather",
    "is_metadata",
    "is_sharded",
    "laid_out_like",
    "layout_of",
    "local_data",
    "local_index",
    "name_of",
    "position_of",
    "replace_tensors",
    "stored_layout",
    "user_attributes",
    "watch_old_ddp",
    "watch_optimizers",
]
