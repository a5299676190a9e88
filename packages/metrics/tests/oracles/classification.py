"""Counts, operating points and fairness, from scikit-learn's tables and curves."""

import numpy as np
from data import CLASSES
from optional import sk

from oracles import _one_against_rest, of_labels, of_scores


@of_labels
def stat_scores(target, preds, weight, _):
    tables = sk.multilabel_confusion_matrix(
        target, preds, sample_weight=weight, labels=range(CLASSES)
    )
    return [[tp, fp, tn, fn, tp + fn] for (tn, fp), (fn, tp) in tables]


@of_labels
def negative_predictive_value(target, preds, weight, _):
    return sk.precision_score(1 - target, 1 - preds, sample_weight=weight, zero_division=0)


@of_scores
def hinge(target, scores, weight, options):
    if scores.ndim == 2:  # With two classes in the target, it would take the task for binary.
        return sk.hinge_loss(target, scores, sample_weight=weight, labels=range(CLASSES))
    return sk.hinge_loss([*target, 0, 1], [*scores, 0, 0], sample_weight=[*weight, 0, 0])


@of_scores
def equal_error_rate(target, scores, weight, _):
    fpr, tpr, _ = sk.roc_curve(target, scores, sample_weight=weight, drop_intermediate=False)
    best = np.abs(fpr + tpr - 1).round(12).argmin()
    return (fpr[best] + 1 - tpr[best]) / 2


def best_point(free, bounded, least):
    def one(y, s, w):
        is_roc = "specificity" in (free, bounded)
        if not y.any() or (is_roc and y.all()):
            return np.nan, np.nan
        if is_roc:
            fpr, recall, cuts = sk.roc_curve(y, s, sample_weight=w, drop_intermediate=False)
            rates = {"specificity": 1 - fpr, "recall": recall}
        else:
            precision, recall, cuts = sk.precision_recall_curve(y, s, sample_weight=w)
            rates = {"precision": precision, "recall": recall}
        points = zip(rates[free].round(12), rates[bounded].round(12), cuts, strict=False)
        return max((x for x in points if x[1] >= least), default=(0, 0, np.nan))[::2]

    def oracle(*arguments):
        return np.squeeze(np.transpose([one(*column) for column in _one_against_rest(*arguments)]))

    return of_scores(oracle)


def group_rates(preds, target, groups, weight, _):
    found, weight = {}, np.ones(len(preds)) if weight is None else weight
    for group in range(2):
        own = weight * (groups == group)
        if not own.any():
            return None
        (tn, fp), (fn, tp) = sk.confusion_matrix(
            target, preds > 0.5, labels=[0, 1], sample_weight=own, normalize="all"
        )
        found[f"group_{group}"] = [tp, fp, tn, fn]
    return found


def fairness(preds, target, groups, weight, _):
    weight = np.ones(len(preds)) if weight is None else weight

    def ratio(rows):
        rates = [
            np.average(preds > 0.5, weights=weight * rows * (groups == g))
            for g in set(groups[rows])
        ]
        return min(rates) / max(rates) if any(rates) else np.nan

    return {"demographic_parity": ratio(target >= 0), "equal_opportunity": ratio(target == 1)}
