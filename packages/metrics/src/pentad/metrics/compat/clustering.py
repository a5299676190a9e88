"""TorchMetrics' clustering metrics."""

from __future__ import annotations

from typing import Any

from pentad.metrics._core._catalogue import snake_case
from pentad.metrics.compat._core._modules import absent, install
from pentad.metrics.compat._core._twin import Row

_MEAN, _V = "average_method='arithmetic'", "homogeneity_completeness_v_measure"
install(
    __name__,
    [
        *(
            Row(name, snake_case(name), "")
            for name in ("RandScore", "AdjustedRandScore", "FowlkesMallowsIndex", "MutualInfoScore")
        ),
        *(
            Row(name, snake_case(name), _MEAN)
            for name in ("NormalizedMutualInfoScore", "AdjustedMutualInfoScore")
        ),
        Row("HomogeneityScore", _V, ""),
        Row("CompletenessScore", _V, ""),
        Row("VMeasureScore", _V, "beta=1.0"),
    ],
)


def __getattr__(name: str) -> Any:
    return absent(__name__, name)
