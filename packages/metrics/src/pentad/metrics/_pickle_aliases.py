"""Keeps the pickles of release 0.1.0 opening. They name its private modules and attributes.

Today's classes are looked up by name while a pickle loads. So this module imports no subsystem,
and TorchMetrics is imported only for a pickle that holds a Lightning adapter.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import math
import operator
import pkgutil
import sys
import types
from collections.abc import Callable
from typing import Any

_PACKAGE = "pentad.metrics"

# The modules that defined public names, each of which is found in the package itself.
_OLD_MODULES = """
    _adapters _agreement _areas _base _bleu _bootstrap _collection _converting _curves _errors
    _image _labels _moments _plain _probability _queries _retrieval _sampler _similarity _sklearn
    _sliced _text _undefined
"""
# Any other name that a pickle can hold.
_MOVED = {
    "_distributed:Gathered": "_core._distributed:AllGathered",
    "_distributed:Group": "_core._distributed:CrossRankReader",
    "_lightning:Logged": "_integrations._lightning_logged:Logged",
    "_lightning:LoggedCollection": "_integrations._lightning_logged:LoggedCollection",
    "_similarity:embedding_similarity": "functional:embedding_similarity",
    "_stages:Arguments": "_core._stages:Arguments",
    "_task:Decision": "_classification._labels._decision:DecisionRule",
    "_task:Task": "_classification._task:Task",
}
# The attributes that a released class has gained, with the values that keep its behaviour.
_ADDED: dict[str, dict[str, Any]] = {
    "_core._metric:Metric": {"sync_on_compute": True, "_is_in_update": False},
    "_core._catalogue:CatalogueMetric": {"_like_torchmetrics": False},
    "_wrappers._collection:MetricCollection": {"prefix": None, "postfix": None},
    "_classification._labels._decision:LabelMetric": {"_by_sample": False},
    "_classification._scores._threshold_metric:ThresholdMetric": {"_cuts": None},
    "_classification._scores._auc:AUROC": {"_one_vs_one": False},
    "_classification._scores._curves:_Curve": {"_drops": False},
    "_aggregation._reductions:_Reduction": {"_nan_strategy": "error"},
    "_retrieval._top_k:RetrievalMetric": {"_aggregation": "mean"},
    "_statistics._reduction:ReducedMetric": {"_reduction": "elementwise_mean"},
    "_text._perplexity:Perplexity": {"_shift": None},
}
#: Options that released classes have gained, whose names a subclass may be using for itself.
NEW_OPTIONS = {"labels", "input_format", "multidim_average", "multi_class", "thresholds", "top_k"}
NEW_OPTIONS |= {"aggregation", "drop_intermediate", "layout", "nan_strategy", "reduction", "shift"}
# A released metric did not keep its constructor's arguments, but these follow from what it kept.
_OPTIONS: dict[str, Callable[[Any], Any]] = {
    "task": lambda m: m._task.kind,
    "num_classes": lambda m: m._task.size if m._task.kind == "multiclass" else None,
    "num_labels": lambda m: m._task.size if m._task.kind == "multilabel" else None,
    "ignore_index": lambda m: m._task.ignore_index if hasattr(m, "_task") else m._ignore_index,
    "scores": lambda m: m._task.scale if hasattr(m, "_task") else m._key[2],
    "threshold": lambda m: m._decision.threshold,
    "top_k": lambda m: (
        m._decision.top_k if hasattr(m, "_decision") else None if m._top_k == math.inf else m._top_k
    ),
    "average": lambda m: (
        m._average if hasattr(m, "_average") else "weighted" if m._weighted else "macro"
    ),
    "balanced": lambda m: m._average == "macro" and math.isnan(m._zero_division),
    "normalize": lambda m: {(-1,): "true", (-2,): "pred", (-2, -1): "all"}.get(m._axis),
    "weights": lambda m: (
        m._shares if hasattr(m, "_shares") else (None, "linear", "quadratic")[m._power]
    ),
    "exact": lambda m: m._bins is None,
    "max_fpr": lambda m: None if m._max_fpr == 1 else m._max_fpr,
    "n_bins": lambda m: m._bins,
    "num_outputs": lambda m: m._outputs or 1,
    "adjusted": lambda m: m._regressors,
    "empty_target_action": lambda m: m._action,
    "adaptive_k": lambda m: m._adaptive and m._top_k != math.inf,
    "data_range": lambda m: m._ends or getattr(m, "_width", None) or m._constants[0] ** 0.5 / 0.01,
    "k2": lambda m: 0.01 * (m._constants[1] / m._constants[0]) ** 0.5,
    "dim": lambda m: m._axes,
    "gaussian_kernel": lambda m: m._key[2] != "uniform",
    "sigma": lambda m: 1.5 if m._key[2] == "uniform" else m._key[2],
    "kernel_size": lambda m: m._size,
    "sample_covariance": lambda m: m._unbiased,
    "n_gram": lambda m: len(m._shares),
    "name_or_function": lambda m: m._function,
    "num_bootstraps": lambda m: m._draws,
    "confidence": lambda m: 1 - 2 * m._tail,
}
_SAME_NAME = "zero_division beta bins norm squared multioutput reduction base smooth tokenize"
_OPTIONS |= {n: operator.attrgetter(f"_{n}") for n in (*_SAME_NAME.split(), "lowercase", "seed")}


def alias_old_modules() -> None:
    """Where an old module's name is now that of a subsystem, the subsystem answers for it."""
    for old in {*_OLD_MODULES.split(), *(name.partition(":")[0] for name in _MOVED)}:
        path = f"{_PACKAGE}.{old}"
        module = sys.modules.setdefault(path, types.ModuleType(path))
        vars(module)["__getattr__"] = functools.partial(_find, old)


