"""The ids and settings that every benchmark uses, in either framework."""

import functools
import os

import numpy as np

SHAPE = (4096, 26)
VOCABULARY = 10_000_000
RATE, ACCUMULATOR, FIRST_VALUE = 0.05, 0.1, 0.01
THREADS = len(os.sched_getaffinity(0))


def scrambled(ranks):
    """Ids spread over 62 bits, as hashed features are. Distinct ranks stay distinct."""
    return ((np.asarray(ranks, np.uint64) * np.uint64(0x9E3779B97F4A7C15)) % 2**62).astype(np.int64)


@functools.lru_cache(maxsize=1)
def _zipf_shares(vocabulary):
    sums = np.cumsum(np.arange(1, vocabulary + 1) ** -1.05)
    return sums / sums[-1]


def draw_ranks(kind, count, vocabulary=VOCABULARY, seed=0):
    """`count` batches of numbers below `vocabulary`: "Zipf" (exponent 1.05) or "uniform"."""
    random = np.random.default_rng(seed)
    if kind == "uniform":
        return random.integers(vocabulary, size=(count, *SHAPE))
    return np.searchsorted(_zipf_shares(vocabulary), random.random((count, *SHAPE)))


def draw(kind, count, vocabulary=VOCABULARY, seed=0):
    return scrambled(draw_ranks(kind, count, vocabulary, seed))
