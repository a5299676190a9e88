"""The grid: a device mesh, with the mode, transport and random state that its layers share."""

from ._context import GridContext
from ._grid import Grid, context_of, resolve_grid

__all__ = ["Grid", "GridContext", "context_of", "resolve_grid"]
