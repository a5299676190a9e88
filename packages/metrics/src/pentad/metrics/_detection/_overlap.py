"""Overlaps of pairs of boxes, `[4, ...]` as left, top, width and height, and of masks."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from pentad.metrics._detection._instances import Instances

_MASK_BLOCK = 1 << 16


def share(above: Any, below: Any) -> Any:
    """A ratio that is 0 where there is nothing to divide by."""
    return np.divide(above, below, out=np.zeros(np.shape(above)), where=below != 0)


def box_intersection(a: Any, b: Any) -> Any:
    sides = np.maximum(np.minimum(a[:2] + a[2:], b[:2] + b[2:]) - np.maximum(a[:2], b[:2]), 0)
    return sides[0] * sides[1]


def box_iou(kind: str, a: Any, b: Any) -> Any:
    """The `"iou"`, or its generalized (`"giou"`), distance (`"diou"`) or complete form."""
    both = box_intersection(a, b)
    union = a[2] * a[3] + b[2] * b[3] - both
    iou = share(both, union)
    if kind == "iou":
        return iou
    hull = np.maximum(a[:2] + a[2:], b[:2] + b[2:]) - np.minimum(a[:2], b[:2])
    if kind == "giou":
        return iou - share(hull[0] * hull[1] - union, hull[0] * hull[1])
    gap = a[:2] - b[:2] + (a[2:] - b[2:]) / 2
    diou = iou - share((gap**2).sum(0), (hull**2).sum(0))
    if kind == "diou":
        return diou
    aspect = (2 / math.pi * (np.arctan2(a[2], a[3]) - np.arctan2(b[2], b[3]))) ** 2
    return diou - share(aspect**2, 1 - iou + aspect)


class PackedMasks:
    """Each image's masks with 64 pixels to a word, and every mask's area."""

    def __init__(self, instances: Instances) -> None:
        self.shapes, self.words, self.image = [], [], instances.image
        for masks in instances.masks():
            packed = np.packbits(masks.reshape(len(masks), math.prod(masks.shape[1:])), 1)
            words = np.zeros((len(masks), -(-packed.shape[1] // 8)), np.uint64)
            words.view(np.uint8)[:, : packed.shape[1]] = packed
            self.shapes.append(masks.shape[1:])
            self.words.append(words)
        self.starts = np.cumsum([0, *instances.sizes])
        self.areas = np.concatenate([_pixels(words) for words in self.words])


def _pixels(words: Any) -> Any:
    return np.bitwise_count(words).sum(1, np.int64)


def mask_intersection(a: PackedMasks, b: PackedMasks, first: Any, second: Any) -> Any:
    """The pixels that some pairs share. The pairs are in the order of the images."""
    found = np.empty(len(first))
    bounds = np.searchsorted(a.image[first], np.arange(len(a.words) + 1))
    for image, (start, end) in enumerate(itertools.pairwise(bounds)):
        x, y = a.words[image], b.words[image]
        if len(x) and len(y) and a.shapes[image] != b.shapes[image]:
            raise ValueError(
                f"an image's masks have shape {a.shapes[image]} in preds, but {b.shapes[image]} "
                "in target: resize the predictions"
            )
        step = max(1, _MASK_BLOCK // max(1, x.shape[1]))
        for low in range(start, end, step):
            rows = slice(low, min(low + step, end))
            found[rows] = _pixels(
                x[first[rows] - a.starts[image]] & y[second[rows] - b.starts[image]]
            )
    return found
