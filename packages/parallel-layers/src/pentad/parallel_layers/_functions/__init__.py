"""Every torch function on a grid's DTensors: listed ones run on the shards, all others gather."""

from ._call import broadcast_shape, dimensions, map_tensors, tensors_in, torch_name, written_by
from ._dispatch import install
from ._elementwise import CONVERSIONS, ELEMENTWISE

__all__ = [
    "CONVERSIONS",
    "ELEMENTWISE",
    "broadcast_shape",
    "dimensions",
    "install",
    "map_tensors",
    "tensors_in",
    "torch_name",
    "written_by",
]
