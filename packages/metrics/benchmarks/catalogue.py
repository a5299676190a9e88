"""Every other metric that TorchMetrics has too: ten updates, a read and a reset."""

import random
import sys
import warnings

import torch
import torchmetrics as tm
from _sides import THREADS, agree, epoch

import pentad.metrics as pm
from devtools.bench import Suite

WORDS = [f"w{number}" for number in range(30)]


def sentences():
    return [" ".join(random.choices(WORDS, k=20)) for _ in range(16)]


def translations():
    references = sentences()
    return [each.replace("w1", "w2") for each in references], [[each] for each in references]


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
}

CLASSES = {"task": "multiclass", "num_classes": 100}
LABELS = {"task": "multilabel", "num_labels": 20}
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
    ("ROC PrecisionRecallCurve", "4,096 scores", {"task": "binary"}),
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
]


def peer(name):
    homes = (tm.retrieval, tm.text, tm.image, tm)
    return next(getattr(home, name) for home in homes if hasattr(home, name))


def compare(suite, name, data, options):
    batches = [DATA[data]() for _ in range(2 if name == "CharErrorRate" else 10)]
    ours, theirs = (epoch(cls(**options), batches) for cls in (getattr(pm, name), peer(name)))

    def check():
        a, b = ours(), theirs()
        agree(*((a[:2], b[:2]) if name == "ROC" else (a, b)), 1e-3)  # Their first threshold is 1.

    title = f"{name}, {data.removeprefix('one of ')}"
    suite.compare(title, ours, theirs, peer="TorchMetrics", target=1, check=check, rounds=7)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.manual_seed(0), random.seed(0)
    with Suite(["torch", "torchmetrics"], THREADS) as suite:
        for names, data, options in FAMILIES:
            for name in names.split():
                if name in (sys.argv[1:] or [name]):
                    compare(suite, name, data, options)
