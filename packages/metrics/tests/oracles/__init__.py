"""The right values, from outside libraries or from a definition written as a plain loop.

Each takes a batch's columns and `weight`, which is None or positive.
"""

import itertools
import math

import numpy as np
from data import CLASSES
from optional import calibration, jiwer, sacrebleu, sk, skimage, special, stats


def flat(task, preds, target, weight, ignore=None):
    """Rows without extra axes, and without ignored samples."""
    weight = np.ones(len(target)) if weight is None else weight
    if task == "multilabel":
        return preds, target, weight
    weight = np.repeat(weight, target[0].size)
    if preds.ndim > target.ndim:
        preds = np.moveaxis(preds, 1, -1).reshape(-1, CLASSES)
    else:
        preds = preds.ravel()
    kept = target.ravel() != ignore
    return preds[kept], target.ravel()[kept], weight[kept]


def probabilities(preds, options):
    if options.get("scores") != "logits":
        return preds
    return special.softmax(preds, 1) if options["task"] == "multiclass" else special.expit(preds)


def of_labels(function):
    """Gives `function(target, labels, weight, options)` flat, decided labels."""

    def oracle(preds, target, weight, options):
        task = options["task"]
        preds, target, weight = flat(task, preds, target, weight, options.get("ignore_index"))
        if preds.dtype.kind == "f" and task == "multiclass":
            preds = preds.argmax(1)
        elif preds.dtype.kind == "f":
            preds = (probabilities(preds, options) > options.get("threshold", 0.5)).astype(int)
        return function(target, preds, weight, options) if len(target) else None

    return oracle


def of_scores(function):
    def oracle(preds, target, weight, options):
        rows = flat(options["task"], preds, target, weight, options.get("ignore_index"))
        return function(rows[1], rows[0], rows[2], options) if len(rows[1]) else None

    return oracle


def averaged(function):
    def oracle(target, preds, weight, options):
        given = {k: options[k] for k in ("average", "beta", "labels") if k in options}
        if "labels" in options:
            pass
        elif options["task"] == "multiclass" and options["average"] is None:
            given["labels"] = range(CLASSES)
        elif options["task"] == "multiclass" and options["average"] == "macro":
            given["labels"] = sorted({*target, *preds} - {options.get("ignore_index")})
        zero = options.get("zero_division", 0)
        return function(target, preds, sample_weight=weight, zero_division=zero, **given)

    return of_labels(oracle)


def pooled(function, **given):
    def oracle(target, preds, weight, _):
        target, preds, weight = _cells(target, preds, weight)
        return function(target, preds, sample_weight=weight, **given)

    return of_labels(oracle)


def _cells(target, preds, weight):
    return target.ravel(), preds.ravel(), np.repeat(weight, target[0].size)


@of_labels
def specificity(target, preds, weight, options):
    if options["task"] == "binary":
        return sk.recall_score(1 - target, 1 - preds, sample_weight=weight, zero_division=0)
    tables = sk.multilabel_confusion_matrix(target, preds, sample_weight=weight)
    return np.mean([tn / (tn + fp) if tn + fp > 1e-9 else 0 for (tn, fp), _ in tables])


@of_labels
def confusion(target, preds, weight, options):
    if options["task"] == "multilabel":
        return sk.multilabel_confusion_matrix(target, preds, sample_weight=weight)
    labels, normalize = range(options.get("num_classes", 2)), options.get("normalize")
    return sk.confusion_matrix(
        target, preds, labels=labels, sample_weight=weight, normalize=normalize
    )


@of_scores
def top_two(target, scores, weight, _):
    scores = scores - 1e-9 * np.arange(CLASSES)  # There the higher class wins a tie.
    return sk.top_k_accuracy_score(target, scores, k=2, labels=range(CLASSES), sample_weight=weight)


@of_scores
def one_vs_one(target, scores, weight, options):
    areas, shares = [], []
    for a, b in itertools.permutations(np.unique(target), 2):
        rows = np.isin(target, [a, b])
        areas.append(
            sk.roc_auc_score(target[rows] == a, scores[rows, a], sample_weight=weight[rows])
        )
        shares.append(weight[rows].sum() if options["average"] == "weighted" else 1)
    return np.average(areas, weights=shares) if areas else np.nan


