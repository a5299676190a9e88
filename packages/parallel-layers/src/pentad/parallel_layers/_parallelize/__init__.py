"""Shards, materializes and loads models that were written without this package."""

from ._accelerate import allow_accelerate
from ._describe import Description, describe
from ._forward import sharded_logits
from ._materialize import grid_of, materialize
from ._parallelize import parallelize
from ._plan import Role, sharding_plan
from ._safetensors import Weights

__all__ = [
    "Description",
    "Role",
    "Weights",
    "allow_accelerate",
    "describe",
    "grid_of",
    "materialize",
    "parallelize",
    "sharded_logits",
    "sharding_plan",
]
