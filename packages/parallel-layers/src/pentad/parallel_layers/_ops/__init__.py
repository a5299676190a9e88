"""Differentiable collectives and computations on local shards."""

from ._attention import attend
from ._collectives import (
    LocalShard,
    all_reduce_backward,
    all_reduce_copy,
    all_reduce_forward,
    broadcast_to,
    first_order,
    redistribute,
    refuse_transforms,
    start_redistribute,
)
from ._cross_entropy import local_nll, log_softmax
from ._dropout import apply_dropout
from ._embedding import sharded_embedding
from ._matmul import Projection, autocast_operand, sharded_matmul
from ._norm import ShardedNorm
from ._reductions import extremum, stack_ranks
from ._replicas import same_gradient, share_generators
from ._rope import apply_rope, rope_angles

__all__ = [
    "LocalShard",
    "Projection",
    "ShardedNorm",
    "all_reduce_backward",
    "all_reduce_copy",
    "all_reduce_forward",
    "apply_dropout",
    "apply_rope",
    "attend",
    "autocast_operand",
    "broadcast_to",
    "extremum",
    "first_order",
    "local_nll",
    "log_softmax",
    "redistribute",
    "refuse_transforms",
    "rope_angles",
    "same_gradient",
    "sharded_embedding",
    "sharded_matmul",
    "share_generators",
    "stack_ranks",
    "start_redistribute",
]
