"""An id's initial row.

The initializer draws a pool of rows once. A hash of the id and the column then picks each value
from the same column of the pool, so an initial row depends on the id and the seed alone.
"""

from __future__ import annotations

import random
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .._core import checks
from .._core.config import POOL_ROWS


def draw_pool(
    initializer: Any, factor: Any, seed: Any, dim: int, source: Any = random
) -> tuple[tf.Tensor, int]:
    """The pool, and the seed that was used. Failing any other, that comes from `source`."""
    factor = checks.real("init_param", factor, -10, 10)
    seed = checks.optional_integer("seed", seed, -(2**63))
    initializer = _resolve(initializer)
    if is_matrix(initializer, dim):
        raise ValueError(
            "emb_initializer is a constant whose rows differ, but ids have no row numbers to pick "
            "them by. Give pretrained rows to table.assign(ids, rows)"
        )
    try:
        config = initializer.get_config()
    except (AttributeError, NotImplementedError):
        config = {}
    if seed is None:
        own = config.get("seed")
        # Python's generator is the one that keras.utils.set_random_seed makes repeatable.
        seed = own if isinstance(own, int) else source.getrandbits(63)
    small_seed = seed % checks.INT32_MAX
    if "seed" in config:
        initializer = initializer.from_config({**config, "seed": small_seed})

    def draw() -> tf.Tensor:
        if not tf.executing_eagerly():
            tf.compat.v1.get_default_graph().seed = small_seed
        return tf.cast(initializer((POOL_ROWS, dim), dtype=tf.float32), tf.float32)

    # TF1's random operators count their calls, and start afresh only in a new graph.
    stateless = type(initializer).__module__.startswith("keras.")
    try:
        pool = draw() if stateless else tf.function(draw, autograph=False)()
    except (TypeError, ValueError, tf.errors.InvalidArgumentError) as error:
        raise ValueError(
            f"emb_initializer={initializer!r} cannot draw the shape {(POOL_ROWS, dim)}: {error}"
        ) from error
    if pool.shape != (POOL_ROWS, dim):
        raise ValueError(f"emb_initializer gave the shape {pool.shape} for {(POOL_ROWS, dim)}")
    if not np.isfinite(pool).all():
        raise ValueError("emb_initializer gave values that are not finite")
    return pool * factor, seed


def is_matrix(initializer: Any, dim: int) -> bool:
    """Whether it is a constant with several different rows."""
    values = np.ravel(getattr(initializer, "value", 0))
    if values.size <= dim:
        return False
    return values.size % dim != 0 or bool((values.reshape(-1, dim) != values[:dim]).any())


def _resolve(initializer: Any) -> Any:
    if isinstance(initializer, str | dict):
        try:
            return keras.initializers.get(initializer)
        except (TypeError, ValueError):
            raise ValueError(
                f"emb_initializer={initializer!r} names no Keras initializer"
            ) from None
    if not callable(initializer):
        raise TypeError(f"emb_initializer={initializer!r} is not an initializer or the name of one")
    return initializer() if isinstance(initializer, type) else initializer


def picks_from_pool(keys: tf.Tensor, seed: Any, dim: int) -> tf.Tensor:
    """Where in the flat pool each value of the ids' initial rows is, as the core computes it."""
    choices = column_bits(mix(mix(keys) + seed), dim, POOL_ROWS.bit_length() - 1)
    return choices * dim + tf.range(dim, dtype=tf.int64)


def column_bits(hashes: tf.Tensor, dim: int, count: int) -> tf.Tensor:
    """`count` random bits for each column of each hash, as in `native/core/initializer.cc`."""
    hashes, factors = hashes[:, None], mix(tf.range(1, dim + 1, dtype=tf.int64))
    odd = tf.constant(1, tf.int64)
    total = hashes * (factors | odd) + _shift(hashes, 32) * (_shift(factors, 32) | odd)
    return _shift(total, 32 - count) & tf.constant(2**count - 1, tf.int64)


def _shift(x: tf.Tensor, bits: int) -> tf.Tensor:
    """A shift to the right that does not extend the sign."""
    return tf.bitwise.right_shift(x, bits) & tf.constant(2 ** (64 - bits) - 1, tf.int64)


def mix(x: tf.Tensor) -> tf.Tensor:
    x = (x ^ _shift(x, 30)) * (0xBF58476D1CE4E5B9 - 2**64)
    x = (x ^ _shift(x, 27)) * (0x94D049BB133111EB - 2**64)
    return x ^ _shift(x, 31)
