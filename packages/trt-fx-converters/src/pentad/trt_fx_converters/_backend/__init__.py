"""The `torch.compile` backend, "pentad_trt"."""

from .graphs import backend

__all__ = ["backend"]
