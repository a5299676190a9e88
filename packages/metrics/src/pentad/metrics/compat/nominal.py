"""TorchMetrics' metrics of nominal association."""

from __future__ import annotations

from typing import Any

from pentad.metrics.compat._core._modules import absent, install
from pentad.metrics.compat._core._twin import Row


def _row(name: str, module: str, own: str = "") -> Row:
    arguments = f"{own} nan_strategy='replace' nan_replace_value=0.0"
    return Row(name, module, f"num_classes {arguments}", for_function={"arguments": arguments})


install(
    __name__,
    [
        _row("CramersV", "cramers", "bias_correction=True"),
        _row("TschuprowsT", "tschuprows", "bias_correction=True"),
        _row("PearsonsContingencyCoefficient", "pearson"),
        _row("TheilsU", "theils_u"),
    ],
)


def __getattr__(name: str) -> Any:
    return absent(__name__, name)
