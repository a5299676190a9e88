"""Metrics that give the same number for any batch size, number of ranks and model dtype."""

from pentad.metrics import _pickle_aliases
from pentad.metrics import functional as functional
from pentad.metrics._aggregation._reductions import MaxMetric, MeanMetric, MinMetric, SumMetric
from pentad.metrics._audio._permutations import PermutationInvariantTraining
from pentad.metrics._audio._ratios import (
    ScaleInvariantSignalDistortionRatio,
    ScaleInvariantSignalNoiseRatio,
    SignalNoiseRatio,
    SourceAggregatedSignalDistortionRatio,
)
from pentad.metrics._classification._labels._accuracy import Accuracy, HammingDistance
from pentad.metrics._classification._labels._agreement import CohenKappa, MatthewsCorrCoef
from pentad.metrics._classification._labels._confusion_matrix import ConfusionMatrix
from pentad.metrics._classification._labels._exact_match import ExactMatch
from pentad.metrics._classification._labels._f_score import (
    DiceScore,
    F1Score,
    FBetaScore,
    JaccardIndex,
)
from pentad.metrics._classification._labels._fairness import BinaryFairness, BinaryGroupStatRates
from pentad.metrics._classification._labels._precision_recall import (
    NegativePredictiveValue,
    Precision,
    Recall,
    Specificity,
)
from pentad.metrics._classification._labels._stat_scores import StatScores
from pentad.metrics._classification._scores._auc import AUROC, AveragePrecision
from pentad.metrics._classification._scores._calibration import CalibrationError
from pentad.metrics._classification._scores._curves import ROC, PrecisionRecallCurve
from pentad.metrics._classification._scores._hinge import HingeLoss
from pentad.metrics._classification._scores._label_ranking import (
    MultilabelCoverageError,
    MultilabelRankingAveragePrecision,
    MultilabelRankingLoss,
)
from pentad.metrics._classification._scores._operating_points import (
    EER,
    PrecisionAtFixedRecall,
    RecallAtFixedPrecision,
    SensitivityAtSpecificity,
    SpecificityAtSensitivity,
)
from pentad.metrics._classification._scores._scoring_rules import (
    BrierScore,
    LogLoss,
    NormalizedEntropy,
)
from pentad.metrics._clustering._association import (
    CramersV,
    PearsonsContingencyCoefficient,
    TheilsU,
    TschuprowsT,
)
from pentad.metrics._clustering._information import (
    AdjustedMutualInfoScore,
    CompletenessScore,
    HomogeneityScore,
    MutualInfoScore,
    NormalizedMutualInfoScore,
    VMeasureScore,
)
from pentad.metrics._clustering._pair_counting import (
    AdjustedRandScore,
    FowlkesMallowsIndex,
    RandScore,
)
from pentad.metrics._core._conversion import NumpyMetric, TensorMetric
from pentad.metrics._core._metric import Metric
from pentad.metrics._core._undefined import UndefinedMetricWarning
from pentad.metrics._detection._iou import (
    CompleteIntersectionOverUnion,
    DistanceIntersectionOverUnion,
    GeneralizedIntersectionOverUnion,
    IntersectionOverUnion,
)
from pentad.metrics._detection._mean_ap import MeanAveragePrecision
from pentad.metrics._detection._panoptic import ModifiedPanopticQuality, PanopticQuality
from pentad.metrics._image._generative import FrechetInceptionDistance, KernelInceptionDistance
from pentad.metrics._image._multiscale import MultiScaleStructuralSimilarityIndexMeasure
from pentad.metrics._image._psnr import PeakSignalNoiseRatio
from pentad.metrics._image._ssim import StructuralSimilarityIndexMeasure
from pentad.metrics._image._total_variation import TotalVariation
from pentad.metrics._integrations._hf_trainer import for_trainer
from pentad.metrics._integrations._lightning import for_lightning
from pentad.metrics._integrations._sampler import EvalSampler
from pentad.metrics._integrations._sklearn import SklearnMetric
from pentad.metrics._regression._correlation import (
    ConcordanceCorrCoef,
    PearsonCorrCoef,
    SpearmanCorrCoef,
)
from pentad.metrics._regression._cosine_similarity import CosineSimilarity
from pentad.metrics._regression._divergences import (
    ContinuousRankedProbabilityScore,
    JensenShannonDivergence,
    KLDivergence,
)
from pentad.metrics._regression._explained_variance import ExplainedVariance, R2Score
from pentad.metrics._regression._kendall import KendallRankCorrCoef
from pentad.metrics._regression._losses import (
    LogCoshError,
    MinkowskiDistance,
    PinballLoss,
    TweedieDevianceScore,
)
from pentad.metrics._regression._mean_errors import (
    MeanAbsoluteError,
    MeanSquaredError,
    RootMeanSquaredError,
    RootMeanSquaredLogError,
)
from pentad.metrics._regression._percentage_errors import (
    MeanAbsolutePercentageError,
    SymmetricMeanAbsolutePercentageError,
    WeightedMeanAbsolutePercentageError,
)
from pentad.metrics._regression._relative_errors import (
    NormalizedRootMeanSquaredError,
    RelativeSquaredError,
)
from pentad.metrics._retrieval._group_auc import GroupAUC
from pentad.metrics._retrieval._negatives import RetrievalAUROC, RetrievalFallOut
from pentad.metrics._retrieval._top_k import (
    RetrievalHitRate,
    RetrievalMAP,
    RetrievalMRR,
    RetrievalNormalizedDCG,
    RetrievalPrecision,
    RetrievalRecall,
    RetrievalRPrecision,
)
from pentad.metrics._segmentation._overlaps import GeneralizedDiceScore, MeanDice, MeanIoU
from pentad.metrics._segmentation._surfaces import AverageSurfaceDistance, HausdorffDistance
from pentad.metrics._text._bleu import BLEUScore
from pentad.metrics._text._chrf import CHRFScore
from pentad.metrics._text._entities import EntityF1Score, EntityPrecision, EntityRecall
from pentad.metrics._text._error_rates import CharErrorRate, WordErrorRate
from pentad.metrics._text._perplexity import Perplexity
from pentad.metrics._text._rouge import ROUGEScore
from pentad.metrics._text._squad import SQuAD
from pentad.metrics._text._ter import TranslationEditRate
from pentad.metrics._text._word_measures import (
    EditDistance,
    MatchErrorRate,
    WordInfoLost,
    WordInfoPreserved,
)
from pentad.metrics._wrappers._bootstrap import Bootstrap
from pentad.metrics._wrappers._collection import MetricCollection
from pentad.metrics._wrappers._history import MetricTracker, MinMaxMetric, Running
from pentad.metrics._wrappers._paired import PairedBootstrap, compare
from pentad.metrics._wrappers._routing import ClasswiseWrapper, MultioutputWrapper, MultitaskWrapper
from pentad.metrics._wrappers._sliced import Sliced

