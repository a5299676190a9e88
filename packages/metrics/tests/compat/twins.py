"""Each twin with the options and the data on which it must equal TorchMetrics."""

import dataclasses
import importlib
import itertools
import random
from collections.abc import Callable

import data
import numpy as np
import pytest
import stand_ins
import torch

from pentad.metrics import compat

N, C = 24, 4


def libraries():
    pytest.importorskip("torchmetrics")
    return compat.__name__, "torchmetrics"


def find(library, path):
    module, _, name = f"{library}.{path}".rpartition(".")
    if library == "torchmetrics" and name in stand_ins.GATED:
        module = f"{module}.{stand_ins.GATED[name]}"
    return getattr(importlib.import_module(module), name)


def assert_same(ours, theirs, tolerance=2e-5):
    options = {"rtol": tolerance, "atol": tolerance, "equal_nan": True}
    torch.testing.assert_close(ours, theirs, check_dtype=False, **options)


@dataclasses.dataclass
class Twin:
    path: str
    draw: Callable
    options: dict

    def __str__(self):
        shown = [f"{getattr(x, '__name__', x)}" for x in self.options.values()]
        return "-".join([self.path.rpartition(".")[2], self.draw.__name__, *shown])

    def batch(self):
        torch.manual_seed(0), random.seed(0)
        return self.draw()


TWINS = []


def add(path, draws, **choices):
    """One case for each combination of the data and the choices."""
    for draw, *values in itertools.product(draws, *choices.values()):
        TWINS.append(Twin(path, draw, dict(zip(choices, values, strict=True))))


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


AVERAGES = ["micro", "macro", "weighted", None]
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


def values():
    return torch.rand(N), torch.rand(N).round(decimals=1)


def columns():
    return torch.rand(N, 3), torch.rand(N, 3)


def zeros():
    return torch.rand(N), torch.randint(2, (N,)).float()


MULTIOUTPUT = ["uniform_average", "raw_values", "variance_weighted"]
add("regression.MeanSquaredError", [values, columns], squared=[True, False])
add("regression.MeanSquaredLogError", [values, columns])
add("regression.MeanAbsolutePercentageError", [columns, zeros])
add("regression.R2Score", [values, columns], adjusted=[0, 2], multioutput=MULTIOUTPUT)
add("regression.ExplainedVariance", [values, columns], multioutput=MULTIOUTPUT)
add("regression.CosineSimilarity", [columns], reduction=["sum", "mean", "none", None])
for name in ("MeanSquaredError", "MeanAbsoluteError", "PearsonCorrCoef", "SpearmanCorrCoef"):
    add(f"regression.{name}", [values])
    add(f"regression.{name}", [columns], num_outputs=[3])


def queries():
    return torch.rand(N), (torch.rand(N) < 0.3).long(), torch.randint(6, (N,))


def total(values, dim):
    return values.sum()


for name in ("NormalizedDCG", "MRR", "MAP", "Precision", "Recall", "HitRate"):
    path = f"retrieval.Retrieval{name}"
    add(path, [queries], top_k=[None, 2], empty_target_action=["neg", "pos", "skip"])
    add(path, [queries], aggregation=["median", "min", "max", total])
add("retrieval.RetrievalPrecision", [queries], top_k=[5], adaptive_k=[False, True])


def images():
    first = torch.rand(8, 2, 13, 14) * torch.arange(1, 9)[:, None, None, None] / 8
    return first, (first + 0.1 * torch.randn_like(first)).abs()


def volumes():
    return tuple(torch.rand(2, 8, 1, 12, 12, 13))


REDUCTIONS = ["elementwise_mean", "sum", "none"]
SSIM = "image.StructuralSimilarityIndexMeasure"
add("image.PeakSignalNoiseRatio", [images], data_range=[1.0, (0.1, 0.8)], base=[10.0, 2.0])
add(
    "image.PeakSignalNoiseRatio",
    [images],
    data_range=[1.0],
    dim=[(1, 2, 3), (2, 3)],
    reduction=REDUCTIONS,
)
add(SSIM, [images], data_range=[None, 1.0, (0.1, 0.8)], reduction=REDUCTIONS)
add(
    SSIM,
    [images],
    gaussian_kernel=[True, False],
    sigma=[(0.8, 0.8)],
    kernel_size=[5],
    k1=[0.1],
    k2=[0.2],
)
add(SSIM, [volumes], data_range=[1.0])


