"""TorchMetrics' regression metrics."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from pentad import metrics as native
from pentad.metrics._core import _inputs
from pentad.metrics.compat._core._modules import absent, install
from pentad.metrics.compat._core._twin import Options, Row, over


@over(native.RootMeanSquaredLogError)
def _squared_log_error() -> Any:
    return native.RootMeanSquaredLogError()


def _flat(options: Options, preds: Any, target: Any) -> Options:
    preds, target = _inputs.pair(preds, target)
    return {"preds": preds.reshape(-1), "target": target.reshape(-1)}


def _by_column(options: Options, preds: Any, target: Any) -> Options:
    options["num_outputs"] = math.prod(np.shape(target)[1:])
    return {"preds": preds, "target": target}


def _noting_axes(options: Options, preds: Any, target: Any) -> Options:
    options["axes"] = np.ndim(target)
    return {"preds": preds, "target": target}


# The functions' "raw_values" of one column have an axis only if the input has.
_RAW = {"prepare": _noting_axes, "finish": lambda o, x: x.squeeze() if o["axes"] < 2 else x}
_OUTPUTS, _MULTIOUTPUT = "num_outputs=1", "multioutput='uniform_average'"
_KENDALL = "variant='b' t_test=False alternative='two-sided'"
_DIVERGENCE = "log_prob=False reduction='mean'"
_TARGETS: Options = {
    "batch": "preds targets",
    "prepare": lambda _, preds, targets: {"preds": preds, "target": targets},
}
_row = functools.partial(Row, has_gradient=True)
install(
    __name__,
    [
        _row("MeanSquaredError", "mse", f"squared=True {_OUTPUTS}"),
        _row("MeanAbsoluteError", "mae", _OUTPUTS),
        _row(
            "MeanSquaredLogError",
            "log_mse",
            "",
            _squared_log_error,
            prepare=_flat,
            finish=lambda _, root: root.square(),
        ),
        _row("MeanAbsolutePercentageError", "mape", ""),
        _row("R2Score", "r2", f"adjusted=0 {_MULTIOUTPUT}", for_function=_RAW),
        _row("ExplainedVariance", "explained_variance", _MULTIOUTPUT, for_function=_RAW),
        _row("PearsonCorrCoef", "pearson", _OUTPUTS, function_arguments=""),
        Row("SpearmanCorrCoef", "spearman", _OUTPUTS, function_arguments=""),
        _row("CosineSimilarity", "cosine_similarity", "reduction='sum'"),
        _row("SymmetricMeanAbsolutePercentageError", "symmetric_mape", ""),
        _row("WeightedMeanAbsolutePercentageError", "wmape", ""),
        _row(
            "LogCoshError",
            "log_cosh",
            _OUTPUTS,
            function_arguments="",
            for_function={"prepare": _by_column},
        ),
        _row("MinkowskiDistance", "minkowski", "p", **_TARGETS),
        _row("TweedieDevianceScore", "tweedie_deviance", "power=0.0", **_TARGETS),
        _row(
            "RelativeSquaredError",
            "rse",
            f"{_OUTPUTS} squared=True",
            function_arguments="squared=True",
        ),
        _row("NormalizedRootMeanSquaredError", "nrmse", f"normalization='mean' {_OUTPUTS}"),
        _row(
            "ConcordanceCorrCoef",
            "concordance",
            _OUTPUTS,
            function_arguments="",
            for_function={"finish": lambda _, x: x.reshape(-1)},
        ),
        Row(
            "KendallRankCorrCoef", "kendall", f"{_KENDALL} {_OUTPUTS}", function_arguments=_KENDALL
        ),
        _row("KLDivergence", "kl_divergence", _DIVERGENCE, batch="p q"),
        _row("JensenShannonDivergence", "js_divergence", _DIVERGENCE, batch="p q"),
        Row("ContinuousRankedProbabilityScore", "crps", ""),
    ],
)


def __getattr__(name: str) -> Any:
    return absent(__name__, name)
