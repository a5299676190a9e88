"""Layers that give the same numbers on one process and in 1D, 2D, 2.5D and 3D parallelism."""

from . import _old_pickles, init
from ._dtensor import gather
from ._grid import Grid
from ._launch import launch
from ._layers import (
    MLP,
    Accuracy,
    Attention,
    Classifier,
    CrossEntropyLoss,
    Dropout,
    Embedding,
    LayerNorm,
    Linear,
    PatchEmbedding,
    RMSNorm,
)
from ._parallelize import materialize, parallelize
from ._planner import Estimate, plan

__all__ = [
    "MLP",
    "Accuracy",
    "Attention",
    "Classifier",
    "CrossEntropyLoss",
    "Dropout",
    "Embedding",
    "Estimate",
    "Grid",
    "LayerNorm",
    "Linear",
    "PatchEmbedding",
    "RMSNorm",
    "gather",
    "init",
    "launch",
    "materialize",
    "parallelize",
    "plan",
]

_old_pickles.register_modules()
