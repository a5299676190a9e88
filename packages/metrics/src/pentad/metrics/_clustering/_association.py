"""Association of nominal variables: Cramér's V, Tschuprow's T, Pearson's C and Theil's U."""

from __future__ import annotations

import math
import numbers
from typing import Any, Literal, Unpack

import torch
from torch import Tensor

from pentad.metrics._clustering._contingency import Contingency, ContingencyMetric
from pentad.metrics._core import _inputs
from pentad.metrics._core._catalogue import Options
from pentad.metrics._core._functional import tensor_of
from pentad.metrics._core._inputs import Batch, Data
from pentad.metrics._core._undefined import undefined

NominalNan = Literal["error", "replace", "drop"]


class _Association(ContingencyMetric):
    def __init__(
        self,
        num_classes: int | None = None,
        nan_strategy: NominalNan = "error",
        nan_replace_value: float | None = 0.0,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(**options)
        self._classes = (
            None if num_classes is None else _inputs.integer("num_classes", num_classes, 1)
        )
        self._strategy = _inputs.one_of("nan_strategy", nan_strategy, "error", "replace", "drop")
        if nan_strategy == "replace" and not isinstance(nan_replace_value, numbers.Real):
            raise ValueError(f"nan_replace_value={nan_replace_value!r} must be a number")
        self._filling = nan_replace_value
        self._key += (self._classes, nan_strategy, nan_replace_value)

    def _labels(self, preds: Data, target: Data) -> tuple[Tensor, Tensor]:
        given, true = _inputs.identifiers("preds", preds), _inputs.identifiers("target", target)
        return _inputs.pair(_best_class(given), _best_class(true))

    def _filled(self, batch: Batch) -> Batch:
        if self._strategy == "error":
            return batch
        preds, target, weight = batch
        first, second = (
            x.isnan() if x.is_floating_point() else x == _inputs.MISSING for x in (preds, target)
        )
        if self._strategy == "drop":
            counted = ~(first | second)
            weight = counted.long() if weight is None else weight * counted
        filling: Any = self._filling if self._strategy == "replace" else 0
        return Batch(preds.masked_fill(first, filling), target.masked_fill(second, filling), weight)

    def _span(self, name: str, labels: Any) -> range:
        span = super()._span(name, labels)
        if self.validate and self._classes and (span.start < 0 or span.stop > self._classes):
            _inputs.check_labels(name, torch.from_numpy(labels), self._classes)
        return span


def _best_class(values: Tensor) -> Tensor:
    if values.dim() != 2 or values.shape[1] < 2:
        return values
    most, best = values.max(1)
    return best.double().masked_fill(most.isnan(), math.nan)


def _phi_squared(table: Contingency) -> float:
    """Chi-squared over the number of samples. An empty cell adds its expected weight."""
    expected = table.expected()
    is_full = len(table.cells) == len(table.rows) * len(table.columns)
    empty = 0 if is_full else table.size - expected.sum()
    return float(((table.cells - expected) ** 2 / expected).sum() + empty) / float(table.size)


class CramersV(_Association):
    """Cramér's V, from 0 to 1, of two nominal variables: `[N]` labels, or `[N, C]` scores.

    Args:
        num_classes: if given, labels must be from 0 to below it. Otherwise any integers or strings.
        bias_correction: Bergsma's, with Yates's for a table of 2 x 2. Weights must then be whole.
            Without it, the value is SciPy's.
        nan_strategy: NaN is an `"error"`, is left out (`"drop"`), or is a label (`"replace"`).
        nan_replace_value: that label.

    Examples:
        >>> from pentad.metrics import CramersV
        >>> CramersV(bias_correction=False)(["a", "a", "b", "b"], [0, 1, 1, 1])
        tensor(0.5774)
    """

    def __init__(
        self,
        num_classes: int | None = None,
        bias_correction: bool = True,
        nan_strategy: NominalNan = "error",
        nan_replace_value: float | None = 0.0,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(num_classes, nan_strategy, nan_replace_value, **options)
        self._corrects = bias_correction

    def _needs_counts(self) -> bool:
        return self._corrects

    def _freedom(self, rows: float, columns: float) -> float:
        return min(rows, columns)

    def _from_table(self, table: Contingency) -> float:
        rows, columns, size = len(table.rows) - 1.0, len(table.columns) - 1.0, table.size
        phi = _phi_squared(table)
        if self._corrects and rows and columns:
            if rows == columns == 1:  # Every cell is as far from its expected weight.
                gap = abs(table.cells[0] - table.expected()[0])
                phi = max(gap - 0.5, 0) ** 2 * size**2 / (table.rows.prod() * table.columns.prod())
            phi = max(0, phi - rows * columns / (size - 1))
            rows, columns = (x - x * x / (size - 1) for x in (rows, columns))
        if not (rows and columns):
            return undefined(self.name, "a variable is constant, or repeats no label")
        return min(1, math.sqrt(phi / self._freedom(rows, columns)))


class TschuprowsT(CramersV):
    """`CramersV` with the geometric mean of the two degrees of freedom, in place of the lesser."""

    def _freedom(self, rows: float, columns: float) -> float:
        return math.sqrt(rows * columns)


class PearsonsContingencyCoefficient(_Association):
    """`sqrt(chi^2 / (chi^2 + n))`. See `CramersV` for the inputs and the arguments."""

    def _from_table(self, table: Contingency) -> float:
        phi = _phi_squared(table)
        return math.sqrt(phi / (1 + phi))


class TheilsU(_Association):
    """The uncertainty coefficient: the share of the entropy of `preds` that `target` explains.

    It is 0 for constant `preds`. See `CramersV` for the inputs and the arguments.
    """

    def _from_table(self, table: Contingency) -> float:
        return table.mutual_information() / (table.entropies()[1] or 1)


def cramers_v(
    preds: Data,
    target: Data,
    num_classes: int | None = None,
    bias_correction: bool = True,
    nan_strategy: NominalNan = "error",
    nan_replace_value: float | None = 0.0,
    *,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`CramersV` of one batch."""
    metric = CramersV(
        num_classes, bias_correction, nan_strategy, nan_replace_value, validate=validate
    )
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def tschuprows_t(
    preds: Data,
    target: Data,
    num_classes: int | None = None,
    bias_correction: bool = True,
    nan_strategy: NominalNan = "error",
    nan_replace_value: float | None = 0.0,
    *,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`TschuprowsT` of one batch."""
    metric = TschuprowsT(
        num_classes, bias_correction, nan_strategy, nan_replace_value, validate=validate
    )
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def pearsons_contingency_coefficient(
    preds: Data,
    target: Data,
    num_classes: int | None = None,
    nan_strategy: NominalNan = "error",
    nan_replace_value: float | None = 0.0,
    *,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`PearsonsContingencyCoefficient` of one batch."""
    metric = PearsonsContingencyCoefficient(
        num_classes, nan_strategy, nan_replace_value, validate=validate
    )
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def theils_u(
    preds: Data,
    target: Data,
    num_classes: int | None = None,
    nan_strategy: NominalNan = "error",
    nan_replace_value: float | None = 0.0,
    *,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`TheilsU` of one batch."""
    metric = TheilsU(num_classes, nan_strategy, nan_replace_value, validate=validate)
    return tensor_of(metric, preds=preds, target=target, weight=weight)
