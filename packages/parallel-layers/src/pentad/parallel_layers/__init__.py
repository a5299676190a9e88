"""Layers that give the same numbers on one process and in 1D, 2D, 2.5D and 3D parallelism."""

from . import init
from ._attention import Attention
from ._classifier import Classifier
from ._dropout import Dropout
from ._edges import gather
from ._embedding import Embedding
from ._grid import Grid
from ._launch import launch
from ._linear import Linear
from ._losses import Accuracy, CrossEntropyLoss
from ._materialize import materialize
from ._mlp import MLP
from ._norms import LayerNorm, RMSNorm
from ._parallelize import parallelize
from ._patch_embedding import PatchEmbedding
from ._plan import Estimate, plan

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
