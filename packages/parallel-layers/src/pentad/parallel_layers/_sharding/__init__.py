"""Geometry without tensors: layouts, the modes, and what a redistribution must send."""

from ._layout import (
    Axes,
    Box,
    DimSharding,
    Index,
    Layout,
    MeshPosition,
    Panel,
    Run,
    axes_of,
    dtensor_compatible,
    replicated,
    shape_of,
)
from ._modes import AXIS_NAMES, Mode, check_mode, mesh_shape
from ._owners import from_owners, owners_of, reshaped, sectioned, sliced
from ._routes import route
from ._schedule import MatmulSchedule, WeightSpec, matmul_schedule

__all__ = [
    "AXIS_NAMES",
    "Axes",
    "Box",
    "DimSharding",
    "Index",
    "Layout",
    "MatmulSchedule",
    "MeshPosition",
    "Mode",
    "Panel",
    "Run",
    "WeightSpec",
    "axes_of",
    "check_mode",
    "dtensor_compatible",
    "from_owners",
    "matmul_schedule",
    "mesh_shape",
    "owners_of",
    "replicated",
    "reshaped",
    "route",
    "sectioned",
    "shape_of",
    "sliced",
]
