"""Layers that give the same numbers on one process and in 1D, 2D, 2.5D and 3D parallelism."""

from . import init
from ._classifier import Classifier
from ._edges import gather
from ._grid import Grid
from ._launch import launch
from ._linear import Linear

__all__ = ["Classifier", "Grid", "Linear", "gather", "init", "launch"]
