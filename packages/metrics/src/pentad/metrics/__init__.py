"""Metrics that give the same number for any batch size, number of ranks and model dtype."""

from pentad.metrics import functional as functional
from pentad.metrics._adapters import for_lightning, for_trainer
from pentad.metrics._agreement import CohenKappa, ConfusionMatrix, ExactMatch, MatthewsCorrCoef
from pentad.metrics._areas import AUROC, AveragePrecision
from pentad.metrics._base import Metric
from pentad.metrics._bleu import BLEUScore
from pentad.metrics._bootstrap import Bootstrap
from pentad.metrics._collection import MetricCollection
from pentad.metrics._converting import NumpyMetric, TensorMetric
from pentad.metrics._curves import ROC, PrecisionRecallCurve
from pentad.metrics._errors import (
    MeanAbsoluteError,
    MeanAbsolutePercentageError,
    MeanSquaredError,
    RootMeanSquaredError,
    RootMeanSquaredLogError,
)
from pentad.metrics._image import PeakSignalNoiseRatio, StructuralSimilarityIndexMeasure
from pentad.metrics._labels import (
    Accuracy,
    DiceScore,
    F1Score,
    FBetaScore,
    HammingDistance,
    JaccardIndex,
    Precision,
    Recall,
    Specificity,
)
from pentad.metrics._moments import ExplainedVariance, PearsonCorrCoef, R2Score, SpearmanCorrCoef
from pentad.metrics._plain import MaxMetric, MeanMetric, MinMetric, SumMetric
from pentad.metrics._probability import (
    BrierScore,
    CalibrationError,
    LogLoss,
    NormalizedEntropy,
    Perplexity,
)
from pentad.metrics._queries import GroupAUC
from pentad.metrics._retrieval import (
    RetrievalHitRate,
    RetrievalMAP,
    RetrievalMRR,
    RetrievalNormalizedDCG,
    RetrievalPrecision,
    RetrievalRecall,
)
from pentad.metrics._sampler import EvalSampler
from pentad.metrics._similarity import CosineSimilarity
from pentad.metrics._sklearn import SklearnMetric
from pentad.metrics._sliced import Sliced
from pentad.metrics._text import CharErrorRate, WordErrorRate
from pentad.metrics._undefined import UndefinedMetricWarning

__all__ = [
    "AUROC",
    "ROC",
    "Accuracy",
    "AveragePrecision",
    "BLEUScore",
    "Bootstrap",
    "BrierScore",
    "CalibrationError",
    "CharErrorRate",
    "CohenKappa",
    "ConfusionMatrix",
    "CosineSimilarity",
    "DiceScore",
    "EvalSampler",
    "ExactMatch",
    "ExplainedVariance",
    "F1Score",
    "FBetaScore",
    "GroupAUC",
    "HammingDistance",
    "JaccardIndex",
    "LogLoss",
    "MatthewsCorrCoef",
    "MaxMetric",
    "MeanAbsoluteError",
    "MeanAbsolutePercentageError",
    "MeanMetric",
    "MeanSquaredError",
    "Metric",
    "MetricCollection",
    "MinMetric",
    "NormalizedEntropy",
    "NumpyMetric",
    "PeakSignalNoiseRatio",
    "PearsonCorrCoef",
    "Perplexity",
    "Precision",
    "PrecisionRecallCurve",
    "R2Score",
    "Recall",
    "RetrievalHitRate",
    "RetrievalMAP",
    "RetrievalMRR",
    "RetrievalNormalizedDCG",
    "RetrievalPrecision",
    "RetrievalRecall",
    "RootMeanSquaredError",
    "RootMeanSquaredLogError",
    "SklearnMetric",
    "Sliced",
    "SpearmanCorrCoef",
    "Specificity",
    "StructuralSimilarityIndexMeasure",
    "SumMetric",
    "TensorMetric",
    "UndefinedMetricWarning",
    "WordErrorRate",
    "for_lightning",
    "for_trainer",
]
