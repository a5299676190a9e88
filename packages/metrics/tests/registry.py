"""Every metric with its data and its oracle. An entry here is tested by all the invariants."""

import dataclasses
import importlib.util
import math
from collections.abc import Callable

import data
import numpy as np
import oracles as o
import torch
from data import CLASSES, LABELS
from optional import distance, sk, stats
from oracles import classification, detection, segmentation, signals, statistics, text
from subclasses import pinball_loss

import pentad.metrics as pm

SIZES = {"binary": {}, "multiclass": {"num_classes": CLASSES}, "multilabel": {"num_labels": LABELS}}


@dataclasses.dataclass
class Case:
    cls: type
    draw: Callable
    oracle: Callable
    options: dict
    #: "objects": its rows are strings or dicts. "host": an update runs on the host. "grows": its
    #: statistics do. "counts": weights must be whole. "ranged": 0 and 1 are no valid input.
    traits: frozenset = frozenset()

    def __str__(self):
        shown = (
            f"{getattr(v, '__name__', v)}"
            for k, v in self.options.items()
            if not k.startswith("num_")
        )
        return "-".join([self.cls.__name__, *shown])

    def build(self, **more):
        return self.cls(**self.options, **more).double()

    @property
    def is_numeric(self):
        return "objects" not in self.traits

    @property
    def by_query(self):
        """A sample, for weights, is a query and not a row."""
        return self.cls.__name__.startswith("Retrieval")

    def weights(self, rng, batch, choices):
        if "counts" in self.traits:
            choices = [math.ceil(x) for x in choices]
        if not self.by_query:
            return rng.choice(choices, len(next(iter(batch.values()))))
        return rng.choice(choices, 4)[np.unique(batch["indexes"], return_inverse=True)[1]]


CASES = []


def add(cls, draw, oracle, traits="", **options):
    CASES.append(Case(cls, draw, oracle, options, frozenset(traits.split())))


def classify(cls, oracle, task, kind="probs", extra=(), **options):
    draw = data.classification(task, kind, extra, options.get("ignore_index"))
    scale = {"scores": "logits"} if kind == "logits" else {}
    add(cls, draw, oracle, task=task, **SIZES[task], **scale, **options)


precision, recall, f1 = map(o.averaged, (sk.precision_score, sk.recall_score, sk.f1_score))
classify(pm.Precision, precision, "binary", threshold=0.25)
classify(pm.Precision, precision, "multiclass", average="macro", zero_division=math.nan)
classify(pm.Precision, precision, "multiclass", "labels", average="weighted", zero_division=1)
classify(pm.Precision, precision, "multilabel", "logits", average="micro", threshold=0.7)
classify(pm.Recall, recall, "multiclass", "logits", average=None)
classify(pm.Recall, recall, "multilabel", average="weighted")
classify(pm.F1Score, f1, "binary", "labels", average="macro")
classify(pm.F1Score, f1, "multiclass", extra=(2,), average="macro", ignore_index=0)
classify(pm.F1Score, f1, "multilabel", average="macro")
classify(pm.F1Score, f1, "multilabel", average="samples", labels=[2, 0])
classify(pm.Precision, precision, "multiclass", average="macro", labels=[3, 1])
classify(pm.DiceScore, f1, "binary", extra=(2, 2), ignore_index=255)
classify(pm.FBetaScore, o.averaged(sk.fbeta_score), "multiclass", average="macro", beta=2.0)
classify(pm.JaccardIndex, o.averaged(sk.jaccard_score), "multiclass", extra=(3,), average="macro")
classify(pm.Specificity, o.specificity, "binary")
classify(pm.Specificity, o.specificity, "multiclass", average="macro")
for task in SIZES:
    classify(pm.Accuracy, o.pooled(sk.accuracy_score), task)
    classify(pm.MatthewsCorrCoef, o.pooled(sk.matthews_corrcoef), task)
    classify(pm.ConfusionMatrix, o.confusion, task)
classify(pm.Accuracy, o.top_two, "multiclass", top_k=2)
classify(pm.Accuracy, o.pooled(sk.balanced_accuracy_score), "multiclass", balanced=True)
classify(pm.HammingDistance, o.pooled(sk.hamming_loss), "multilabel")
classify(pm.ConfusionMatrix, o.confusion, "multiclass", normalize="true", ignore_index=-1)
classify(pm.CohenKappa, o.pooled(sk.cohen_kappa_score), "binary")
for weights in (None, "quadratic"):
    kappa = o.pooled(sk.cohen_kappa_score, weights=weights, labels=range(CLASSES))
    classify(pm.CohenKappa, kappa, "multiclass", weights=weights)
