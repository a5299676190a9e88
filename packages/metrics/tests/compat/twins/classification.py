"""The twins of the classification metrics."""

import torch

from twins.case import AVERAGES, C, N, add


def classification(task, kind, extra=(), ignored=False):
    def draw():
        shape = (N, C, *extra) if task == "multilabel" else (N, *extra)
        classes = C if task == "multiclass" else 2
        target = torch.randint(classes, shape)
        preds = torch.randn((N, C, *extra) if task == "multiclass" else shape)
        if kind == "labels":
            preds = torch.randint(classes, shape)
        elif kind == "probs":
            preds = preds.softmax(1) if task == "multiclass" else preds.sigmoid()
        else:  # The first batch alone looks like probabilities.
            preds[:5] = torch.rand_like(preds[:5])
        if ignored:
            target[torch.rand(shape) < 0.15] = -1
        return preds, target

    draw.__name__ = kind + "3d" * bool(extra)
    return draw


RATIOS = [
    "Accuracy",
    "Precision",
    "Recall",
    "Specificity",
    "HammingDistance",
    "NegativePredictiveValue",
    "F1Score",
    "FBetaScore",
]
for task, size in {
    "binary": {},
    "multiclass": {"num_classes": [C]},
    "multilabel": {"num_labels": [C]},
}.items():
    prefix = f"classification.{task.capitalize()}"
    scores = [classification(task, "probs"), classification(task, "logits", (3,))]
    every = [*scores, classification(task, "labels")]
    masked, ignore = [classification(task, "logits", (3,), True)], {"ignore_index": [-1]}
    average = {} if task == "binary" else {"average": AVERAGES}
    decision = {"top_k": [2]} if task == "multiclass" else {"threshold": [0.3]}
    samplewise = {"multidim_average": ["samplewise"]}
    for name in [*RATIOS, "StatScores"]:
        own = size | average | ({"beta": [2.0]} if name == "FBetaScore" else {})
        add(prefix + name, every, **own)
        add(prefix + name, scores[:1], **own, **decision)
        add(prefix + name, masked, **own, **ignore)
        by_sample = (
            own | {"average": ["micro", None]}
            if prefix + name == "classification.MultilabelStatScores"
            else own
        )
        add(prefix + name, scores[1:], **by_sample, **samplewise)
        add(f"classification.{name}", scores[:1], task=[task], **size)
    for name, bound in {
        "RecallAtFixedPrecision": "min_precision",
        "PrecisionAtFixedRecall": "min_recall",
        "SensitivityAtSpecificity": "min_specificity",
        "SpecificityAtSensitivity": "min_sensitivity",
    }.items():
        add(
            prefix + name,
            [scores[0], *masked],
            **size,
            **ignore,
            thresholds=[None, 9],
            **{bound: [0.37, 0.93]},
        )
        add(f"classification.{name}", scores[:1], task=[task], **size, **{bound: [0.37]})
    for name in ("Precision", "Recall", "F1Score"):
        add(prefix + name, scores[1:], **size, **samplewise, zero_division=[1])
    tables = {
        "JaccardIndex": average,
        "ConfusionMatrix": {"normalize": [None, "true", "pred", "all"]},
        "MatthewsCorrCoef": {},
        "CohenKappa": None if task == "multilabel" else {"weights": [None, "linear", "quadratic"]},
        "ExactMatch": None if task == "binary" else {"multidim_average": ["global", "samplewise"]},
    }
    thresholds = {"thresholds": [None, 9, [0.0, 0.2, 0.7, 1.0]]}
    area = thresholds | ({"average": AVERAGES[task == "multiclass" :]} if average else {})
    of_scores = {
        "ROC": thresholds,
        "EER": thresholds,
        "HingeLoss": None if task == "multilabel" else {"squared": [False, True]},
        "PrecisionRecallCurve": thresholds,
        "AUROC": area if average else area | {"max_fpr": [None, 0.4]},
        "AveragePrecision": area,
        "CalibrationError": None
        if task == "multilabel"
        else {"n_bins": [4, 15], "norm": ["l1", "l2", "max"]},
    }
    for name, own in (tables | of_scores).items():
        if own is not None:
            draws = scores[1:] if name == "ExactMatch" else every if name in tables else scores
            add(prefix + name, draws, **size, **own)
            add(prefix + name, masked, **size, **own, **ignore)
            add(f"classification.{name}", scores[1:], task=[task], **size)


def rare():
    """The last class is predicted but never true, and one more never occurs."""
    return torch.cat([torch.rand(N, C), torch.zeros(N, 1)], 1), torch.randint(C - 1, (N,))


def float_labels():
    return torch.randint(C, (N,)).float(), torch.randint(C, (N,))


def on_edges():
    return torch.randint(5, (N,)) / 4, torch.randint(2, (N,))


for name in RATIOS[:-1]:
    add(
        f"classification.Multiclass{name}",
        [rare],
        num_classes=[C + 1],
        top_k=[1, 2],
        average=AVERAGES,
    )
add("classification.MulticlassAccuracy", [float_labels], num_classes=[C])
add(
    "classification.MulticlassAccuracy",
    [rare, float_labels],
    average=["micro"],
    ignore_index=[None, 0],
)
add(
    "classification.MulticlassJaccardIndex",
    [rare],
    num_classes=[C + 1],
    ignore_index=[0],
    average=AVERAGES,
)
add("classification.BinaryCalibrationError", [on_edges], n_bins=[4], norm=["l1", "max"])
for name in ("ROC", "PrecisionRecallCurve"):
    add(f"classification.Multiclass{name}", [rare], num_classes=[C + 1], average=["micro"])
add("classification.BinaryROC", [on_edges], thresholds=[None, 5])


def groups():
    return torch.randn(N), torch.randint(2, (N,)), torch.arange(N) % 3


add(
    "classification.MulticlassHingeLoss",
    [rare],
    num_classes=[C + 1],
    multiclass_mode=["one-vs-all"],
)
for name in ("CoverageError", "RankingAveragePrecision", "RankingLoss"):
    add(
        f"classification.Multilabel{name}",
        [classification("multilabel", "logits", (3,))],
        num_labels=[C],
    )
add("classification.BinaryGroupStatRates", [groups], num_groups=[3], threshold=[0.5, 0.3])
add(
    "classification.BinaryFairness",
    [groups],
    num_groups=[3],
    task=["all", "demographic_parity", "equal_opportunity"],
)
