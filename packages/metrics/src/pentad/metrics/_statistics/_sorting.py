"""Ties in sorted arrays."""

from __future__ import annotations

from typing import Any

import numpy as np


def run_starts(ordered: Any) -> Any:
    """True at the first of each run of equal values."""
    starts = np.ones(len(ordered), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=starts[1:])
    return starts
