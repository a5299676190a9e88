"""Shards, materializes and loads models that were written without this package."""

from ._accelerate import allow_accelerate
from ._materialize import grid_of, materialize
from ._parallelize import parallelize
from ._safetensors import Weights

__all__ = ["Weights", "allow_accelerate", "grid_of", "materialize", "parallelize"]
