"""Every metric that TorchMetrics has too: ten updates, a read and a reset.

Arguments, if given, are the names of the metrics to run.
"""

import importlib
import itertools
import random
import statistics
import sys
import warnings

import torch
import torchmetrics as tm
from _sides import THREADS, agree, epoch

import pentad.metrics as pm
from devtools.bench import Suite
from pentad.metrics import compat

WORDS = [f"w{number}" for number in range(30)]
TURNS = itertools.cycle([True, False])


def sentences():
    return [" ".join(random.choices(WORDS, k=20)) for _ in range(16)]


def translations():
    references = sentences()
    return [each.replace("w1", "w2") for each in references], [[each] for each in references]


def answers():
    ids = [str(random.getrandbits(60)) for _ in range(16)]
    rows = list(zip(ids, *translations(), strict=True))
    return (
        [{"id": i, "prediction_text": given} for i, given, _ in rows],
        [{"id": i, "answers": {"text": true}} for i, _, true in rows],
    )


def near(*shape):
    target = torch.rand(shape)
    return (target + 0.1 * torch.randn(shape)).clamp(0, 1), target


def masks(images, side):
    """Blocks of 8 x 8 pixels, and a prediction that is off by two."""
    target = torch.randint(4, (images, side // 8, side // 8))
    target[:, 0, :4] = torch.arange(4)
    target = target.repeat_interleave(8, 1).repeat_interleave(8, 2)
    return target.roll(2, 2), target


class Features(torch.nn.Identity):
    num_features = 512


DATA = {
    "256 x 100": lambda: (torch.randn(256, 100).softmax(1), torch.randperm(256) % 100),
    "256 x 20 labels": lambda: (torch.rand(256, 20), torch.randint(2, (256, 20))),
    "4,096 scores": lambda: (torch.rand(4096), torch.randint(2, (4096,))),
    "4,096 values": lambda: (torch.rand(4096) + 1, torch.rand(4096) + 1),
    "262,144 values": lambda: (torch.rand(1 << 18) + 1, torch.rand(1 << 18) + 1),
    "one of 4,096 values": lambda: (torch.rand(4096),),
    "256 x 128": lambda: (torch.rand(256, 128), torch.rand(256, 128)),
    "50 queries of 20": lambda: (
        torch.rand(1000) + 1,
        torch.randint(2, (1000,)),
        torch.arange(1000) // 20 + 50 * random.randrange(10**4),
    ),
    "4 x 3 x 128 x 128": lambda: (torch.rand(4, 3, 128, 128), torch.rand(4, 3, 128, 128)),
    "256 x 8,000": lambda: (torch.randn(2, 128, 8000), torch.randint(8000, (2, 128))),
    "16 sentences": lambda: (sentences(), sentences()),
    "16 with references": translations,
    "16 answers": answers,
    "4,096 in 4 groups": lambda: (*DATA["4,096 scores"](), torch.randint(4, (4096,))),
    "256 ensembles of 20": lambda: (torch.rand(256, 20), torch.rand(256)),
    "256 values": lambda: near(256),
    "1,024 of 20 labels": lambda: tuple(torch.randint(20, (2, 1024))),
    "32 of 4 labels": lambda: tuple(torch.randint(4, (2, 32))),
    "2 x 3 x 192 x 192": lambda: near(2, 3, 192, 192),
    "one of 4 x 3 x 128 x 128": lambda: (torch.rand(4, 3, 128, 128),),
    "128 x 512 features": lambda: (torch.rand(128, 512), next(TURNS)),
    "8 x 2 x 16,000": lambda: near(8, 2, 16000),
    "4 masks of 128 x 128": lambda: masks(4, 128),
    "2 masks of 32 x 32": lambda: masks(2, 32),
    "2 maps of 64 x 64": lambda: tuple(torch.stack([x, x // 2], -1) for x in masks(2, 64)),
}

CLASSES = {"task": "multiclass", "num_classes": 100}
LABELS = {"task": "multilabel", "num_labels": 20}
BINARY, MASKS = {"task": "binary"}, {"num_classes": 4, "input_format": "index"}
ERRORS = "MeanSquaredError MeanAbsoluteError MeanAbsolutePercentageError"
MOMENTS = "R2Score ExplainedVariance PearsonCorrCoef"
FAMILIES = [
    ("Accuracy ConfusionMatrix MatthewsCorrCoef CohenKappa CalibrationError", "256 x 100", CLASSES),
    (
        "Precision Recall Specificity FBetaScore JaccardIndex AUROC AveragePrecision",
        "256 x 100",
        CLASSES | {"average": "macro"},
    ),
    ("HammingDistance ExactMatch", "256 x 20 labels", LABELS),
    ("ROC PrecisionRecallCurve", "4,096 scores", BINARY),
    (f"{ERRORS} {MOMENTS} SpearmanCorrCoef", "4,096 values", {}),
    ("MeanSquaredError R2Score", "262,144 values", {}),
    ("CosineSimilarity", "256 x 128", {}),
    (
        "RetrievalMAP RetrievalMRR RetrievalPrecision RetrievalRecall RetrievalHitRate",
        "50 queries of 20",
        {"top_k": 5},
    ),
    ("PeakSignalNoiseRatio", "4 x 3 x 128 x 128", {"data_range": 1.0}),
    ("Perplexity", "256 x 8,000", {}),
    ("WordErrorRate CharErrorRate", "16 sentences", {}),
    ("BLEUScore", "16 with references", {}),
    ("MeanMetric SumMetric MinMetric MaxMetric", "one of 4,096 values", {}),
    ("StatScores NegativePredictiveValue", "256 x 100", CLASSES | {"average": "macro"}),
    ("HingeLoss", "256 x 100", CLASSES),
    ("EER", "4,096 scores", BINARY),
    ("RecallAtFixedPrecision", "4,096 scores", BINARY | {"min_precision": 0.4}),
    ("PrecisionAtFixedRecall", "4,096 scores", BINARY | {"min_recall": 0.6}),
    ("SensitivityAtSpecificity", "4,096 scores", BINARY | {"min_specificity": 0.6}),
    ("SpecificityAtSensitivity", "4,096 scores", BINARY | {"min_sensitivity": 0.6}),
    (
        "MultilabelCoverageError MultilabelRankingAveragePrecision MultilabelRankingLoss",
        "256 x 20 labels",
        {"num_labels": 20},
    ),
    ("BinaryFairness BinaryGroupStatRates", "4,096 in 4 groups", {"num_groups": 4}),
    (
        "SymmetricMeanAbsolutePercentageError WeightedMeanAbsolutePercentageError LogCoshError "
        "RelativeSquaredError NormalizedRootMeanSquaredError ConcordanceCorrCoef",
        "4,096 values",
        {},
    ),
    ("TweedieDevianceScore", "4,096 values", {"power": 1.5}),
    ("MinkowskiDistance", "4,096 values", {"p": 3}),
    ("KendallRankCorrCoef", "256 values", {}),
    ("KLDivergence JensenShannonDivergence", "256 x 128", {}),
    ("ContinuousRankedProbabilityScore", "256 ensembles of 20", {}),
    (
        "RandScore AdjustedRandScore FowlkesMallowsIndex MutualInfoScore HomogeneityScore "
        "NormalizedMutualInfoScore CompletenessScore VMeasureScore",
        "1,024 of 20 labels",
        {},
    ),
    ("AdjustedMutualInfoScore", "32 of 4 labels", {}),
    (
        "CramersV TschuprowsT PearsonsContingencyCoefficient TheilsU",
        "1,024 of 20 labels",
        {"num_classes": 20},
    ),
    ("RetrievalNormalizedDCG RetrievalFallOut RetrievalAUROC", "50 queries of 20", {"top_k": 5}),
    ("RetrievalRPrecision", "50 queries of 20", {}),
    (
        "StructuralSimilarityIndexMeasure MultiScaleStructuralSimilarityIndexMeasure",
        "2 x 3 x 192 x 192",
        {"data_range": 1.0},
    ),
    ("TotalVariation", "one of 4 x 3 x 128 x 128", {}),
    ("FrechetInceptionDistance", "128 x 512 features", {"feature": Features()}),
    (
        "KernelInceptionDistance",
        "128 x 512 features",
        {"feature": Features(), "subsets": 20, "subset_size": 320},
    ),
    (
        "SignalNoiseRatio ScaleInvariantSignalNoiseRatio ScaleInvariantSignalDistortionRatio "
        "SourceAggregatedSignalDistortionRatio PermutationInvariantTraining",
        "8 x 2 x 16,000",
        {},
    ),
    ("MeanIoU GeneralizedDiceScore", "4 masks of 128 x 128", MASKS),
    ("HausdorffDistance", "2 masks of 32 x 32", MASKS),
    (
        "PanopticQuality ModifiedPanopticQuality",
        "2 maps of 64 x 64",
        {"things": {0, 1}, "stuffs": {2, 3}},
    ),
    ("MatchErrorRate WordInfoLost WordInfoPreserved EditDistance", "16 sentences", {}),
    ("CHRFScore TranslationEditRate", "16 with references", {}),
    ("ROUGEScore", "16 with references", {"rouge_keys": ("rouge1", "rouge2", "rougeL")}),
    ("SQuAD", "16 answers", {}),
]
# These follow another convention than TorchMetrics does, or take other arguments.
THROUGH_COMPAT = """
    HingeLoss StatScores BinaryFairness MatchErrorRate WordInfoLost WordInfoPreserved
    CHRFScore TranslationEditRate
    StructuralSimilarityIndexMeasure MultiScaleStructuralSimilarityIndexMeasure
"""
# TorchMetrics takes up to a second a batch for these, so they get two batches.
SLOW = """
    CharErrorRate EditDistance CHRFScore TranslationEditRate HausdorffDistance
    StructuralSimilarityIndexMeasure MultiScaleStructuralSimilarityIndexMeasure
"""


def build(library, name, options):
    if name == "PermutationInvariantTraining":
        functions = pm.functional if library is pm else library.functional.audio
        options = {"metric_func": functions.scale_invariant_signal_noise_ratio}
    if library is not tm:
        return getattr(library, name)(**options)
    domains = "classification regression retrieval text audio clustering nominal segmentation"
    paths = [*domains.split(), "image", "image.fid", "image.kid", "detection", "aggregation"]
    homes = (importlib.import_module(f"torchmetrics.{path}") for path in paths)
    return next(getattr(home, name) for home in homes if hasattr(home, name))(**options)


def compare(suite, name, data, options):
    torch.manual_seed(0), random.seed(0)
    batches = [DATA[data]() for _ in range(2 if name in SLOW.split() else 10)]
    library = compat if name in THROUGH_COMPAT.split() else pm
    ours, theirs = (epoch(build(each, name, options), batches) for each in (library, tm))

    def check():
        a, b = ours(), theirs()
        agree(*((a[:2], b[:2]) if name == "ROC" else (a, b)), 1e-3)  # Their first threshold is 1.

    title = f"{name}, {data.removeprefix('one of ')}"
    note = "Through `compat`, for TorchMetrics' convention." if library is compat else ""
    return suite.compare(
        title, ours, theirs, peer="TorchMetrics", target=1, check=check, rounds=7, note=note
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with Suite(["torch", "torchmetrics"], THREADS) as suite:
        ratios = [
            compare(suite, name, data, options).value
            for names, data, options in FAMILIES
            for name in names.split()
            if name in (sys.argv[1:] or [name])
        ]
        mean = statistics.geometric_mean(ratios)
        title = f"geometric mean of these {len(ratios)}"
        suite.figure(title, mean, "x", at_least=3, peer="TorchMetrics")
