"""The cases of the classification metrics."""

import math

import data
import oracles as o
from data import CLASSES, LABELS
from optional import sk
from oracles import classification

import pentad.metrics as pm
from registry.case import add

SIZES = {"binary": {}, "multiclass": {"num_classes": CLASSES}, "multilabel": {"num_labels": LABELS}}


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
