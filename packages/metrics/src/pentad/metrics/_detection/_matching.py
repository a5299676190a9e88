"""COCO's greedy matching, for all area ranges and IoU thresholds at once: each pair is a bit."""

from __future__ import annotations

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from pentad.metrics._statistics._sorting import run_starts

AREAS = {"": (0, 1e10), "_small": (0, 32**2), "_medium": (32**2, 96**2), "_large": (96**2, 1e10)}


def in_ranges(areas: Any) -> Any:
    """`[n, 4]`: whether each area is in each range."""
    low, high = np.array(list(AREAS.values())).T
    return (areas[:, None] >= low) & (areas[:, None] <= high)


def words(thresholds: int) -> int:
    return -(-len(AREAS) * thresholds // 64)


def _packed(flags: Any) -> Any:
    """`[n, 4, T]` flags as `[n, W]` words."""
    padded = np.zeros((len(flags), 64 * words(flags.shape[2])), bool)
    padded[:, : flags.shape[1] * flags.shape[2]] = flags.reshape(
        len(flags), math.prod(flags.shape[1:])
    )
    return (
        np.packbits(padded, bitorder="little")
        .view("<i8")
        .reshape(len(flags), padded.shape[1] // 64)
    )


def unpacked(packed: Any, thresholds: int) -> Any:
    """`[n, W]` words as `[4 T, n]` flags."""
    octets = np.ascontiguousarray(packed, "<i8").view(np.uint8)
    flags = np.unpackbits(octets, 1, len(AREAS) * thresholds, "little")
    return np.ascontiguousarray(flags.T)


def _by_area(flags: Any, thresholds: int) -> Any:
    return _packed(np.broadcast_to(flags[:, :, None], (*flags.shape, thresholds)))


class Candidates(NamedTuple):
    """Pairs of a detection and a true object. Detections are numbered from the best score down."""

    detection: Any
    truth: Any
    iou: Any


def match(
    pairs: Candidates, thresholds: Any, areas: Any, counted: Any, crowd: Any
) -> tuple[Any, Any]:
    """The settings in which each detection is a true positive, and those in which a false one.

    Args:
        pairs: the candidates.
        thresholds: the least IoU of a match.
        areas: those of the detections.
        counted: `[truths, 4]`, whether an object is to be found in each area range.
        crowd: whether it can be matched any number of times.
    """
    thresholds, size = np.minimum(thresholds, 1 - 1e-10), len(thresholds)
    near = np.flatnonzero(pairs.iou >= thresholds.min())
    # Of two objects that overlap it equally, a detection takes the later.
    near = near[np.lexsort((-pairs.truth[near], -pairs.iou[near], pairs.detection[near]))]
    detection, truth, iou = (column[near] for column in pairs)
    reached = _packed(
        np.broadcast_to(iou[:, None, None] >= thresholds, (len(iou), len(AREAS), size))
    )
    wanted = _by_area(counted, size)
    starts = np.flatnonzero(run_starts(detection))
    spans = list(itertools.pairwise([*starts.tolist(), len(near)]))
    hit, matched = np.zeros((2, len(areas), words(size)), np.int64)
    for word in range(words(size)):
        options = list(zip(truth.tolist(), reached[:, word].tolist(), strict=True))
        found = _greedy([options[a:b] for a, b in spans], wanted[:, word].tolist(), crowd.tolist())
        hit[detection[starts], word], matched[detection[starts], word] = found
    return hit, _by_area(in_ranges(areas), size) & ~matched


def _greedy(
    detections: list[list[tuple[int, int]]], wanted: list[int], crowd: list[bool]
) -> tuple[list[int], list[int]]:
    """A detection takes its best free object that counts, or else the best that is ignored."""
    free, hits, matches = [-1] * len(wanted), [], []
    for options in detections:
        matched = 0
        for truth, reached in options:
            won = reached & wanted[truth] & free[truth] & ~matched
            free[truth] ^= won
            matched |= won
        hits.append(matched)
        for truth, reached in options:
            won = reached & free[truth] & ~matched
            matched |= won
            if not crowd[truth]:
                free[truth] ^= won
        matches.append(matched)
    return hits, matches
