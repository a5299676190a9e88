"""COCO's interpolated precision-recall curves, from matched detections."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from pentad.metrics._detection import _matching
from pentad.metrics._detection._matching import AREAS
from pentad.metrics._detection._overlap import share
from pentad.metrics._statistics import _sparse
from pentad.metrics._statistics._sorting import run_starts
from pentad.metrics._statistics._sparse import Table


class Matches(NamedTuple):
    """Columns with a row for each detection."""

    label: Any
    score: Any
    #: Orders the images, and so the tied scores of different images.
    image: Any
    #: The place among its image's detections of its class, from 0.
    rank: Any
    #: The bits of `_matching.match`.
    hit: Any
    false: Any
    weight: Any

    def take(self, rows: Any) -> Matches:
        return Matches(*(x if x is None else x[rows] for x in self))


class Curves(NamedTuple):
    """By threshold, recall level (but for `recall`), class and area range. Undefined is -1."""

    precision: Any
    recall: Any
    scores: Any


def _mixed(x: Any) -> Any:
    """SplitMix64's finalizer."""
    x = (x ^ x >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> 27) * np.uint64(0x94D049BB133111EB)
    return x ^ x >> 31


def fingerprints(matches: Matches, images: int) -> Any:
    """A hash of each image's rows. Images that share one are alike, so their order is no matter."""
    mixed = np.zeros(len(matches.label), np.uint64)
    for column in (
        matches.label,
        matches.score + 0.0,
        matches.rank,
        *matches.hit.T,
        *matches.false.T,
    ):
        mixed = _mixed(mixed ^ column.view(np.uint64))
    sums = np.zeros(images, np.uint64)
    np.add.at(sums, matches.image, mixed)
    return sums.view(np.int64)


def ranked(matches: Matches) -> Matches:
    """By class and falling score; within a tie, by image and rank."""
    places = np.unique(-matches.score, return_inverse=True)[1]
    key = _sparse.codes(np.stack([matches.label, places]).T)
    order = np.argsort(key)
    first = run_starts(key[order])
    tied = np.flatnonzero(~(first & np.append(first[1:], True)))
    rows = order[tied]
    order[tied] = rows[np.lexsort((matches.rank[rows], matches.image[rows], key[rows]))]
    return matches.take(order)


def _by_class(matches: Matches, classes: Any, limit: int) -> Iterator[Matches]:
    if (matches.rank >= limit).any():
        matches = matches.take(np.flatnonzero(matches.rank < limit))
    ends = (np.searchsorted(matches.label, classes, side) for side in ("left", "right"))
    return map(matches.take, map(slice, *ends))


def _running(flags: Any, weight: Any) -> Any:
    return flags.cumsum(1, np.int32) if weight is None else (flags * weight).cumsum(1)


@functools.lru_cache(maxsize=1024)
def _least_recall(level: float) -> float:
    """What reaches a level, however sums of weights are rounded.

    As in pycocotools, a recall of exactly 7/10 does not reach the level 0.7000000000000001.
    """
    is_reached = float(Fraction(level).limit_denominator(10**9)) >= level
    return level * (1 - 1e-12 if is_reached else 1 + 1e-12)


def curves(matches: Matches, objects: Table, thresholds: int, levels: Any, limit: int) -> Curves:
    """From `ranked` matches, and the weight of each class's objects in each area range.

    Without recall `levels`, only `recall` is worked out.
    """
    classes, counts = objects.keys[:, 0], np.repeat(objects.sums, thresholds, 1)
    precision, scores = np.zeros((2, *counts.shape, len(levels)))
    recall = np.zeros(counts.shape)
    least = np.array([_least_recall(float(level)) for level in levels])
    for index, own in enumerate(_by_class(matches, classes, limit)):
        if not len(own.label):
            continue
        # Precision peaks at true positives, so other rows matter only by their number.
        rows = np.flatnonzero(own.hit.any(1) | (np.arange(len(own.hit)) == 0))
        peaks = own.take(rows)
        hits = _running(_matching.unpacked(peaks.hit, thresholds), peaks.weight)
        found = hits / np.where(counts[index] > 0, counts[index], 1)[:, None]
        recall[index] = found[:, -1]
        if len(levels):
            false = _running(_matching.unpacked(own.false, thresholds), own.weight)[:, rows]
            envelope = np.maximum.accumulate(share(hits, hits + false)[:, ::-1], 1)[:, ::-1]
            places = np.array([each.searchsorted(least) for each in found])
            precision[index] = np.take_along_axis(np.pad(envelope, [(0, 0), (0, 1)]), places, 1)
            scores[index] = np.append(peaks.score, 0)[places]
    for table in (precision, recall, scores):
        table[counts == 0] = -1
    shape = len(classes), len(AREAS), thresholds
    precision, scores = (
        x.reshape(*shape, len(levels)).transpose(2, 3, 0, 1) for x in (precision, scores)
    )
    return Curves(precision, recall.reshape(shape).transpose(2, 0, 1), scores)
