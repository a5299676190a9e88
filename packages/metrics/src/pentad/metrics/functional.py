"""Each metric as a function of one batch on one process.

A function takes the batch, then its class's arguments, and `weight=` by name. It returns float32,
or float64 if an input is. Without `indexes=`, a ranking function takes each row as one query.

Examples:
    >>> from pentad.metrics.functional import f1_score
    >>> f1_score([0, 1, 1], [0, 1, 0], "multiclass", 10, average="macro")
    tensor(0.6667)
"""

from pentad.metrics import (
    _agreement,
    _areas,
    _bleu,
    _curves,
    _errors,
    _image,
    _labels,
    _moments,
    _plain,
    _probability,
    _queries,
    _retrieval,
    _similarity,
    _sklearn,
    _text,
)
from pentad.metrics._functions import function_of as _function_of
from pentad.metrics._similarity import embedding_similarity

accuracy = _function_of(_labels.Accuracy)
dice_score = _function_of(_labels.DiceScore)
f1_score = _function_of(_labels.F1Score)
fbeta_score = _function_of(_labels.FBetaScore)
hamming_distance = _function_of(_labels.HammingDistance)
jaccard_index = _function_of(_labels.JaccardIndex)
precision = _function_of(_labels.Precision)
recall = _function_of(_labels.Recall)
specificity = _function_of(_labels.Specificity)
cohen_kappa = _function_of(_agreement.CohenKappa)
confusion_matrix = _function_of(_agreement.ConfusionMatrix)
exact_match = _function_of(_agreement.ExactMatch)
matthews_corrcoef = _function_of(_agreement.MatthewsCorrCoef)
roc = _function_of(_curves.ROC)
precision_recall_curve = _function_of(_curves.PrecisionRecallCurve)
auroc = _function_of(_areas.AUROC)
average_precision = _function_of(_areas.AveragePrecision)
brier_score = _function_of(_probability.BrierScore)
calibration_error = _function_of(_probability.CalibrationError)
log_loss = _function_of(_probability.LogLoss)
normalized_entropy = _function_of(_probability.NormalizedEntropy)
perplexity = _function_of(_probability.Perplexity)
group_auc = _function_of(_queries.GroupAUC)
mean_absolute_error = _function_of(_errors.MeanAbsoluteError)
mean_absolute_percentage_error = _function_of(_errors.MeanAbsolutePercentageError)
mean_squared_error = _function_of(_errors.MeanSquaredError)
root_mean_squared_error = _function_of(_errors.RootMeanSquaredError)
root_mean_squared_log_error = _function_of(_errors.RootMeanSquaredLogError)
explained_variance = _function_of(_moments.ExplainedVariance)
pearson_corrcoef = _function_of(_moments.PearsonCorrCoef)
r2_score = _function_of(_moments.R2Score)
spearman_corrcoef = _function_of(_moments.SpearmanCorrCoef)
cosine_similarity = _function_of(_similarity.CosineSimilarity)
retrieval_hit_rate = _function_of(_retrieval.RetrievalHitRate)
retrieval_map = _function_of(_retrieval.RetrievalMAP)
retrieval_mrr = _function_of(_retrieval.RetrievalMRR)
retrieval_normalized_dcg = _function_of(_retrieval.RetrievalNormalizedDCG)
retrieval_precision = _function_of(_retrieval.RetrievalPrecision)
retrieval_recall = _function_of(_retrieval.RetrievalRecall)
peak_signal_noise_ratio = _function_of(_image.PeakSignalNoiseRatio)
structural_similarity_index_measure = _function_of(_image.StructuralSimilarityIndexMeasure)
bleu_score = _function_of(_bleu.BLEUScore)
char_error_rate = _function_of(_text.CharErrorRate)
word_error_rate = _function_of(_text.WordErrorRate)
max_metric = _function_of(_plain.MaxMetric)
mean_metric = _function_of(_plain.MeanMetric)
min_metric = _function_of(_plain.MinMetric)
sum_metric = _function_of(_plain.SumMetric)
sklearn_metric = _function_of(_sklearn.SklearnMetric)

# The names that TorchMetrics has for these two.
retrieval_average_precision, retrieval_reciprocal_rank = retrieval_map, retrieval_mrr

__all__ = [
    "accuracy",
    "auroc",
    "average_precision",
    "bleu_score",
    "brier_score",
    "calibration_error",
    "char_error_rate",
    "cohen_kappa",
    "confusion_matrix",
    "cosine_similarity",
    "dice_score",
    "embedding_similarity",
    "exact_match",
    "explained_variance",
    "f1_score",
    "fbeta_score",
    "group_auc",
    "hamming_distance",
    "jaccard_index",
    "log_loss",
    "matthews_corrcoef",
    "max_metric",
    "mean_absolute_error",
    "mean_absolute_percentage_error",
    "mean_metric",
    "mean_squared_error",
    "min_metric",
    "normalized_entropy",
    "peak_signal_noise_ratio",
    "pearson_corrcoef",
    "perplexity",
    "precision",
    "precision_recall_curve",
    "r2_score",
    "recall",
    "retrieval_average_precision",
    "retrieval_hit_rate",
    "retrieval_map",
    "retrieval_mrr",
    "retrieval_normalized_dcg",
    "retrieval_precision",
    "retrieval_recall",
    "retrieval_reciprocal_rank",
    "roc",
    "root_mean_squared_error",
    "root_mean_squared_log_error",
    "sklearn_metric",
    "spearman_corrcoef",
    "specificity",
    "structural_similarity_index_measure",
    "sum_metric",
    "word_error_rate",
]
