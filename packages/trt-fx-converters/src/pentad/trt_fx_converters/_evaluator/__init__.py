"""Computes a TensorRT definition on the CPU, by the documented meaning of each layer.

It reads only the definition. It knows nothing of FX graphs or converters, so that it can judge
them. Where TensorRT leaves a result undefined, as for an index out of range, it raises.
"""

from . import arithmetic, kv_cache, movement, windows  # noqa: F401 (each registers its layers)
from .walk import Evaluator, evaluate

__all__ = ["Evaluator", "evaluate"]