def exact_rows(preds, target, weight, _):
    return np.average((preds == target).all(1), weights=weight)


def _one_against_rest(target, scores, weight, options):
    if options["task"] == "multiclass":
        target, scores = np.eye(CLASSES, dtype=int)[target], probabilities(scores, options)
    if options["task"] == "binary" or options.get("average") == "micro":
        return [_cells(target, scores, weight)]
    return [(y, s, weight) for y, s in zip(target.T, scores.T, strict=True)]


def area(function):
    def oracle(target, scores, weight, options):
        given = {"max_fpr": options["max_fpr"]} if "max_fpr" in options else {}
        columns = _one_against_rest(target, scores, weight, options)
        values = [
            function(y, s, sample_weight=w, **given) if y.any() else np.nan for y, s, w in columns
        ]
        values, support = np.array(values), np.array([y @ w for y, _, w in columns])
        if len(columns) == 1 or options["average"] is None:
            return values.squeeze()
        if not support.any():
            return np.nan
        shares = support if options["average"] == "weighted" else support > 0
        return np.average(values[support > 0], weights=shares[support > 0])

    return of_scores(oracle)


def curve(function):
    def one(y, s, w):
        first, second, thresholds = function(y, s, sample_weight=w, drop_intermediate=False)
        return first, second if y.any() else second * np.nan, thresholds

    def oracle(*arguments):
        curves = [one(*column) for column in _one_against_rest(*arguments)]
        return curves[0] if len(curves) == 1 else tuple(map(list, zip(*curves, strict=True)))

    return of_scores(oracle)


def proper_score(function):
    def oracle(target, preds, weight, options):
        preds = probabilities(preds, options)
        if options["task"] == "multiclass":
            return function(target, preds, sample_weight=weight, labels=range(CLASSES))
        target, preds, weight = _cells(target, preds, weight)
        return function(target, preds, sample_weight=weight, labels=[0, 1])

    return of_scores(oracle)


def normalized_entropy(preds, target, weight, options):
    shares = np.bincount(target, weight)
    loss = proper_score(sk.log_loss)(preds, target, weight, options)
    return loss / stats.entropy(shares) if np.count_nonzero(shares) > 1 else np.nan


@of_scores
def calibration_error(target, preds, weight, options):
    preds = probabilities(preds, options)
    if preds.ndim == 2:
        preds, target = preds.max(1), preds.argmax(1) == target
    preds, target = (np.repeat(x, (weight * 4).astype(int)) for x in (preds, target))
    frequency, confidence = calibration.calibration_curve(target, preds, n_bins=5, pos_label=1)
    sizes = np.unique(np.searchsorted(np.linspace(0, 1, 6)[1:-1], preds), return_counts=True)[1]
    gaps = np.abs(frequency - confidence)
    l1, l2 = np.average(gaps, weights=sizes), np.average(gaps**2, weights=sizes) ** 0.5
    return {"l1": l1, "l2": l2, "max": gaps.max()}[options["norm"]]


def regression(function, **given):
    def oracle(preds, target, weight, options):
        kept = {k: v for k, v in options.items() if k == "multioutput"}
        if function == sk.r2_score and len(target) == 1 and weight is not None and weight[0] >= 2:
            preds, target, weight = (np.repeat(x, 2, 0) for x in (preds, target, weight))
        if function in (sk.r2_score, sk.explained_variance_score) and weight is not None:
            # scikit-learn's weighted mean of a constant can be off by a rounding.
            preds, target = preds - target[:1], target - target[:1]
        return function(target, preds, sample_weight=weight, **kept, **given)

    return oracle


def correlation(function):
    def oracle(preds, target, weight, _):
        counts = 4 if weight is None else (weight * 4).astype(int)
        columns = (np.repeat(x, counts, 0).reshape(-1, x[0].size).T for x in (preds, target))
        values = [
            function(a, b)[0] if len(a) > 1 else np.nan for a, b in zip(*columns, strict=True)
        ]
        return np.squeeze(values)

    return oracle


def cosine(preds, target, weight, options):
    each = sk.pairwise.cosine_similarity(preds, target).diagonal()
    total = each.sum() if weight is None else each @ weight
    return total if options["reduction"] == "sum" else np.average(each, weights=weight)


