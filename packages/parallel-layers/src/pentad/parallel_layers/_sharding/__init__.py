"""Geometry without tensors: layouts, the modes, and what a redistribution must send."""

from ._layout import (
    Axes,
    DimSharding,
    Index,
    Layout,
    MeshPosition,
    Panel,
    axes_of,
    dtensor_compatible,
    replicated,
    shape_of,
)
from ._modes import AXIS_NAMES, Mode, check_mode, mesh_shape
from ._routes import route
from ._schedule import MatmulSchedule, WeightSpec, matmul_schedule

__all__ = [
    "AXIS_NAMES",
    "Axes",
    "DimSharding",
    "Index",
    "Layout",
    "MatmulSchedule",
    "MeshPosition",
    "Mode",
    "Panel",
    "WeightSpec",
    "axes_of",
    "check_mode",
    "dtensor_compatible",
    "matmul_schedule",
    "mesh_shape",
    "replicated",
    "route",
    "shape_of",
]