classify(pm.ExactMatch, o.exact_rows, "multilabel", "labels")
classify(pm.ExactMatch, o.exact_rows, "multiclass", "labels", extra=(2,))

for cls, function in (
    (pm.AUROC, sk.roc_auc_score),
    (pm.AveragePrecision, sk.average_precision_score),
):
    classify(cls, o.area(function), "binary", "logits", ignore_index=-1)
    classify(cls, o.area(function), "multiclass", average="macro")
    classify(cls, o.area(function), "multilabel", average=None)
    # These scores lie so far apart that no bin holds two of them.
    classify(cls, o.area(function), "binary", exact=False)
    classify(cls, o.area(function), "multiclass", average="weighted", exact=False)
    classify(cls, o.area(function), "multiclass", "logits", average="weighted")
    classify(cls, o.area(function), "binary", thresholds=17)
classify(pm.AUROC, o.one_vs_one, "multiclass", average="weighted", multi_class="ovo")
classify(pm.AUROC, o.area(sk.roc_auc_score), "binary", max_fpr=0.3)
classify(pm.AUROC, o.area(sk.roc_auc_score), "multilabel", average="micro")
for cls, function in ((pm.ROC, sk.roc_curve), (pm.PrecisionRecallCurve, sk.precision_recall_curve)):
    classify(cls, o.curve(function), "binary", "logits")
    classify(cls, o.curve(function), "multiclass")
for cls, function in ((pm.LogLoss, sk.log_loss), (pm.BrierScore, sk.brier_score_loss)):
    classify(cls, o.proper_score(function), "binary")
    classify(cls, o.proper_score(function), "multiclass", "logits", ignore_index=-100)
    classify(cls, o.proper_score(function), "multilabel", "logits")
classify(pm.LogLoss, o.proper_score(sk.log_loss), "multiclass")
classify(pm.NormalizedEntropy, o.normalized_entropy, "binary", "logits")
classify(pm.CalibrationError, o.calibration_error, "binary", n_bins=5, norm="l1")
classify(pm.CalibrationError, o.calibration_error, "multiclass", "logits", n_bins=5, norm="l2")
classify(pm.CalibrationError, o.calibration_error, "multiclass", n_bins=5, norm="max")
for average in ("weighted", "macro"):
    add(pm.GroupAUC, data.queries(), o.group_auc, average=average)

raw = {"multioutput": "raw_values"}
add(pm.MeanSquaredError, data.reals(2), o.regression(sk.mean_squared_error))
add(pm.MeanAbsoluteError, data.reals(2), o.regression(sk.mean_absolute_error, **raw), num_outputs=2)
add(pm.RootMeanSquaredError, data.reals(3), o.regression(sk.root_mean_squared_error))
add(pm.RootMeanSquaredLogError, data.reals(low=0), o.regression(sk.root_mean_squared_log_error))
add(pm.MeanAbsolutePercentageError, data.reals(), o.regression(sk.mean_absolute_percentage_error))
add(pm.R2Score, data.reals(), o.regression(sk.r2_score))
add(pm.R2Score, data.reals(2), o.regression(sk.r2_score), multioutput="variance_weighted")
add(pm.ExplainedVariance, data.reals(2), o.regression(sk.explained_variance_score), **raw)
add(pm.PearsonCorrCoef, data.reals(2), o.correlation(stats.pearsonr), num_outputs=2)
add(pm.SpearmanCorrCoef, data.reals(low=0, high=1), o.correlation(stats.spearmanr))
for reduction in ("sum", "mean"):
    add(pm.CosineSimilarity, data.reals(2, low=0, high=1), o.cosine, reduction=reduction)

add(pm.RetrievalNormalizedDCG, data.queries(4), o.by_query(o.ndcg), top_k=3)
add(pm.RetrievalMAP, data.queries(), o.by_query(lambda y, s, _: sk.average_precision_score(y, s)))
mrr = o.over_tie_orders(lambda y, k: y[:k].any() / (y.argmax() + 1))
add(pm.RetrievalMRR, data.queries(), mrr, top_k=3, empty_target_action="skip")
hit = o.over_tie_orders(lambda y, k: y[:k].any())
add(pm.RetrievalHitRate, data.queries(), hit, top_k=2, empty_target_action="pos")
add(pm.RetrievalPrecision, data.queries(), o.over_tie_orders(lambda y, k: y[:k].sum() / k), top_k=3)
add(
    pm.RetrievalRecall,
    data.queries(),
    o.over_tie_orders(lambda y, k: y[:k].sum() / y.sum()),
    top_k=2,
)

