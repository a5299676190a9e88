"""The sparse contingency table of two labellings, and what its metrics share."""

from __future__ import annotations

import abc
from collections.abc import Hashable
from typing import Any, Unpack

import numpy as np
from torch import Tensor

from pentad.metrics._core import _inputs, _layout, _pytree
from pentad.metrics._core._catalogue import CatalogueMetric, Options, Statistics
from pentad.metrics._core._inputs import Batch, Data, real_pair
from pentad.metrics._statistics import _sparse


class Contingency:
    """The cells that are not empty. Rows are the target's labels, and columns the predicted ones.

    Attributes:
        cells, row, column: each cell's weight and place.
        rows, columns, size: the sums of each row, of each column, and of all.
    """

    def __init__(self, keys: Any, sums: Any) -> None:
        keys, sums = keys[sums != 0], sums[sums != 0]
        self.row, self.column = (np.unique(x, return_inverse=True)[1] for x in keys.T)
        self.cells = sums.astype(np.float64)
        self.rows, self.columns = (np.bincount(x, self.cells) for x in (self.row, self.column))
        self.size = self.cells.sum()

    def expected(self) -> Any:
        """Each cell's weight, were the labellings independent."""
        return self.rows[self.row] * self.columns[self.column] / self.size

    def entropies(self) -> tuple[float, float]:
        """Of the target, and of the predictions."""
        return _entropy(self.rows), _entropy(self.columns)

    def mutual_information(self) -> float:
        if min(len(self.rows), len(self.columns)) == 1:
            return 0.0
        found = float((self.cells * np.log(self.cells / self.expected())).sum() / self.size)
        return found if found > 1e-15 else 0.0

    def pairs(self) -> tuple[int, int, int, int]:
        """The pairs of samples together in both, in the target, in the predictions, and in all."""
        both, true, given, total = (
            sum(n * (n - 1) // 2 for n in map(round, x.tolist()))
            for x in (self.cells, self.rows, self.columns, self.size[None])
        )
        return both, true, given, total


def _entropy(counts: Any) -> float:
    return float((counts * np.log(counts.sum() / counts)).sum() / counts.sum())


class ContingencyMetric(CatalogueMetric):
    """Its inputs are two labellings of one shape, in any integers or strings."""

    higher_is_better = True

    def __init__(self, **options: Unpack[Options]) -> None:
        super().__init__(("contingency",), **options)

    def _needs_counts(self) -> bool:
        """Whether the value depends on the number of samples, so that weights must be whole."""
        return False

    @property
    def statistics_key(self) -> Hashable | None:
        key = super().statistics_key
        return key and (key, self._needs_counts())

    @abc.abstractmethod
    def _from_table(self, table: Contingency) -> float: ...

    def _labels(self, preds: Data, target: Data) -> tuple[Tensor, Tensor]:
        return _inputs.pair(
            _inputs.identifiers("preds", preds), _inputs.identifiers("target", target)
        )

    def _filled(self, batch: Batch) -> Batch:
        """The batch without missing values."""
        return batch

    def forward(self, preds: Data, target: Data, weight: Data | None = None) -> Statistics:
        preds, target, weight = self._filled(
            real_pair(*self._labels(preds, target), weight, self.validate)
        )
        true = _inputs.whole("target", target).numpy(force=True).ravel()
        given, shares = _inputs.whole("preds", preds).numpy(force=True).ravel(), None
        if weight is not None:
            shares = _pytree.to_array(weight).ravel()
            if self._needs_counts():
                _inputs.check_counts(self.name, weight)
            true, given, shares = (x[shares != 0] for x in (true, given, shares))
        if not len(true):
            return ()
        rows, columns = self._span("target", true), self._span("preds", given)
        width = columns.stop - columns.start
        if (size := (rows.stop - rows.start) * width) > len(true):
            return _sparse.keep(_sparse.tabulate(np.stack([true, given]).T, shares))
        # A table of no more cells than samples is counted whole, which needs no sorting.
        cells = (true - rows.start) * width + (given - columns.start)
        return _sparse.keep(
            _sparse.Table(_sparse.grid(rows, columns), np.bincount(cells, shares, size))
        )

    def _span(self, name: str, labels: Any) -> range:
        span = range(int(labels.min()), int(labels.max()) + 1)
        if span.start == _inputs.MISSING:
            _inputs.refuse_missing(name)
        return span

    def _merge(self, a: Statistics, b: Statistics) -> Statistics:
        return _sparse.merge(a, b)

    def _check_layout(self, statistics: Statistics) -> None:
        _sparse.check(statistics, 2, _layout.Leaf())

    def _value(self, *statistics: Any) -> Any:
        return self._from_table(Contingency(*statistics))
