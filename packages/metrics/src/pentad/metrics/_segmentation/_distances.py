"""Exact distances between the boundaries of two masks of two or three axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

_BLOCK = 1 << 18


def boundaries(a: Any, b: Any) -> list[Any]:
    """The points of each mask with a neighbour outside it, within the box that holds both masks."""
    either, axes = a | b, range(a.ndim)
    spans = [np.flatnonzero(either.any(tuple(x for x in axes if x != axis))) for axis in axes]
    box = tuple(slice(span[0], span[-1] + 1) for span in spans)
    found = []
    for mask in (a[box], b[box]):
        inner = mask.copy()
        for axis in axes:
            own, whole = inner.swapaxes(0, axis), mask.swapaxes(0, axis)
            own[1:] &= whole[:-1]
            own[:-1] &= whole[1:]
            own[0] = own[-1] = False
        found.append(mask & ~inner)
    return found


def nearest(points: Any, others: Any, spacing: Sequence[float], metric: str) -> Any:
    """The distance from each of `points` to the nearest of `others`, both boolean arrays.

    It is a separable distance transform, whose later passes are made only where they are asked for.
    """
    if points.ndim == 2:
        points, others, spacing = points[None], others[None], (1, *spacing)
    power = 2 if metric == "euclidean" else 1
    join = np.maximum if metric == "chessboard" else np.add
    depth, height, width = others.shape
    places = np.arange(width, dtype=np.float32)
    before = np.maximum.accumulate(np.where(others, places, -np.inf), 2)
    after = np.minimum.accumulate(np.where(others, places, np.inf)[..., ::-1], 2)[..., ::-1]
    steps = np.minimum(places - before, after - places).swapaxes(1, 2)
    along_rows = (np.ascontiguousarray(steps, np.float64) * spacing[2]) ** power
    across = (np.abs(np.arange(height) - np.arange(height)[:, None]) * spacing[1]) ** power
    zs, ys, xs = np.nonzero(points)
    best = np.full(len(zs), np.inf)
    # Planes are visited from a point's own outwards, while they could still hold a nearer one.
    for offset in sorted(range(1 - depth, depth), key=abs):
        least = (abs(offset) * spacing[0]) ** power
        unsettled = np.flatnonzero(best > least)
        if not len(unsettled):
            break
        unsettled = unsettled[(zs[unsettled] >= -offset) & (zs[unsettled] < depth - offset)]
        for rows in np.array_split(unsettled, 1 + len(unsettled) * height // _BLOCK):
            in_plane = join(along_rows[zs[rows] + offset, xs[rows]], across[ys[rows]]).min(1)
            best[rows] = np.minimum(best[rows], join(in_plane, least))
    return best ** (1 / power)
