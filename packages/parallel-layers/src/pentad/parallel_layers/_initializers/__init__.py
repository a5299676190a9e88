"""Initial values of parameters, drawn shard by shard."""

from ._distributions import affine, by_fan, constant, gaussian, symmetric, truncated
from ._sharded_init import Distribution, Initializer, fill

__all__ = [
    "Distribution",
    "Initializer",
    "affine",
    "by_fan",
    "constant",
    "fill",
    "gaussian",
    "symmetric",
    "truncated",
]
