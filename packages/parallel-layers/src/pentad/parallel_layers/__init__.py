"""Layers that give the same numbers on one process and in 1D, 2D, 2.5D and 3D parallelism."""

import importlib
from types import ModuleType

from . import _functions, _pickle_aliases, init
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
from ._parallelize import Description, describe, materialize, parallelize
from ._planner import Estimate, JobEstimate, plan, plan_job
from ._saving import full_state_dict, save_pretrained

__all__ = [
    "MLP",
    "Accuracy",
    "Attention",
    "Classifier",
    "CrossEntropyLoss",
    "Description",
    "Dropout",
    "Embedding",
    "Estimate",
    "Grid",
    "JobEstimate",
    "LayerNorm",
    "Linear",
    "PatchEmbedding",
    "RMSNorm",
    "describe",
    "full_state_dict",
    "gather",
    "init",
    "launch",
    "materialize",
    "parallelize",
    "plan",
    "plan_job",
    "save_pretrained",
]

_functions.install()
_pickle_aliases.register_modules()


def __getattr__(name: str) -> ModuleType:
    if name == "hf":  # imports Transformers, which is optional and slow
        return importlib.import_module(f"{__name__}.hf")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
