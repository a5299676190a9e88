"""Every torch function on a grid's DTensors: listed ones run on the shards, all others gather."""

from ._dispatch import install

__all__ = ["install"]