def one_hot():
    return tuple((torch.rand(2, N, C, 2, 2) < 0.3).long())


def index():
    return tuple(torch.randint(C, (2, N, 2, 2)))


def mixed():
    preds, target = index()
    return torch.nn.functional.one_hot(preds, C).movedim(-1, 1), target


for draw in (one_hot, index, mixed):
    add(
        "segmentation.DiceScore",
        [draw],
        num_classes=[C],
        input_format=[draw.__name__.replace("_", "-")],
        average=AVERAGES,
        include_background=[True, False],
        aggregation_level=["samplewise", "global"],
    )


def panoptic():
    return tuple(map(torch.tensor, data.panoptic(np.random.default_rng(0), N).values()))


def boxes():
    drawn = data.detections(masks=True)(np.random.default_rng(0), N)
    # TorchMetrics cannot give values by class beside an image without objects.
    full = [row for row, image in enumerate(drawn["target"]) if len(image["labels"])]
    return tuple(
        [
            {key: torch.tensor(x * 1 if key == "iscrowd" else x) for key, x in image.items()}
            for image in side
        ]
        for side in data.take(drawn, full).values()
    )


FLAG = [False, True]
categories = {"things": [{0, 5}], "stuffs": [{1}]}
add(
    "detection.PanopticQuality",
    [panoptic],
    **categories,
    return_sq_and_rq=FLAG,
    return_per_class=FLAG,
)
add("detection.ModifiedPanopticQuality", [panoptic], **categories)
for name in ("", "Modified"):
    path = f"detection.{name}PanopticQuality"
    add(path, [panoptic], things=[{5}], stuffs=[{1}], allow_unknown_preds_category=[True])
add("detection.MeanAveragePrecision", [boxes], class_metrics=FLAG, average=["macro", "micro"])
add(
    "detection.MeanAveragePrecision",
    [boxes],
    iou_thresholds=[[0.3, 0.5]],
    rec_thresholds=[[0, 0.4]],
)
add("detection.MeanAveragePrecision", [boxes], iou_type=[("bbox", "segm")])
for name in ("", "Generalized", "Distance", "Complete"):
    path = f"detection.{name}IntersectionOverUnion"
    add(path, [boxes], iou_threshold=[None, 0.47], class_metrics=[True], respect_labels=FLAG)


def sentences():
    words = ["a", "b", "B", "c,", "d\te", " "]
    return tuple(
        [" ".join(random.choices(words, k=random.randint(3, 9))) for _ in range(N)] for _ in "pt"
    )


def references():
    preds, first = sentences()
    return preds, [list(pair) for pair in zip(first, sentences()[0], strict=True)]


def tokens():
    return torch.randn(N, 3, 7), torch.randint(7, (N, 3))


add("text.BLEUScore", [references], n_gram=[2, 4, 8], smooth=[False, True])
add("text.BLEUScore", [references], n_gram=[2], weights=[[0.8, 0.2]])
add("text.SacreBLEUScore", [references], tokenize=["13a", "none", "char"], lowercase=[False, True])
add("text.WordErrorRate", [sentences])
add("text.CharErrorRate", [sentences])
add("text.Perplexity", [tokens], ignore_index=[None, 2])


def gaps():
    return (torch.rand(N).where(torch.rand(N) < 0.7, torch.nan),)


def weighted_gaps():
    return gaps()[0], gaps()[0]


def integers():
    return (torch.randint(9, (N, 2)),)


for name in ("Mean", "Sum", "Min", "Max"):
    add(
        f"aggregation.{name}Metric",
        [gaps, integers],
        nan_strategy=["warn", "ignore", "disable", 2.0],
    )
