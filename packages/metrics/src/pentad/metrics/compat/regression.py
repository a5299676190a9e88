"""TorchMetrics' regression metrics."""

from __future__ import annotations

from typing import Any

from pentad import metrics as native
from pentad.metrics._core import _inputs
from pentad.metrics.compat._modules import absent, install
from pentad.metrics.compat._twin import Options, Row, over


@over(native.RootMeanSquaredLogError)
def _squared_log_error() -> Any:
    return native.RootMeanSquaredLogError()


def _flat(options: Options, preds: Any, target: Any) -> Options:
    preds, target = _inputs.pair(preds, target)
    return {"preds": preds.reshape(-1), "target": target.reshape(-1)}


_OUTPUTS, _MULTIOUTPUT = "num_outputs=1", "multioutput='uniform_average'"
install(
    __name__,
    [
        Row("MeanSquaredError", "mse", f"squared=True {_OUTPUTS}"),
        Row("MeanAbsoluteError", "mae", _OUTPUTS),
        Row(
            "MeanSquaredLogError",
            "log_mse",
            "",
            _squared_log_error,
            prepare=_flat,
            finish=lambda _, root: root.square(),
        ),
        Row("MeanAbsolutePercentageError", "mape", ""),
        Row("R2Score", "r2", f"adjusted=0 {_MULTIOUTPUT}"),
        Row("ExplainedVariance", "explained_variance", _MULTIOUTPUT),
        Row("PearsonCorrCoef", "pearson", _OUTPUTS, function_arguments=""),
        Row("SpearmanCorrCoef", "spearman", _OUTPUTS, function_arguments=""),
        Row("CosineSimilarity", "cosine_similarity", "reduction='sum'"),
    ],
)


def __getattr__(name: str) -> Any:
    return absent(__name__, name)
