"""Shards, materializes and loads models that were written without this package."""

from ._materialize import materialize
from ._parallelize import parallelize

__all__ = ["materialize", "parallelize"]
