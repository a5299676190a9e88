"""The public layers and losses."""

from ._attention import Attention
from ._base import Layer, grid_of_parameters, initialized_names, parameter_device
from ._classifier import Classifier
from ._dropout import Dropout
from ._embedding import Embedding
from ._linear import Linear
from ._losses import Accuracy, CrossEntropyLoss
from ._mlp import MLP
from ._norms import LayerNorm, RMSNorm
from ._patch_embedding import PatchEmbedding

__all__ = [
    "MLP",
    "Accuracy",
    "Attention",
    "Classifier",
    "CrossEntropyLoss",
    "Dropout",
    "Embedding",
    "Layer",
    "LayerNorm",
    "Linear",
    "PatchEmbedding",
    "RMSNorm",
    "grid_of_parameters",
    "initialized_names",
    "parameter_device",
]
