"""Each metric as a function of one batch on one process.

A function takes the batch, then its class's arguments, and `weight=` by name. It returns float32,
or float64 if an input is. Without `indexes=`, a retrieval function takes each row as one query.

Examples:
    >>> from pentad.metrics.functional import f1_score
    >>> f1_score([0, 1, 1], [0, 1, 0], "multiclass", 10, average="macro")
    tensor(0.6667)
"""

from pentad.metrics._aggregation._reductions import max_metric, mean_metric, min_metric, sum_metric
from pentad.metrics._audio._permutations import permutation_invariant_training
from pentad.metrics._audio._ratios import (
    scale_invariant_signal_distortion_ratio,
    scale_invariant_signal_noise_ratio,
    signal_noise_ratio,
    source_aggregated_signal_distortion_ratio,
)
from pentad.metrics._classification._labels._accuracy import accuracy, hamming_distance
from pentad.metrics._classification._labels._agreement import cohen_kappa, matthews_corrcoef
from pentad.metrics._classification._labels._confusion_matrix import confusion_matrix
from pentad.metrics._classification._labels._exact_match import exact_match
from pentad.metrics._classification._labels._f_score import (
    dice_score,
    f1_score,
    fbeta_score,
    jaccard_index,
)
from pentad.metrics._classification._labels._fairness import (
    binary_fairness,
    binary_group_stat_rates,
)
from pentad.metrics._classification._labels._precision_recall import (
    negative_predictive_value,
    precision,
    recall,
    specificity,
)
from pentad.metrics._classification._labels._stat_scores import stat_scores
from pentad.metrics._classification._scores._auc import auroc, average_precision
from pentad.metrics._classification._scores._calibration import calibration_error
from pentad.metrics._classification._scores._curves import precision_recall_curve, roc
from pentad.metrics._classification._scores._hinge import hinge_loss
from pentad.metrics._classification._scores._label_ranking import (
    multilabel_coverage_error,
    multilabel_ranking_average_precision,
    multilabel_ranking_loss,
)
from pentad.metrics._classification._scores._operating_points import (
    eer,
    precision_at_fixed_recall,
    recall_at_fixed_precision,
    sensitivity_at_specificity,
    specificity_at_sensitivity,
)
from pentad.metrics._classification._scores._scoring_rules import (
    brier_score,
    log_loss,
    normalized_entropy,
)
from pentad.metrics._clustering._association import (
    cramers_v,
    pearsons_contingency_coefficient,
    theils_u,
    tschuprows_t,
)
from pentad.metrics._clustering._information import (
    adjusted_mutual_info_score,
    completeness_score,
    homogeneity_score,
    mutual_info_score,
    normalized_mutual_info_score,
    v_measure_score,
)
from pentad.metrics._clustering._pair_counting import (
    adjusted_rand_score,
    fowlkes_mallows_index,
    rand_score,
)
from pentad.metrics._detection._iou import (
    complete_intersection_over_union,
    distance_intersection_over_union,
    generalized_intersection_over_union,
    intersection_over_union,
)
from pentad.metrics._detection._mean_ap import mean_average_precision
from pentad.metrics._detection._panoptic import modified_panoptic_quality, panoptic_quality
from pentad.metrics._image._generative import frechet_inception_distance, kernel_inception_distance
from pentad.metrics._image._multiscale import multiscale_structural_similarity_index_measure
from pentad.metrics._image._psnr import peak_signal_noise_ratio
from pentad.metrics._image._ssim import structural_similarity_index_measure
from pentad.metrics._image._total_variation import total_variation
from pentad.metrics._integrations._sklearn import sklearn_metric
from pentad.metrics._regression._correlation import (
    concordance_corrcoef,
    pearson_corrcoef,
    spearman_corrcoef,
)
from pentad.metrics._regression._cosine_similarity import cosine_similarity, embedding_similarity
from pentad.metrics._regression._divergences import (
    continuous_ranked_probability_score,
    jensen_shannon_divergence,
    kl_divergence,
)
from pentad.metrics._regression._explained_variance import explained_variance, r2_score
from pentad.metrics._regression._kendall import kendall_rank_corrcoef
from pentad.metrics._regression._losses import (
    log_cosh_error,
    minkowski_distance,
    pinball_loss,
    tweedie_deviance_score,
)
from pentad.metrics._regression._mean_errors import (
    mean_absolute_error,
    mean_squared_error,
    root_mean_squared_error,
    root_mean_squared_log_error,
)
from pentad.metrics._regression._percentage_errors import (
    mean_absolute_percentage_error,
    symmetric_mean_absolute_percentage_error,
    weighted_mean_absolute_percentage_error,
)
from pentad.metrics._regression._relative_errors import (
    normalized_root_mean_squared_error,
    relative_squared_error,
)
from pentad.metrics._retrieval._group_auc import group_auc
from pentad.metrics._retrieval._negatives import retrieval_auroc, retrieval_fall_out
from pentad.metrics._retrieval._top_k import (
    retrieval_hit_rate,
    retrieval_map,
    retrieval_mrr,
    retrieval_normalized_dcg,
    retrieval_precision,
    retrieval_r_precision,
    retrieval_recall,
)
from pentad.metrics._segmentation._overlaps import generalized_dice_score, mean_dice, mean_iou
from pentad.metrics._segmentation._surfaces import average_surface_distance, hausdorff_distance
from pentad.metrics._text._bleu import bleu_score
from pentad.metrics._text._chrf import chrf_score
from pentad.metrics._text._entities import entity_f1_score, entity_precision, entity_recall
from pentad.metrics._text._error_rates import char_error_rate, word_error_rate
from pentad.metrics._text._perplexity import perplexity
from pentad.metrics._text._rouge import rouge_score
from pentad.metrics._text._squad import squad
from pentad.metrics._text._ter import translation_edit_rate
from pentad.metrics._text._word_measures import (
    edit_distance,
    match_error_rate,
    word_information_lost,
    word_information_preserved,
)

