"""Sharding propagation: a model's own code computes on tensors that stay sharded while they can.

A `ShardedValue` has the whole tensor's shape and meaning. A function with a rule runs on its shard,
and any other all-gathers it first. So a wrong guess about a model costs traffic and nothing else.
"""

from ._dispatch import install, run
from ._scope import Scope, Trace
from ._value import ShardedValue, in_layout, shard_of, whole, wrap

__all__ = ["Scope", "ShardedValue", "Trace", "in_layout", "run", "shard_of", "whole", "wrap"]

install()
