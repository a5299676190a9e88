"""Regression and clustering, from SciPy and scikit-learn or in one line of NumPy."""

import numpy as np
from optional import contingency, sk


def mean_of(function):
    return lambda preds, target, weight, _: np.average(function(preds, target), weights=weight)


def by_row(function):
    return mean_of(lambda first, second: list(map(function, first, second)))


def weighted_percentage(preds, target, weight, _):
    return sk.mean_absolute_error(target, preds, sample_weight=weight) / np.average(
        target, weights=weight
    )


def relative_squared_error(preds, target, weight, _):
    return (
        1 - sk.r2_score(target, preds, sample_weight=weight) if np.ptp(target, 0).all() else np.nan
    )


def nrmse(preds, target, weight, _):
    roots = sk.root_mean_squared_error(
        target, preds, sample_weight=weight, multioutput="raw_values"
    )
    return np.where(np.ptp(target, 0), roots / np.ptp(target, 0), np.nan)


def concordance(preds, target, weight, _):
    (a, both), (_, b) = np.cov(preds, target, aweights=weight, ddof=0)
    return 2 * both / (a + b + np.average(preds - target, weights=weight) ** 2)


def crps(members, truth):
    return np.abs(members - truth).mean() - np.abs(members - members[:, None]).mean() / 2


def of_copies(function, traits=""):
    def oracle(preds, target, weight, _):
        counts = 1 if weight is None else (weight * (1 if traits == "counts" else 4)).astype(int)
        return function(np.repeat(target, counts), np.repeat(preds, counts))

    return oracle


def association(method):
    return lambda a, b: contingency.association(contingency.crosstab(a, b).count, method)