__all__ = [
    "AUROC",
    "EER",
    "ROC",
    "Accuracy",
    "AdjustedMutualInfoScore",
    "AdjustedRandScore",
    "AveragePrecision",
    "AverageSurfaceDistance",
    "BLEUScore",
    "BinaryFairness",
    "BinaryGroupStatRates",
    "Bootstrap",
    "BrierScore",
    "CHRFScore",
    "CalibrationError",
    "CharErrorRate",
    "ClasswiseWrapper",
    "CohenKappa",
    "CompleteIntersectionOverUnion",
    "CompletenessScore",
    "ConcordanceCorrCoef",
    "ConfusionMatrix",
    "ContinuousRankedProbabilityScore",
    "CosineSimilarity",
    "CramersV",
    "DiceScore",
    "DistanceIntersectionOverUnion",
    "EditDistance",
    "EntityF1Score",
    "EntityPrecision",
    "EntityRecall",
    "EvalSampler",
    "ExactMatch",
    "ExplainedVariance",
    "F1Score",
    "FBetaScore",
    "FowlkesMallowsIndex",
    "FrechetInceptionDistance",
    "GeneralizedDiceScore",
    "GeneralizedIntersectionOverUnion",
    "GroupAUC",
    "HammingDistance",
    "HausdorffDistance",
    "HingeLoss",
    "HomogeneityScore",
    "IntersectionOverUnion",
    "JaccardIndex",
    "JensenShannonDivergence",
    "KLDivergence",
    "KendallRankCorrCoef",
    "KernelInceptionDistance",
    "LogCoshError",
    "LogLoss",
    "MatchErrorRate",
    "MatthewsCorrCoef",
    "MaxMetric",
    "MeanAbsoluteError",
    "MeanAbsolutePercentageError",
    "MeanAveragePrecision",
    "MeanDice",
    "MeanIoU",
    "MeanMetric",
    "MeanSquaredError",
    "Metric",
    "MetricCollection",
    "MetricTracker",
    "MinMaxMetric",
    "MinMetric",
    "MinkowskiDistance",
    "ModifiedPanopticQuality",
    "MultiScaleStructuralSimilarityIndexMeasure",
    "MultilabelCoverageError",
    "MultilabelRankingAveragePrecision",
    "MultilabelRankingLoss",
    "MultioutputWrapper",
    "MultitaskWrapper",
    "MutualInfoScore",
    "NegativePredictiveValue",
    "NormalizedEntropy",
    "NormalizedMutualInfoScore",
    "NormalizedRootMeanSquaredError",
    "NumpyMetric",
    "PairedBootstrap",
    "PanopticQuality",
    "PeakSignalNoiseRatio",
    "PearsonCorrCoef",
    "PearsonsContingencyCoefficient",
    "PermutationInvariantTraining",
    "Perplexity",
    "PinballLoss",
    "Precision",
    "PrecisionAtFixedRecall",
    "PrecisionRecallCurve",
    "R2Score",
    "ROUGEScore",
    "RandScore",
    "Recall",
    "RecallAtFixedPrecision",
    "RelativeSquaredError",
    "RetrievalAUROC",
    "RetrievalFallOut",
    "RetrievalHitRate",
    "RetrievalMAP",
    "RetrievalMRR",
    "RetrievalNormalizedDCG",
    "RetrievalPrecision",
    "RetrievalRPrecision",
    "RetrievalRecall",
    "RootMeanSquaredError",
    "RootMeanSquaredLogError",
    "Running",
    "SQuAD",
    "ScaleInvariantSignalDistortionRatio",
    "ScaleInvariantSignalNoiseRatio",
    "SensitivityAtSpecificity",
    "SignalNoiseRatio",
    "SklearnMetric",
    "Sliced",
    "SourceAggregatedSignalDistortionRatio",
    "SpearmanCorrCoef",
    "Specificity",
    "SpecificityAtSensitivity",
    "StatScores",
    "StructuralSimilarityIndexMeasure",
    "SumMetric",
    "SymmetricMeanAbsolutePercentageError",
    "TensorMetric",
    "TheilsU",
    "TotalVariation",
    "TranslationEditRate",
    "TschuprowsT",
    "TweedieDevianceScore",
    "UndefinedMetricWarning",
    "VMeasureScore",
    "WeightedMeanAbsolutePercentageError",
    "WordErrorRate",
    "WordInfoLost",
    "WordInfoPreserved",
    "compare",
    "for_lightning",
    "for_trainer",
]

_pickle_aliases.alias_old_modules()
