"""The arithmetic of one class against the rest, over all thresholds."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from pentad.metrics._statistics._sorting import run_starts


class ThresholdCounts(NamedTuple):
    """The positive and the negative weight at each distinct score, from the highest down."""

    scores: Any
    positive: Any
    negative: Any


class MannWhitney(NamedTuple):
    """All that the whole ROC area needs: the pairs that a positive wins, and the two counts."""

    won: float
    positive: Any
    negative: Any


def threshold_counts(scores: Any, truth: Any, weight: Any) -> ThresholdCounts:
    positive: Any
    negative: Any
    if weight is None:
        # Sorting values is several times as fast as finding the order that sorts them.
        ordered = np.sort(scores)
        starts = np.flatnonzero(run_starts(ordered))
        distinct = ordered[starts]
        places = np.searchsorted(distinct, np.sort(scores.compress(truth)))
        positive = np.bincount(places, minlength=len(distinct)).astype(np.float64)
        negative = np.diff(starts, append=len(ordered)) - positive
    else:
        live = np.flatnonzero(weight)
        order = live[np.argsort(scores[live])]
        ordered, weight, truth = scores[order], weight[order].astype(np.float64), truth[order]
        first = run_starts(ordered)
        distinct, places = ordered[first], np.cumsum(first) - 1
        positive, negative = (
            np.bincount(places, weight * truth),
            np.bincount(places, weight * ~truth),
        )
    return ThresholdCounts(distinct[::-1], positive[::-1], negative[::-1])


def mann_whitney(scores: Any, truth: Any) -> MannWhitney | None:
    """One sort of integers that hold both score and label. None unless the scores fit float32."""
    with np.errstate(over="ignore"):
        narrow = scores.astype(np.float32)
    if scores.dtype.kind != "f" or not np.array_equal(narrow, scores):
        return None
    keys = narrow.view(np.int32)
    if keys.min() < 0:  # Sign and magnitude become two's complement, in which -0 is 0.
        keys = ((keys & 0x7FFFFFFF) * (keys >> 31 | 1)).astype(np.int64)
    else:
        keys = keys.view(np.uint32)
    keys <<= 1
    keys |= truth
    keys.sort()
    places = np.flatnonzero((keys & 1).astype(bool))
    count = len(places)
    # Within a tie the negatives come first, so each such pair has counted 1 in place of 1/2.
    turns = np.flatnonzero(keys[1:] ^ keys[:-1] == 1) + 1
    negatives = turns - np.searchsorted(keys, keys[turns - 1])
    positives = np.searchsorted(keys, keys[turns], "right") - turns
    won = int(places.sum()) - count * (count - 1) // 2 - int(negatives @ positives) / 2
    return MannWhitney(won, np.float64(count), np.float64(len(keys) - count))


def why_undefined(found: ThresholdCounts | MannWhitney, negatives: bool) -> str | None:
    """Why a value is undefined, if it is."""
    if not found.positive.any():
        return "the targets hold only one class, with no positives"
    if negatives and not found.negative.any():
        return "the targets hold only one class, with no negatives"
    return None


def roc_area(found: ThresholdCounts | MannWhitney, max_fpr: float = 1.0) -> float:
    if isinstance(found, MannWhitney):
        return float(found.won / (found.positive * found.negative))
    _, positive, negative = found
    hits = np.cumsum(positive)
    if max_fpr == 1:
        return float(((hits - positive / 2) * negative).sum() / (hits[-1] * negative.sum()))
    left = np.cumsum(negative) - negative
    width = np.clip(max_fpr * negative.sum() - left, 0, negative)
    rise = positive * width / np.where(negative > 0, negative, 1)
    area = ((hits - positive + rise / 2) * width).sum() / (hits[-1] * negative.sum())
    # McClish's correction, which gives 0.5 to chance and 1 to a perfect ranking.
    chance = max_fpr**2 / 2
    return float((1 + (area - chance) / (max_fpr - chance)) / 2)


def roc_area_bound(found: ThresholdCounts) -> float:
    """A pair within one bin counts 1/2, and is truly 0, 1/2 or 1."""
    _, positive, negative = found
    return float((positive * negative).sum() / (2 * positive.sum() * negative.sum()))


def _at_positives(found: ThresholdCounts) -> tuple[Any, Any, Any]:
    """At each threshold with positives: their weight, and the true and false positives so far."""
    at = found.positive > 0
    positive = found.positive[at]
    return positive, np.cumsum(positive), np.cumsum(found.negative)[at]


def average_precision(found: ThresholdCounts) -> float:
    positive, hits, false = _at_positives(found)
    return float((positive * hits / (hits + false)).sum() / hits[-1])


def average_precision_bound(found: ThresholdCounts) -> float:
    """At best a bin's positives tie ahead of its negatives; at worst they trail them one by one."""
    positive, hits, false = _at_positives(found)
    best = positive * hits / (hits + false - found.negative[found.positive > 0])
    ahead = np.where(false > 0, hits - positive + false, 1)
    worst = positive - false * np.log1p(positive / ahead)
    value = average_precision(found)
    return float(max(best.sum() / hits[-1] - value, value - worst.sum() / hits[-1], 0))