add("aggregation.MeanMetric", [weighted_gaps], nan_strategy=["ignore", 2.0])


def full(layout):
    """Each image has every class on both sides."""

    def draw():
        sides = torch.randint(C, (2, 6, 6, 6))
        sides[:, :, 0, :C] = torch.arange(C)
        masks = torch.nn.functional.one_hot(sides, C).movedim(-1, 2)
        scores = masks[0] + torch.rand(6, C, 6, 6) / 2
        return {"index": tuple(sides), "one-hot": tuple(masks), "mixed": (scores, sides[1])}[layout]

    return draw


for draw in (one_hot, index, mixed):
    layout = draw.__name__.replace("_", "-")
    own = {"num_classes": [C], "input_format": [layout], "include_background": FLAG}
    add("segmentation.MeanIoU", [draw], **own, per_class=FLAG)
    add("segmentation.GeneralizedDiceScore", [full(layout)], **own, per_class=FLAG)
    add("segmentation.HausdorffDistance", [full(layout)], **own, directed=FLAG)
add("segmentation.MeanIoU", [one_hot])
own = {"num_classes": [C], "input_format": ["index"]}
add("segmentation.GeneralizedDiceScore", [full("index")], **own, weight_type=["simple", "linear"])
add(
    "segmentation.HausdorffDistance",
    [full("index")],
    **own,
    distance_metric=["euclidean", "chessboard", "taxicab"],
    spacing=[[2.0, 3.0]],
)


def answers():
    preds, target = data.answers(np.random.default_rng(0), N).values()
    return tuple([x | {"id": str(i)} for i, x in enumerate(side)] for side in (preds, target))


def summaries():
    return tuple(data.summaries(np.random.default_rng(0), 8).values())


def few_references():
    preds, target = references()
    return [f"{each} a" for each in preds[:12]], target[:12]


for name in ("MatchErrorRate", "WordInfoLost", "WordInfoPreserved"):
    add(f"text.{name}", [sentences])
add("text.EditDistance", [sentences], substitution_cost=[0, 1, 3], reduction=["mean"])
add("text.EditDistance", [sentences], reduction=["sum", None])
add("text.SQuAD", [answers])
add("text.CHRFScore", [few_references], return_sentence_level_score=FLAG)
add(
    "text.CHRFScore",
    [few_references],
    n_char_order=[2],
    n_word_order=[0],
    beta=[1.0],
    lowercase=[True],
    whitespace=[True],
)
add("text.TranslationEditRate", [few_references], return_sentence_level_score=FLAG)
add(
    "text.TranslationEditRate",
    [few_references],
    normalize=[True],
    no_punctuation=FLAG,
    lowercase=[False],
)
add("text.ROUGEScore", [summaries], use_stemmer=FLAG, accumulate=["best", "avg"])
add("text.ROUGEScore", [summaries], normalizer=[str.upper], tokenizer=[list], rouge_keys=["rouge3"])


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


def positive():
    return torch.rand(N) + 0.1, torch.rand(N) + 0.1


def tied():
    return tuple(torch.randint(5, (2, N, 3)).float())


def log_probabilities():
    return tuple(torch.randn(2, N, 3).log_softmax(2))


def ensembles():
    return torch.randn(N, 5), torch.randn(N)


for name in ("Symmetric", "Weighted"):
    add(f"regression.{name}MeanAbsolutePercentageError", [columns, zeros])
for name, own in {
    "LogCoshError": {},
    "ConcordanceCorrCoef": {},
    "RelativeSquaredError": {"squared": FLAG},
    "NormalizedRootMeanSquaredError": {"normalization": ["mean", "range", "std", "l2"]},
    "KendallRankCorrCoef": {"variant": list("abc"), "t_test": FLAG},
}.items():
    add(f"regression.{name}", [values], **own)
    add(f"regression.{name}", [columns], **own, num_outputs=[3])
