"""Audio and images: each definition, one sample at a time, over NumPy and SciPy."""

import itertools

import numpy as np
from optional import linalg, ndimage, pairwise


def ratio(scaled=False, centred=False):
    def decibels(preds, target):
        preds, target = (np.ravel(x - centred * x.mean(-1, keepdims=True)) for x in (preds, target))
        if scaled:
            target = np.linalg.lstsq(target[:, None], preds)[0] * target
        signal, noise = np.sum(target**2), np.sum((preds - target) ** 2)
        return 10 * np.log10(signal / noise) if min(signal, noise) > 1e-4 else np.nan

    return decibels


def mean_where_defined(function):
    def oracle(preds, target, weight, _):
        found = np.average(list(map(function, preds, target)), weights=weight)
        return None if np.isnan(found) else found

    return oracle


def best_order(preds, target):
    orders = itertools.permutations(preds)
    return np.max([np.mean(list(map(ratio(), order, target))) for order in orders])


def total_variation(images, weight, _):
    each = sum(np.abs(np.diff(images, axis=axis)).sum((1, 2, 3)) for axis in (2, 3))
    return np.sum(each * (1 if weight is None else weight))


def two_scales(preds, target):
    """MS-SSIM with a uniform window of 3, the powers 0.4 and 0.6, and `normalize="simple"`."""

    def mean(x):
        return ndimage.uniform_filter(x, (1, 3, 3))[:, 1:-1, 1:-1]

    def terms(a, b):
        x, y = mean(a), mean(b)
        contrast = (2 * (mean(a * b) - x * y) + 9e-4) / (mean(a**2 + b**2) - x**2 - y**2 + 9e-4)
        return contrast.mean(), np.mean(contrast * (2 * x * y + 1e-4) / (x**2 + y**2 + 1e-4))

    halves = (x[:, :6].reshape(-1, 3, 2, 4, 2).mean((2, 4)) for x in (preds, target))
    return ((terms(preds, target)[0] + 1) / 2) ** 0.4 * ((terms(*halves)[1] + 1) / 2) ** 0.6


def of_two_samples(function):
    def oracle(rows, real, weight, _):
        rows, real = (np.repeat(x, 1 if weight is None else weight, 0) for x in (rows, real))
        sides = rows[real == 1], rows[real == 0]
        return function(*sides) if min(map(len, sides)) > 1 else None

    return oracle


def frechet(x, y):
    a, b = np.cov(x.T), np.cov(y.T)
    if min(np.linalg.det(a), np.linalg.det(b)) < 1e-4:  # SciPy's root loses half its digits.
        return None
    root = linalg.sqrtm(a @ b).real
    return np.sum((x.mean(0) - y.mean(0)) ** 2) + np.trace(a + b - 2 * root)


def squared_mmd(x, y):
    within = (pairwise.polynomial_kernel(z)[~np.eye(len(z), dtype=bool)].mean() for z in (x, y))
    return sum(within) - 2 * pairwise.polynomial_kernel(x, y).mean(), 0
