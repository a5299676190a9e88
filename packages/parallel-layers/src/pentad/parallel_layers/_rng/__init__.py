"""Random numbers that depend on one seed, and never on the sharding."""

from ._counter_based import derive_key, dropout_mask, flat_positions, global_indices, uniform_at
from ._generators import default_generators, draw_seed, seeded
from ._tracker import RNGTracker

__all__ = [
    "RNGTracker",
    "default_generators",
    "derive_key",
    "draw_seed",
    "dropout_mask",
    "flat_positions",
    "global_indices",
    "seeded",
    "uniform_at",
]
