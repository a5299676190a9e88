"""Tercom's count of edits with shifts of phrases: a greedy search, within Tercom's limits."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from pentad.metrics._text._edit_distance import Levenshtein

_FARTHEST, _MOST_TRIALS, _BEAM = 50, 1000, 25
#: The distance between the first `i` words of a sentence and the first `j` of its reference.
Cells = Callable[[int, int], float]


class Shift(NamedTuple):
    """Ordered so that the best is the least."""

    distance: float
    minus_length: int
    start: int
    place: int
    words: list[str]


class Tercom:
    def __init__(self, reference: list[str], longest_shift: int) -> None:
        self._reference, self._longest = reference, longest_shift
        self._levenshtein = Levenshtein(reference)
        self._places: dict[str, list[int]] = {}
        for place, word in enumerate(reference):
            self._places.setdefault(word, []).append(place)

    def edits(self, words: list[str]) -> float:
        if not words or not self._reference:
            return len(words) + len(self._reference)
        shifts = trials = 0
        while True:
            cells = self._cells(words)
            distance = cells(len(words), len(self._reference))
            moves = list(itertools.islice(self._moves(words, cells), _MOST_TRIALS - trials))
            trials += len(moves)
            best = self._best(words, set(moves), distance) if trials < _MOST_TRIALS else None
            if best is None:
                return shifts + distance
            shifts, words = shifts + 1, best

    def _is_within_beam(self, words: list[str], distance: float) -> bool:
        """Whether every best alignment must lie in Tercom's band around the diagonal."""
        size = len(self._reference)
        return size < _BEAM or distance < 2 * _BEAM - 2 - abs(size - len(words))

    def _cells(self, words: list[str]) -> Cells:
        columns = self._levenshtein.columns(words)

        def exact(i: int, j: int) -> float:
            (rises, falls), mask = columns[i], (1 << j) - 1
            return i + (rises & mask).bit_count() - (falls & mask).bit_count()

        return (
            exact
            if self._is_within_beam(words, exact(len(words), len(self._reference)))
            else self._banded(words)
        )

    def _banded(self, words: list[str]) -> Cells:
        size = len(self._reference)
        slope, steps = size / len(words), np.arange(size + 1.0)
        beam = math.ceil(slope / 2 + _BEAM) if slope / 2 > _BEAM else _BEAM
        table = np.full((len(words) + 1, size + 1), np.inf)
        table[0] = steps
        for i, word in enumerate(words, 1):
            replaced = np.append(np.inf, table[i - 1, :-1] + 1)
            replaced[[place + 1 for place in self._places.get(word, ())]] -= 1
            middle = math.floor(i * slope)
            band = slice(max(0, middle - beam), None if i == len(words) else middle + beam)
            entered = np.minimum(replaced, table[i - 1] + 1)[band] - steps[band]
            table[i, band] = np.minimum.accumulate(entered) + steps[band]
        cells: Cells = table.item
        return cells

    def _alignment(self, words: list[str], cells: Cells) -> tuple[list[int], set[int], set[int]]:
        """How many words are spent after each prefix of the reference, and both sides' matches."""
        i, j = len(words), len(self._reference)
        spent, own, theirs = [0] * (j + 1), set(), set()
        while i and j:
            here, is_same = cells(i, j), words[i - 1] == self._reference[j - 1]
            if cells(i - 1, j - 1) + (not is_same) == here:
                spent[j], i, j = i, i - 1, j - 1
                if is_same:
                    own.add(i)
                    theirs.add(j)
            elif cells(i - 1, j) + 1 == here:
                i -= 1
            else:
                spent[j], j = i, j - 1
        return spent, own, theirs

    def _moves(self, words: list[str], cells: Cells) -> Iterator[tuple[int, int, int]]:
        """The start, the length and a new place of each phrase that the reference has elsewhere."""
        spent, own, theirs = self._alignment(words, cells)
        for start, word in enumerate(words):
            for there in self._places.get(word, ()):
                if abs(there - start) > _FARTHEST:
                    continue
                is_wrong = is_missed = False
                phrase = zip(
                    words[start : start + self._longest], self._reference[there:], strict=False
                )
                for last, (a, b) in enumerate(phrase):
                    if a != b:
                        break
                    is_wrong |= start + last not in own
                    is_missed |= there + last not in theirs
                    if is_wrong and is_missed and not 0 < spent[there + 1] - start <= last + 1:
                        for place in dict.fromkeys(spent[there : there + last + 2]):
                            yield start, last + 1, place

    def _best(
        self, words: list[str], moves: set[tuple[int, int, int]], distance: float
    ) -> list[str] | None:
        shifts = []
        for start, length, place in moves:
            rest = words[:start] + words[start + length :]
            cut = place - length if place > start + length else place
            moved = rest[:cut] + words[start : start + length] + rest[cut:]
            shifts.append(Shift(self._levenshtein.distance(moved), -length, start, place, moved))
        # The band can only lengthen a distance, so it is applied only to those that could win.
        best = Shift(distance, -self._longest - 1, 0, 0, words)
        for shift in sorted(shifts):
            if shift > best:
                break
            banded = self._cells(shift.words)(len(words), len(self._reference))
            best = min(best, shift._replace(distance=banded))
        return None if best.words is words else best.words