def group_auc(preds, target, indexes, weight, options):
    weight = np.ones(len(preds)) if weight is None else weight
    groups = [rows for i in set(indexes) if len(set(target[rows := indexes == i])) == 2]
    areas = [sk.roc_auc_score(target[g], preds[g], sample_weight=weight[g]) for g in groups]
    shares = [weight[g].sum() for g in groups] if options["average"] == "weighted" else None
    return np.average(areas, weights=shares) if groups else np.nan


def by_query(function):
    def oracle(preds, target, indexes, weight, options):
        values, shares = [], []
        for rows in (indexes == index for index in set(indexes)):
            action, k = options.get("empty_target_action", "neg"), options.get("top_k")
            if target[rows].any() or action != "skip":
                found = function(target[rows], preds[rows], k) if target[rows].any() else None
                values.append(action == "pos" if found is None else found)
                shares.append(1 if weight is None else weight[rows][0])
        return np.average(values, weights=shares) if values else np.nan

    return oracle


def ndcg(target, scores, k):
    return sk.ndcg_score([target], [scores], k=k) if len(target) > 1 else 1.0


def over_tie_orders(function):
    """The mean of `function(relevance in rank order, k)` over all ways to break the ties."""

    def oracle(target, scores, k):
        ties = [target[scores == score] for score in sorted(set(scores), reverse=True)]
        choices = [
            [
                [i in hits for i in range(len(t))]
                for hits in itertools.combinations(range(len(t)), t.sum())
            ]
            for t in ties
        ]
        return np.mean([function(np.concatenate(c), k) for c in itertools.product(*choices)])

    return by_query(oracle)


def psnr(preds, target, weight, options):
    def ratio(a, b):
        return skimage.peak_signal_noise_ratio(a, b, data_range=options["data_range"])

    if "dim" in options:
        return np.average(
            [ratio(*pair) for pair in zip(target, preds, strict=True)], weights=weight
        )
    counts = 4 if weight is None else (weight * 4).astype(int)
    return ratio(np.repeat(target, counts, 0), np.repeat(preds, counts, 0))


def ssim(**given):
    def oracle(preds, target, weight, _):
        function, pairs = skimage.structural_similarity, zip(preds, target, strict=True)
        each = [function(a, b, data_range=1, channel_axis=0, **given) for a, b in pairs]
        return np.average(each, weights=weight)

    return oracle


def _repeated(weight, *columns):
    counts = [1] * len(columns[0]) if weight is None else [int(4 * each) for each in weight]
    return [[x for x, n in zip(c, counts, strict=True) for _ in range(n)] for c in columns]


def error_rate(function):
    return lambda preds, target, weight, _: getattr(jiwer, function)(
        *_repeated(weight, target, preds)
    )


def bleu(**given):
    def oracle(preds, target, weight, _):
        scorer = sacrebleu.BLEU(**given)
        rows = [
            scorer.corpus_score([p], [[r] for r in t]) for p, t in zip(preds, target, strict=True)
        ]
        add_one = given.get("smooth_method") == "add-k"
        if weight is None:
            return scorer.corpus_score(preds, list(zip(*target, strict=True))).score / 100
        counts = np.array([[*r.counts, *r.totals, r.sys_len, r.ref_len] for r in rows], float)
        if add_one:  # Each sentence's counts came back smoothed.
            counts -= [[0, 1, 1, 1] * 2 + [0, 0] if r.counts[0] else [0] * 10 for r in rows]
        sums, method = list(weight @ counts), given.get("smooth_method", "exp")
        lengths = [round(4 * length) for length in sums[8:]]  # Only their ratio counts.
        return scorer.compute_bleu(sums[:4], sums[4:8], *lengths, method).score / 100

    return oracle


def perplexity(preds, target, weight, _):
    weight = np.repeat(np.ones(len(preds)) if weight is None else weight, 3)
    preds, target = preds.reshape(-1, 5), target.ravel()
    kept = target != -100
    if not kept.any():
        return None
    shares = special.softmax(preds[kept], 1)
    return math.exp(sk.log_loss(target[kept], shares, labels=range(5), sample_weight=weight[kept]))