add(
    "regression.KendallRankCorrCoef",
    [tied],
    t_test=[True],
    alternative=["less", "greater"],
    num_outputs=[3],
)
add("regression.MinkowskiDistance", [columns], p=[1, 2.5])
add("regression.TweedieDevianceScore", [positive], power=[-1, 0, 1, 1.5, 2, 3])
for name in ("KL", "JensenShannon"):
    add(f"regression.{name}Divergence", [columns], reduction=["mean", "sum", None])
    add(f"regression.{name}Divergence", [log_probabilities], log_prob=[True])
add("regression.ContinuousRankedProbabilityScore", [ensembles])


def clusters():
    target = torch.arange(N) % C
    return target.where(torch.rand(N) < 0.6, torch.randint(C, (N,))), target


def two_by_two():
    return tuple(x % 2 for x in clusters())


def missing_labels():
    return tuple(x.where(torch.rand(N) < 0.9, torch.nan) for x in clusters())


for name in compat.clustering.__all__:
    own = (
        {"average_method": ["min", "geometric", "arithmetic", "max"]} if "edMutual" in name else {}
    )
    add(f"clustering.{name}", [clusters], **own)
add("clustering.VMeasureScore", [clusters], beta=[2.0])
for name in compat.nominal.__all__:
    own = {"bias_correction": FLAG} if name in ("CramersV", "TschuprowsT") else {}
    add(f"nominal.{name}", [clusters], num_classes=[C], **own)
    add(f"nominal.{name}", [missing_labels], num_classes=[C], nan_strategy=["replace", "drop"])
add("nominal.CramersV", [two_by_two], num_classes=[2])

ACTIONS = {"empty_target_action": ["neg", "pos", "skip"]}
add("retrieval.RetrievalRPrecision", [queries], **ACTIONS)
add("retrieval.RetrievalFallOut", [queries], top_k=[None, 2], **ACTIONS)
add("retrieval.RetrievalAUROC", [queries], top_k=[None, 3], max_fpr=[None, 0.4])


def sources():
    target = torch.randn(8, 3, 20) + 1
    return target + torch.randn_like(target), target


def spectra():
    return tuple(torch.complex(x, x.flip(1)) for x in sources())


def crowd():
    return tuple(torch.randn(2, 6, 8, 4))


def gap(preds, target, power=1):
    return (preds - target).abs().pow(power).flatten(1).mean(1)


for name in ("SignalNoise", "ScaleInvariantSignalDistortion"):
    add(f"audio.{name}Ratio", [sources], zero_mean=FLAG)
add("audio.ScaleInvariantSignalNoiseRatio", [sources])
add("audio.ComplexScaleInvariantSignalNoiseRatio", [spectra], zero_mean=FLAG)
add("audio.SourceAggregatedSignalDistortionRatio", [sources], scale_invariant=FLAG, zero_mean=FLAG)
add(
    "audio.PermutationInvariantTraining",
    [sources],
    metric_func=[gap],
    mode=["speaker-wise", "permutation-wise"],
    eval_func=["max", "min"],
    power=[2],
)
add("audio.PermutationInvariantTraining", [crowd], metric_func=[gap], eval_func=["min"])


def pictures():
    return images()[:1]


def larger_images():
    return tuple(x.repeat(1, 1, 2, 2)[..., 1:, :] for x in images())


class Pooled(torch.nn.Module):
    __name__, num_features = "pooled", 2

    def forward(self, images):
        return images.mean((2, 3))


add("image.TotalVariation", [pictures], reduction=["sum", "mean", None])
MULTISCALE = "image.MultiScaleStructuralSimilarityIndexMeasure"
two = {"betas": [(0.4, 0.6)]}
add(MULTISCALE, [larger_images], **two, data_range=[None, (0.1, 0.8)], reduction=REDUCTIONS)
add(MULTISCALE, [larger_images], **two, gaussian_kernel=[False], normalize=["simple", None])
#: Each of these takes a flag for the whole batch, so it has a test of its own.
GENERATIVE = {
    "image.FrechetInceptionDistance": {},
    "image.KernelInceptionDistance": {"subsets": 3, "subset_size": 8, "degree": 2, "gamma": 3.0},
}