SSIM, WANG = pm.StructuralSimilarityIndexMeasure, {"use_sample_covariance": False}
add(pm.PeakSignalNoiseRatio, data.reals(2, 4, 4, low=0, high=1), o.psnr, data_range=1.0)
add(pm.PeakSignalNoiseRatio, data.reals(9, 9, low=0, high=1), o.psnr, data_range=1.0, dim=(1, 2))
add(SSIM, data.reals(2, 12, 37, low=0, high=1), o.ssim(gaussian_weights=True, **WANG), data_range=1)
uniform = {"gaussian_kernel": False, "kernel_size": 3, "sample_covariance": True}
add(SSIM, data.reals(1, 3, 4, 5, low=0, high=1), o.ssim(win_size=3), data_range=1, **uniform)

add(pm.BLEUScore, data.text(2), o.bleu(), "objects")
add(
    pm.BLEUScore,
    data.text(1),
    o.bleu(smooth_method="add-k", lowercase=True),
    "objects",
    smooth=True,
    lowercase=True,
)
add(
    pm.BLEUScore,
    data.text(3),
    o.bleu(smooth_method="none", tokenize="char"),
    "objects",
    smooth=False,
    tokenize="char",
)
add(pm.WordErrorRate, data.text(), o.error_rate("wer"), "objects")
add(pm.CharErrorRate, data.text(), o.error_rate("cer"), "objects")
add(pm.Perplexity, data.tokens, o.perplexity, ignore_index=-100)

add(pm.MeanMetric, data.values, lambda value, w, _: np.average(value.mean(1), weights=w))
add(pm.SumMetric, data.values, lambda value, w, _: (value.sum(1) * (1 if w is None else w)).sum())
add(pm.MinMetric, data.values, lambda value, *_: value.min())
add(pm.MaxMetric, data.values, lambda value, *_: value.max())
pinball = o.regression(sk.mean_pinball_loss, alpha=0.1)
add(pm.SklearnMetric, data.reals(), pinball, name_or_function=pinball_loss, alpha=0.1)


MAP = pm.MeanAveragePrecision
add(MAP, data.detections(ids=True), detection.coco, "objects grows", class_metrics=True)
for_masks = {
    "iou_type": ("bbox", "segm"),
    "max_detection_thresholds": [1, 2, 100],
    "average": "micro",
}
add(MAP, data.detections(masks=True, ties=False), detection.coco, "objects grows", **for_masks)
for cls, kind in (
    (pm.IntersectionOverUnion, "iou"),
    (pm.GeneralizedIntersectionOverUnion, "giou"),
    (pm.DistanceIntersectionOverUnion, "diou"),
    (pm.CompleteIntersectionOverUnion, "ciou"),
):
    add(
        cls,
        data.detections(),
        detection.mean_overlap(kind),
        "objects",
        respect_labels=kind == "iou",
    )
for cls in (pm.PanopticQuality, pm.ModifiedPanopticQuality):
    oracle = detection.panoptic(cls is pm.ModifiedPanopticQuality)
    add(cls, data.panoptic, oracle, "host", things=[1, 5], stuffs=[0])


def segment(cls, oracle, layout, shape, traits="", **options):
    draw = data.masks(layout, *shape, ignore=options.get("ignore_index"))
    add(cls, draw, oracle, f"ranged {traits}", num_classes=CLASSES, input_format=layout, **options)


iou, dice = map(segmentation.overlap, ("compute_iou", "compute_dice"))
segment(pm.MeanIoU, iou, "index", (2, 3), ignore_index=255, per_class=True)
segment(pm.MeanIoU, segmentation.pooled_iou, "mixed", (2, 3), aggregation_level="global")
segment(pm.MeanDice, dice, "one-hot", (2, 3), include_background=False)
segment(pm.GeneralizedDiceScore, segmentation.generalized_dice, "index", (2, 3))
hausdorff = segmentation.surface(lambda sides, q: max(np.percentile(x, q) for x in sides))
segment(
    pm.HausdorffDistance,
    hausdorff,
    "one-hot",
    (3, 4, 5),
    "host",
    spacing=(2.5, 1, 0.7),
    percentile=80,
    empty_distance=9,
)
segment(
    pm.HausdorffDistance,
    hausdorff,
    "index",
    (4, 5),
    "host",
    distance_metric="taxicab",
    directed=True,
    empty_distance=math.nan,
)
assd = segmentation.surface(lambda sides, _: np.concatenate(sides).mean())
segment(
    pm.AverageSurfaceDistance,
    assd,
    "one-hot",
    (5, 6),
    "host",
    distance_metric="chessboard",
    empty_distance=math.nan,
)

