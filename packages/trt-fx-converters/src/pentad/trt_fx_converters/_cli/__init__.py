"""The `pentad-trt` command."""

from .parser import main

__all__ = ["main"]
