"""TorchMetrics' classification metrics."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import torch

from pentad import metrics as native
from pentad.metrics._core import _inputs, _pytree
from pentad.metrics.compat._core import _modules
from pentad.metrics.compat._core._modules import absent
from pentad.metrics.compat._core._tasks import UNKNOWN_CLASSES, Family, install
from pentad.metrics.compat._core._twin import Options, Row, bind, over, signature

_SIZES = "num_classes=None num_labels=None"
_OWN_SIZE = "num_classes num_labels"
_END = "ignore_index=None validate_args=True"
_GLOBAL = "multidim_average='global'"
_ZERO = "zero_division=0"
_LABELS = f"threshold=0.5 {_SIZES}"
_BINARY_CURVE = {
    "binary": f"thresholds=None {_END} normalization='sigmoid'",
    "binary function": f"thresholds=None {_END}",
}
_TWO_TASKS = "binary", "multiclass"


def _ratio(
    name: str, module: str, beta: str = "", zero: str = "", classes: str = "=None"
) -> Family:
    """`beta` and `zero` are the extra arguments at the start and at the end, if there are any."""
    start, end = beta.partition("=")[0], f"{_GLOBAL} {_END} {zero}"
    is_optional = name == "Accuracy"
    return Family(
        name,
        module,
        f"{beta} {_LABELS} average='micro' {_GLOBAL} top_k=1 {_END} {zero}",
        f"{start} num_classes{classes} num_labels threshold=0.5 top_k=1 average='macro' {end}",
        exceptions={
            "multiclass function": f"{start} num_classes{'=None' * is_optional} average='macro' "
            f"top_k=1 {end}"
        },
        adjust=None if name == "Specificity" else _without_classes,
    )


def _without_classes(options: Options) -> None:
    """A micro average needs no number of classes there."""
    if options.get("num_classes", 0) is None and options["average"] == "micro":
        options.update(num_classes=UNKNOWN_CLASSES, ignore_index=None, input_format="index")


def _without_ignored_class(options: Options) -> None:
    """Its micro Jaccard index does not count predictions of an ignored class."""
    classes, ignored = range(options.get("num_classes") or 0), options["ignore_index"]
    if options.get("average") == "micro" and ignored in classes:
        options["labels"] = [each for each in classes if each != ignored]


def _as_probabilities(options: Options, curve: Any) -> Any:
    """Its thresholds are probabilities, for logits too, and the first of an ROC curve is 1."""
    first, second, thresholds = curve
    is_roc = [each[:1].eq(math.inf).any() for each in _pytree.leaves(thresholds)]
    scores = torch.cat(
        [x[int(y) :] for x, y in zip(_pytree.leaves(thresholds), is_roc, strict=True)]
    )
    is_logits = bool(((scores < 0) | (scores > 1)).any())
    return (
        first,
        second,
        _pytree.map_leaves(lambda x: x.sigmoid() if is_logits else x.clamp_max(1), thresholds),
    )


def _curve(name: str, module: str) -> Family:
    return Family(
        name,
        module,
        f"thresholds=None {_SIZES} {_END}",
        f"num_labels thresholds=None {_END}",
        exceptions={
            **_BINARY_CURVE,
            "multiclass": f"num_classes thresholds=None average=None {_END}",
            "function": f"thresholds=None {_SIZES} average=None {_END}",
        },
        finish=_as_probabilities,
    )


def _operating_point(name: str, module: str, bound: str) -> Family:
    return Family(
        name,
        module,
        f"{bound} thresholds=None {_SIZES} {_END}",
        f"{_OWN_SIZE} {bound} thresholds=None {_END}",
    )


def _no_macro_curve(options: Options) -> None:
    _inputs.one_of("average", options.get("average"), "micro", "none", None)


def _negative_predictive_value() -> Family:
    """Only its functions have `zero_division`."""
    family = _ratio("NegativePredictiveValue", "negative_predictive_value")
    functions = {"function": family.chooser, "task function": family.arguments} | family.exceptions
    exceptions = {key: f"{text} {_ZERO}" for key, text in functions.items()}
    return dataclasses.replace(family, exceptions=exceptions, adjust=None)


_HINGE = "squared=False multiclass_mode='crammer-singer'"
_AREA, _OWN_AREA = f"thresholds=None {_SIZES} average='macro'", f"{_OWN_SIZE} average='macro'"
_MATRIX = f"{_OWN_SIZE} threshold=0.5"
_KAPPA = "num_classes threshold=0.5"
_BINS = "n_bins=15 norm='l1'"
install(
    __name__,
    [
        _ratio("Accuracy", "accuracy"),
        _ratio("Precision", "precision_recall", zero=_ZERO),
        _ratio("Recall", "precision_recall", zero=_ZERO),
        _ratio("Specificity", "specificity"),
        _ratio("HammingDistance", "hamming"),
        _ratio("F1Score", "f_beta", zero=_ZERO, classes=""),
        _ratio("FBetaScore", "f_beta", "beta=1.0", _ZERO, classes=""),
        Family(
            "JaccardIndex",
            "jaccard",
            f"{_LABELS} average='macro' {_END}",
            f"{_MATRIX} average='macro' {_END} {_ZERO}",
            exceptions={"function": f"{_LABELS} average='macro' {_END} {_ZERO}"},
            adjust=_without_ignored_class,
        ),
        Family(
            "ConfusionMatrix",
            "confusion_matrix",
            f"{_LABELS} normalize=None {_END}",
            f"{_MATRIX} ignore_index=None normalize=None validate_args=True",
            exceptions={"task function": f"{_MATRIX} normalize=None {_END}"},
        ),
        Family("MatthewsCorrCoef", "matthews_corrcoef", f"{_LABELS} {_END}", f"{_MATRIX} {_END}"),
        Family(
            "CohenKappa",
            "cohen_kappa",
            f"threshold=0.5 num_classes=None weights=None {_END}",
            f"{_KAPPA} ignore_index=None weights=None validate_args=True",
            _TWO_TASKS,
            {"task function": f"{_KAPPA} weights=None {_END}"},
        ),
        Family(
            "ExactMatch",
            "exact_match",
            f"{_LABELS} {_GLOBAL} {_END}",
            f"{_MATRIX} {_GLOBAL} {_END}",
            ("multiclass", "multilabel"),
            {"function": f"{_SIZES} threshold=0.5 {_GLOBAL} {_END}"},
        ),
        _curve("ROC", "roc"),
        _curve("PrecisionRecallCurve", "precision_recall_curve"),
        Family(
            "AUROC",
            "auroc",
            f"{_AREA} max_fpr=None {_END}",
            f"{_OWN_AREA} max_fpr=None thresholds=None {_END}",
        ),
        Family(
            "AveragePrecision",
            "average_precision",
            f"{_AREA} {_END}",
            f"{_OWN_AREA} thresholds=None {_END}",
            exceptions=_BINARY_CURVE,
        ),
        Family(
            "CalibrationError",
            "calibration_error",
            f"{_BINS} num_classes=None {_END}",
            f"num_classes {_BINS} {_END}",
            _TWO_TASKS,
            has_gradient=True,
        ),
        dataclasses.replace(_ratio("StatScores", "stat_scores"), adjust=None),
        _negative_predictive_value(),
        Family(
            "HingeLoss",
            "hinge",
            f"num_classes=None {_HINGE} {_END}",
            f"num_classes {_HINGE} {_END}",
            _TWO_TASKS,
            {"task function": f"num_classes {_HINGE} ignore_index=None validate_args=False"},
            has_gradient=True,
        ),
        dataclasses.replace(
            _curve("EER", "eer"),
            chooser=f"thresholds=None {_SIZES} average=None {_END}",
            adjust=_no_macro_curve,
            finish=None,
        ),
        _operating_point("RecallAtFixedPrecision", "recall_fixed_precision", "min_precision"),
        _operating_point("PrecisionAtFixedRecall", "precision_fixed_recall", "min_recall"),
        _operating_point("SensitivityAtSpecificity", "sensitivity_specificity", "min_specificity"),
        _operating_point("SpecificityAtSensitivity", "specificity_sensitivity", "min_sensitivity"),
    ],
)


def _one_task(name: str, module: str, arguments: str, fixed: Options, **more: Any) -> Row:
    cls = getattr(native, name)

    @over(cls)
    def build(validate_args: bool, **options: Any) -> Any:
        return cls(**options, **fixed, validate=validate_args)

    return Row(name, module, f"{arguments} {_END}", build, **more)


_GROUPS: Options = {"fixed": {"scores": "auto"}, "batch": "preds target groups"}
_modules.install(
    __name__,
    [
        *(
            _one_task(f"Multilabel{name}", "ranking", "num_labels", {})
            for name in ("CoverageError", "RankingAveragePrecision", "RankingLoss")
        ),
        _one_task(
            "BinaryGroupStatRates",
            "group_fairness",
            "num_groups threshold=0.5",
            function="binary_groups_stat_rates",
            **_GROUPS,
        ),
        _one_task(
            "BinaryFairness",
            "group_fairness",
            "num_groups task='all' threshold=0.5",
            function="",
            **_GROUPS,
        ),
    ],
)


def _fairness(name: str, text: str, **fixed: Any) -> None:
    """Its functions take the number of groups from the batch."""

    def function(*args: Any, **kwargs: Any) -> Any:
        options = bind(name, f"{text} threshold=0.5 {_END}", args, kwargs) | fixed
        batch = [options.pop(key, None) for key in ("preds", "target", "groups")]
        return globals()["BinaryFairness"](int(batch[2].max()) + 1, **options)(*batch)

    function.__signature__ = signature(f"{text} threshold=0.5 {_END}")  # type: ignore[attr-defined]
    _modules.export_function("classification", "group_fairness", name, function)


_fairness("binary_fairness", "preds target groups task='all'")
_fairness("demographic_parity", "preds groups", task="demographic_parity")
_fairness("equal_opportunity", "preds target groups", task="equal_opportunity")


def __getattr__(name: str) -> Any:
    return absent(__name__, name)