add(pm.MatchErrorRate, data.text(), o.error_rate("mer"), "objects")
add(pm.WordInfoLost, data.text(), o.error_rate("wil"), "objects")
add(pm.WordInfoPreserved, data.text(), o.error_rate("wip"), "objects")
add(pm.EditDistance, data.text(), text.edit_distance, "objects", substitution_cost=2)
add(pm.CHRFScore, data.text(2), text.corpus("CHRF", word_order=2), "objects")
add(
    pm.TranslationEditRate,
    data.text(2),
    text.corpus("TER", normalized=True),
    "objects",
    normalize=True,
)
HAS_STEMMER = importlib.util.find_spec("nltk") is not None
add(pm.ROUGEScore, data.summaries, text.rouge_means, "objects", use_stemmer=HAS_STEMMER)
add(pm.SQuAD, data.answers, text.answers, "objects")
add(pm.EntityF1Score, data.tags("BIES"), text.entities("f1_score"), "objects", average="macro")
add(pm.EntityPrecision, data.tags("BI"), text.entities("precision_score"), "objects", strict=True)
add(pm.EntityRecall, data.tags("BI"), text.entities("recall_score"), "objects", average="weighted")

classify(pm.StatScores, classification.stat_scores, "multiclass", average=None)
classify(pm.NegativePredictiveValue, classification.negative_predictive_value, "binary")
add(
    pm.HingeLoss,
    data.classification("multiclass", "logits"),
    classification.hinge,
    task="multiclass",
    num_classes=CLASSES,
)
add(pm.HingeLoss, data.classification("binary", "logits"), classification.hinge, task="binary")
classify(pm.EER, classification.equal_error_rate, "binary", "logits")
for cls, free, bounded, option, task in (
    (pm.RecallAtFixedPrecision, "recall", "precision", "min_precision", "binary"),
    (pm.PrecisionAtFixedRecall, "precision", "recall", "min_recall", "multiclass"),
    (pm.SensitivityAtSpecificity, "recall", "specificity", "min_specificity", "multilabel"),
    (pm.SpecificityAtSensitivity, "specificity", "recall", "min_sensitivity", "binary"),
):
    classify(cls, classification.best_point(free, bounded, 0.6), task, **{option: 0.6})
for cls, function in (
    (pm.MultilabelCoverageError, sk.coverage_error),
    (pm.MultilabelRankingAveragePrecision, sk.label_ranking_average_precision_score),
    (pm.MultilabelRankingLoss, sk.label_ranking_loss),
):
    add(cls, data.classification("multilabel", "logits"), o.regression(function), num_labels=LABELS)
add(pm.BinaryGroupStatRates, data.in_groups, classification.group_rates, num_groups=2)
add(pm.BinaryFairness, data.in_groups, classification.fairness, num_groups=2)

positive = data.reals(low=1, high=4)
add(
    pm.SymmetricMeanAbsolutePercentageError,
    positive,
    statistics.mean_of(lambda a, b: 2 * abs(a - b) / (a + b)),
)
add(pm.WeightedMeanAbsolutePercentageError, positive, statistics.weighted_percentage)
add(pm.LogCoshError, data.reals(), statistics.mean_of(lambda a, b: np.log(np.cosh(a - b))))
add(pm.PinballLoss, data.reals(2), pinball, alpha=0.1)
add(pm.MinkowskiDistance, data.reals(), lambda a, b, w, _: distance.minkowski(a, b, 3, w), p=3)
for power in (1, 1.5):
    add(
        pm.TweedieDevianceScore,
        positive,
        o.regression(sk.mean_tweedie_deviance, power=power),
        "ranged",
        power=power,
    )
add(pm.RelativeSquaredError, data.reals(2), statistics.relative_squared_error)
add(
    pm.NormalizedRootMeanSquaredError,
    data.reals(2),
    statistics.nrmse,
    normalization="range",
    num_outputs=2,
)
add(pm.ConcordanceCorrCoef, data.reals(), statistics.concordance)
add(pm.KendallRankCorrCoef, data.reals(low=0, high=1), o.correlation(stats.kendalltau), "grows")
add(pm.KLDivergence, data.distributions, statistics.by_row(stats.entropy), "ranged")
add(
    pm.JensenShannonDivergence,
    data.distributions,
    statistics.by_row(lambda p, q: distance.jensenshannon(p, q) ** 2),
    "ranged",
)
add(pm.ContinuousRankedProbabilityScore, data.ensembles, statistics.by_row(statistics.crps))