# The names that TorchMetrics has for these two.
retrieval_average_precision, retrieval_reciprocal_rank = retrieval_map, retrieval_mrr

__all__ = [
    "accuracy",
    "adjusted_mutual_info_score",
    "adjusted_rand_score",
    "auroc",
    "average_precision",
    "average_surface_distance",
    "binary_fairness",
    "binary_group_stat_rates",
    "bleu_score",
    "brier_score",
    "calibration_error",
    "char_error_rate",
    "chrf_score",
    "cohen_kappa",
    "complete_intersection_over_union",
    "completeness_score",
    "concordance_corrcoef",
    "confusion_matrix",
    "continuous_ranked_probability_score",
    "cosine_similarity",
    "cramers_v",
    "dice_score",
    "distance_intersection_over_union",
    "edit_distance",
    "eer",
    "embedding_similarity",
    "entity_f1_score",
    "entity_precision",
    "entity_recall",
    "exact_match",
    "explained_variance",
    "f1_score",
    "fbeta_score",
    "fowlkes_mallows_index",
    "frechet_inception_distance",
    "generalized_dice_score",
    "generalized_intersection_over_union",
    "group_auc",
    "hamming_distance",
    "hausdorff_distance",
    "hinge_loss",
    "homogeneity_score",
    "intersection_over_union",
    "jaccard_index",
    "jensen_shannon_divergence",
    "kendall_rank_corrcoef",
    "kernel_inception_distance",
    "kl_divergence",
    "log_cosh_error",
    "log_loss",
    "match_error_rate",
    "matthews_corrcoef",
    "max_metric",
    "mean_absolute_error",
    "mean_absolute_percentage_error",
    "mean_average_precision",
    "mean_dice",
    "mean_iou",
    "mean_metric",
    "mean_squared_error",
    "min_metric",
    "minkowski_distance",
    "modified_panoptic_quality",
    "multilabel_coverage_error",
    "multilabel_ranking_average_precision",
    "multilabel_ranking_loss",
    "multiscale_structural_similarity_index_measure",
    "mutual_info_score",
    "negative_predictive_value",
    "normalized_entropy",
    "normalized_mutual_info_score",
    "normalized_root_mean_squared_error",
    "panoptic_quality",
    "peak_signal_noise_ratio",
    "pearson_corrcoef",
    "pearsons_contingency_coefficient",
    "permutation_invariant_training",
    "perplexity",
    "pinball_loss",
    "precision",
    "precision_at_fixed_recall",
    "precision_recall_curve",
    "r2_score",
    "rand_score",
    "recall",
    "recall_at_fixed_precision",
    "relative_squared_error",
    "retrieval_auroc",
    "retrieval_average_precision",
    "retrieval_fall_out",
    "retrieval_hit_rate",
    "retrieval_map",
    "retrieval_mrr",
    "retrieval_normalized_dcg",
    "retrieval_precision",
    "retrieval_r_precision",
    "retrieval_recall",
    "retrieval_reciprocal_rank",
    "roc",
    "root_mean_squared_error",
    "root_mean_squared_log_error",
    "rouge_score",
    "scale_invariant_signal_distortion_ratio",
    "scale_invariant_signal_noise_ratio",
    "sensitivity_at_specificity",
    "signal_noise_ratio",
    "sklearn_metric",
    "source_aggregated_signal_distortion_ratio",
    "spearman_corrcoef",
    "specificity",
    "specificity_at_sensitivity",
    "squad",
    "stat_scores",
    "structural_similarity_index_measure",
    "sum_metric",
    "symmetric_mean_absolute_percentage_error",
    "theils_u",
    "total_variation",
    "translation_edit_rate",
    "tschuprows_t",
    "tweedie_deviance_score",
    "v_measure_score",
    "weighted_mean_absolute_percentage_error",
    "word_error_rate",
    "word_information_lost",
    "word_information_preserved",
]
