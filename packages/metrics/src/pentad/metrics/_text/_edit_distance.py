"""Edit distances and longest common subsequences, with a column of the table in each integer."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Hashable, Iterable, Iterator, Sequence

Tokens = Sequence[Hashable]


def places(tokens: Tokens) -> dict[Hashable, int]:
    """Where each token stands, as bits."""
    found: dict[Hashable, int] = {}
    for index, token in enumerate(tokens):
        found[token] = found.get(token, 0) | 1 << index
    return found


class Levenshtein:
    """Distances from one sequence, by Myers's method."""

    def __init__(self, tokens: Tokens) -> None:
        self._places, self._full = places(tokens), (1 << len(tokens)) - 1

    def columns(self, other: Tokens) -> list[tuple[int, int]]:
        """For each prefix of `other`: where the distance rises along the sequence, and falls."""
        where, full = self._places, self._full
        rises, falls = full, 0
        found = [(rises, falls)]
        for token in other:
            matches = where.get(token, 0) | falls
            level = (((matches & rises) + rises) ^ rises) | matches
            gains = (falls | ~(level | rises)) << 1 | 1
            losses = (rises & level) << 1
            rises, falls = (losses | ~(level | gains)) & full, gains & level & full
            found.append((rises, falls))
        return found

    def distance(self, other: Tokens) -> int:
        rises, falls = self.columns(other)[-1]
        return len(other) + rises.bit_count() - falls.bit_count()


def levenshtein(a: Tokens, b: Tokens) -> int:
    return Levenshtein(a).distance(b)


def _shared_start(a: Iterable[Hashable], b: Iterable[Hashable]) -> int:
    return sum(itertools.takewhile(bool, map(operator.eq, a, b)))


def hits(reference: Tokens, given: Tokens) -> tuple[int, int]:
    """The tokens that a best alignment keeps, and its edits. Of several, it is that of jiwer."""
    start = _shared_start(reference, given)
    end = _shared_start(reversed(reference[start:]), reversed(given[start:]))
    a, b = reference[start : len(reference) - end], given[start : len(given) - end]
    columns, kept = Levenshtein(a).columns(b), start + end
    row, column = len(a), len(b)
    while row and column:
        if columns[column][0] >> (row - 1) & 1:
            row -= 1
            continue
        column -= 1
        if not columns[column][1] >> (row - 1) & 1:
            row -= 1
            kept += a[row] == b[column]
    return kept, len(b) + columns[-1][0].bit_count() - columns[-1][1].bit_count()


def _lcs_columns(a: Tokens, b: Tokens) -> list[int]:
    """For each prefix of `b`: where the LCS does not grow along `a` (Hyyrö's method)."""
    where, full = places(a), (1 << len(a)) - 1
    found = [flat := full]
    for token in b:
        matches = flat & where.get(token, 0)
        found.append(flat := ((flat + matches) | (flat - matches)) & full)
    return found


def lcs_length(a: Tokens, b: Tokens) -> int:
    return len(a) - _lcs_columns(a, b)[-1].bit_count()


def lcs_places(a: Tokens, b: Tokens) -> Iterator[int]:
    """The places in `a` of a longest common subsequence. Of several, it is that of rouge-score."""
    columns, row, column = _lcs_columns(a, b), len(a), len(b)
    while row and column:
        if a[row - 1] == b[column - 1]:
            row, column = row - 1, column - 1
            yield row
        elif columns[column] >> (row - 1) & 1:
            row -= 1
        else:
            column -= 1