def _find(old: str, name: str) -> Any:
    if moved := _MOVED.get(f"{old}:{name}"):
        return _resolve(moved)
    package = importlib.import_module(_PACKAGE)
    if name in package.__all__:
        return getattr(package, name)
    raise AttributeError(f"module '{_PACKAGE}.{old}' has no attribute {name!r}")


@functools.cache
def _resolve(name: str) -> Any:
    return pkgutil.resolve_name(f"{_PACKAGE}.{name}")


def upgrade_attributes(metric: Any) -> None:
    """Gives an unpickled metric today's attributes, if it has the old ones."""
    state = vars(metric)
    if "_cross_rank" not in state:
        _rename_attributes(metric)
    for owner, defaults in _ADDED.items():
        if isinstance(metric, _resolve(owner)):
            for name, default in defaults.items():
                state.setdefault(name, default)
    if isinstance(metric, _resolve("_core._options:FixedOptions")):
        if "_given_options" not in state:
            state["_given_options"] = _recovered_options(metric)
        if getattr(metric, "_holds_raw_logits", False):
            metric._check_parts(metric._running_total.parts)  # It warns.


def _recovered_options(metric: Any) -> dict[str, Any]:
    options = {}
    for name in metric._option_defaults.keys() & _OPTIONS.keys():
        with contextlib.suppress(AttributeError):  # This class did not have the option then.
            options[name] = _OPTIONS[name](metric)
    return options


def _rename_attributes(metric: Any) -> None:
    state = vars(metric)
    state["_cross_rank"] = state.pop("_group")
    if "_decision" in state:
        state["_task"] = state["_decision"].task
    state["_running_total"] = _resolve("_core._running_total:RunningTotal")(state.pop("_parts"))
    parameters = _resolve("_wrappers._wrapper:Parameters")
    if isinstance(metric, _resolve("_wrappers._collection:MetricCollection")):
        state["_running_total"] = _resolve("_wrappers._collection:MemberTotals")(state["_members"])
        state["_taken"] = {name: parameters(*pair) for name, pair in state["_taken"].items()}
    elif isinstance(metric, _resolve("_wrappers._wrapper:Wrapper")):
        state["_taken"] = parameters(*state["_taken"])
