"""The Levenshtein edit distance."""

from __future__ import annotations

from collections.abc import Hashable, Sequence


def edit_distance(a: Sequence[Hashable], b: Sequence[Hashable]) -> int:
    """Levenshtein's distance by Myers's method: two integers hold a column of the table."""
    if not a:
        return len(b)
    places: dict[Hashable, int] = {}
    for index, token in enumerate(a):
        places[token] = places.get(token, 0) | 1 << index
    full = (1 << len(a)) - 1
    rises, falls = full, 0
    for token in b:
        matches = places.get(token, 0) | falls
        level = (((matches & rises) + rises) ^ rises) | matches
        gains = (falls | ~(level | rises)) << 1 | 1
        losses = (rises & level) << 1
        rises, falls = (losses | ~(level | gains)) & full, gains & level & full
    return len(b) + rises.bit_count() - falls.bit_count()
