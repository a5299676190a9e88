"""The bases of the metrics that compare sentences with their references."""

from __future__ import annotations

import abc
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, Unpack

import numpy as np
import torch

from pentad.metrics._core import _inputs, _layout
from pentad.metrics._core._catalogue import CatalogueMetric, Options, Statistics
from pentad.metrics._core._inputs import Data
from pentad.metrics._core._undefined import undefined
from pentad.metrics._statistics import _samples
from pentad.metrics._text._sentences import Layout, with_references

Texts = str | Iterable[str]
References = Iterable[str | Iterable[str]]


class ReferenceMetric(CatalogueMetric):
    """A sentence has any number of references, which come by sentence or by stream."""

    _layout: Layout = None

    def _set_layout(self, layout: Layout) -> None:
        self._layout = _inputs.one_of("layout", layout, "by_sentence", "by_stream", None)

    @property
    def statistics_key(self) -> Hashable | None:
        key = super().statistics_key
        return key and (key, self._layout)

    def _check_takes_rows(self) -> None:
        if self._layout == "by_stream":
            raise ValueError(
                f"{self.name} has layout='by_stream', but samples are drawn and sliced by row: use "
                "layout='by_sentence', and pass list(zip(*streams)) as target"
            )


class CorpusMetric(CatalogueMetric):
    """With `each`, every sentence's counts are kept, and the value is the corpus's and theirs."""

    def __init__(
        self, key: tuple[Any, ...], width: int, each: bool = False, **options: Unpack[Options]
    ) -> None:
        super().__init__((*key, "each") if each else key, **options)
        self._width, self._each = width, each

    @abc.abstractmethod
    def _score(self, sums: Any, weight: Any) -> Any:
        """The value of `width` sums over sentences of this total weight, which may be NaN."""

    def _summed(self, counted: Iterable[tuple[Sequence[float], float]]) -> Statistics:
        rows = list(counted)
        if not rows:
            return ()
        counts, shares = (np.array(column, np.float64) for column in zip(*rows, strict=True))
        if self._each:
            return ((torch.from_numpy(counts), torch.from_numpy(shares)),)
        return torch.from_numpy(shares @ counts), float(shares.sum())

    def _merge(self, a: Statistics, b: Statistics) -> Statistics:
        return _samples.extend(a, b) if self._each else super()._merge(a, b)

    def _check_layout(self, statistics: Statistics) -> None:
        if self._each:
            _layout.check_samples(statistics, _layout.Leaf((self._width,)))
        else:
            _layout.check(statistics, _layout.Leaf((self._width,)), _layout.Leaf())

    def _value(self, *statistics: Any) -> Any:
        if not self._each:
            return self._score(*statistics)
        counts, shares = _samples.columns(statistics)
        return self._score(shares @ counts, shares.sum()), np.array(
            [self._score(x, 1) for x in counts]
        )

    def _without_samples(self) -> Any:
        nan = undefined(self.name)
        return (nan, np.empty(0)) if self._each else nan


class TranslationMetric(CorpusMetric, ReferenceMetric):
    """Its counts are those of each sentence against its references."""

    @abc.abstractmethod
    def _count(self, sentence: str, references: list[str]) -> Sequence[float]: ...

    def forward(self, preds: Texts, target: References, weight: Data | None = None) -> Statistics:
        rows = with_references(preds, target, weight, self.validate, self._layout)
        return self._summed((self._count(given, true), share) for given, true, share in rows)
