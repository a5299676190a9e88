"""MONAI's and scikit-learn's overlaps, and distances by SciPy's erosion and pairwise distances."""

import numpy as np
import torch
from data import CLASSES
from optional import distance, monai, ndimage, sk


def _one_hot(preds, target, options, has_background=True):
    if options["input_format"] == "mixed":
        preds = preds.argmax(1)
    if options["input_format"] != "one-hot":
        counted = (target != options.get("ignore_index"))[:, None]
        preds, target = (
            np.stack([x == c for c in range(CLASSES)], 1) & counted for x in (preds, target)
        )
    first = not options.get("include_background", has_background)
    return (torch.tensor(x[:, int(first) :]).double() for x in (preds, target))


def _mean(values, weight, options):
    shares = ~np.isnan(values) * (1 if weight is None else weight[:, None])
    axis = 0 if options.get("per_class") else None
    return np.nansum(values * shares, axis) / shares.sum(axis)


def _exact(values):
    """MONAI works in float32, but these are ratios of small counts."""
    denominators = np.arange(1, 13)[:, None, None]
    nearest = (values * denominators).round() / denominators
    return np.take_along_axis(nearest, np.abs(nearest - values).argmin(0)[None], 0)[0]


def overlap(function):
    def oracle(preds, target, weight, options):
        preds, target = _one_hot(preds, target, options)
        values = getattr(monai, function)(preds, target, ignore_empty=False).double().numpy()
        return _mean(
            np.where((preds + target).flatten(2).any(2), _exact(values), np.nan), weight, options
        )

    return oracle


def pooled_iou(preds, target, weight, _):
    weight = None if weight is None else np.repeat(weight, target[0].size)
    return sk.jaccard_score(
        target.ravel(), preds.argmax(1).ravel(), average="macro", sample_weight=weight
    )


def generalized_dice(preds, target, weight, options):
    values = []
    for given, true in zip(*_one_hot(preds, target, options), strict=True):
        areas = true.flatten(1).sum(1)
        shares = areas.where(areas > 0, areas[areas > 0].min())[:, None, None] ** -2
        values.append(2 * (shares * given * true).sum() / (shares * (given + true)).sum())
    return np.average(values, weights=weight)


def surface(summary):
    def one(a, b, options):
        if not (a.any() and b.any()):
            return options["empty_distance"] if a.any() or b.any() else np.nan
        points = (
            np.argwhere(x ^ ndimage.binary_erosion(x)) * options.get("spacing", 1) for x in (a, b)
        )
        names = {"taxicab": "cityblock", "chessboard": "chebyshev", None: "euclidean"}
        table = distance.cdist(*points, names[options.get("distance_metric")])
        sides = [table.min(1), table.min(0)][: 1 if options.get("directed") else 2]
        return summary(sides, options.get("percentile", 100))

    def oracle(preds, target, weight, options):
        preds, target = (x.bool().numpy() for x in _one_hot(preds, target, options, False))
        values = [one(preds[i], target[i], options) for i in np.ndindex(target.shape[:2])]
        return _mean(np.reshape(values, target.shape[:2]), weight, options)

    return oracle