for cls, function, traits in (
    (pm.RandScore, sk.rand_score, "counts"),
    (pm.AdjustedRandScore, sk.adjusted_rand_score, "counts"),
    (pm.FowlkesMallowsIndex, sk.fowlkes_mallows_score, "counts"),
    (pm.MutualInfoScore, sk.mutual_info_score, ""),
    (pm.NormalizedMutualInfoScore, sk.normalized_mutual_info_score, ""),
    (pm.AdjustedMutualInfoScore, sk.adjusted_mutual_info_score, "counts"),
    (pm.HomogeneityScore, sk.homogeneity_score, ""),
    (pm.CompletenessScore, sk.completeness_score, ""),
    (pm.VMeasureScore, sk.v_measure_score, ""),
    (pm.PearsonsContingencyCoefficient, statistics.association("pearson"), ""),
    (pm.TheilsU, lambda a, b: sk.completeness_score(a, b) * (len(set(b)) > 1), ""),
):
    add(cls, data.clusters, statistics.of_copies(function, traits), f"host {traits}")
for cls, method in ((pm.CramersV, "cramer"), (pm.TschuprowsT, "tschuprow")):
    add(
        cls,
        data.clusters,
        statistics.of_copies(statistics.association(method)),
        "host",
        bias_correction=False,
    )

r_precision = o.over_tie_orders(lambda y, _: y[: y.sum()].mean())
add(pm.RetrievalRPrecision, data.queries(), r_precision)
fall_out = o.over_tie_orders(lambda y, k: y[:k].sum() / y.sum())
add(
    pm.RetrievalFallOut,
    data.queries(),
    lambda preds, target, *rest: fall_out(preds, 1 - target, *rest),
    top_k=2,
    empty_target_action="pos",
)
partial_area = o.by_query(lambda y, s, _: 0 if y.all() else sk.roc_auc_score(y, s, max_fpr=0.6))
add(pm.RetrievalAUROC, data.queries(), partial_area, max_fpr=0.6)

for cls, shape, decibels, options in (
    (pm.SignalNoiseRatio, (8,), signals.ratio(), {}),
    (pm.ScaleInvariantSignalDistortionRatio, (8,), signals.ratio(True), {}),
    (pm.ScaleInvariantSignalNoiseRatio, (8,), signals.ratio(True, True), {}),
    (
        pm.SourceAggregatedSignalDistortionRatio,
        (2, 4),
        signals.ratio(True, True),
        {"zero_mean": True},
    ),
):
    add(cls, data.reals(*shape), signals.mean_where_defined(decibels), **options)
add(
    pm.PermutationInvariantTraining,
    data.reals(3, 4),
    signals.mean_where_defined(signals.best_order),
    "host",
    metric_func=pm.functional.signal_noise_ratio,
)
add(pm.TotalVariation, data.pictures, signals.total_variation, reduction="sum")
add(
    pm.MultiScaleStructuralSimilarityIndexMeasure,
    data.reals(2, 7, 8, low=0, high=1),
    statistics.by_row(signals.two_scales),
    data_range=1,
    gaussian_kernel=False,
    kernel_size=3,
    betas=(0.4, 0.6),
    normalize="simple",
)
add(
    pm.FrechetInceptionDistance,
    data.features,
    signals.of_two_samples(signals.frechet),
    "host counts",
)
mmd = signals.of_two_samples(signals.squared_mmd)
add(pm.KernelInceptionDistance, data.features, mmd, "host counts grows", subsets=2)


def tensors(batch, device="cpu"):
    return {
        k: x if isinstance(x, list) else torch.tensor(x, device=device) for k, x in batch.items()
    }


FRACTIONS = [0.25, 1, 1.5, 3]


def draw(case, seed, size=12, weights=None):
    rng = np.random.default_rng(seed)
    batch = case.draw(rng, size)
    if weights:
        batch["weight"] = case.weights(rng, batch, weights)
    return rng, batch


def total(case, *batches, device="cpu"):
    metric = case.build().to(device)
    for batch in batches:
        metric.update(**tensors(batch, device))
    return metric.value()


def assert_same(got, expected, tolerance=1e-10):
    if isinstance(got, dict):
        assert list(got) == list(expected)
        got, expected = list(got.values()), list(expected.values())
    if isinstance(got, (tuple, list)):
        for mine, theirs in zip(got, expected, strict=True):
            assert_same(mine, theirs, tolerance)
        return
    expected = (
        expected.cpu().numpy() if isinstance(expected, torch.Tensor) else np.asarray(expected)
    )
    assert got.shape == expected.shape
    np.testing.assert_allclose(got.cpu().numpy(), expected, rtol=tolerance, atol=tolerance)
