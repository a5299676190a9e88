"""Word and character error rates (WER, CER)."""

from __future__ import annotations

import abc
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Unpack

from torch import Tensor

from pentad.metrics._core import _layout
from pentad.metrics._core._catalogue import CatalogueMetric, Options, Statistics
from pentad.metrics._core._functional import tensor_of
from pentad.metrics._core._inputs import Data
from pentad.metrics._core._undefined import undefined
from pentad.metrics._text._edit_distance import levenshtein
from pentad.metrics._text._sentences import with_one_reference
from pentad.metrics._text._tokens import spoken_words


class _ErrorRate(CatalogueMetric):
    higher_is_better = False
    _statistics: ClassVar[str]

    def __init__(self, **options: Unpack[Options]) -> None:
        super().__init__((self._statistics,), **options)

    @abc.abstractmethod
    def _tokens(self, text: str) -> Sequence[str]: ...

    def forward(
        self, preds: str | Iterable[str], target: str | Iterable[str], weight: Data | None = None
    ) -> Statistics:
        errors: float = 0
        length: float = 0
        samples = 0
        for sentence, truth, share in with_one_reference(preds, target, weight, self.validate):
            reference = self._tokens(truth)
            errors += share * levenshtein(reference, self._tokens(sentence))
            length, samples = length + share * len(reference), samples + 1
        return (errors, length) if samples else ()

    def _check_layout(self, statistics: Statistics) -> None:
        _layout.check(statistics, _layout.Leaf(), _layout.Leaf())

    def _value(self, *statistics: Any) -> Any:
        errors, length = statistics
        return errors / length if length else undefined(self.name, "every target is empty")


class WordErrorRate(_ErrorRate):
    """The word edits that turn `preds` into `target`, over the words of `target`.

    Both are strings, or lists of strings. As in jiwer, words end at a space or at a run of white
    space, and nothing is normalized.

    Examples:
        >>> from pentad.metrics import WordErrorRate
        >>> WordErrorRate()(["the cat sat", "down"], ["the cat sat", "up"])
        tensor(0.2500)
    """

    _statistics = "word errors"

    def _tokens(self, text: str) -> Sequence[str]:
        return text.split() if self._like_torchmetrics else spoken_words(text)


class CharErrorRate(_ErrorRate):
    """`WordErrorRate` over characters, inner spaces included.

    Examples:
        >>> from pentad.metrics import CharErrorRate
        >>> CharErrorRate()("sitting", "kitten")
        tensor(0.5000)
    """

    _statistics = "character errors"

    def _tokens(self, text: str) -> Sequence[str]:
        return text if self._like_torchmetrics else text.strip()


def word_error_rate(
    preds: str | Iterable[str],
    target: str | Iterable[str],
    *,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`WordErrorRate` of one batch."""
    metric = WordErrorRate(validate=validate)
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def char_error_rate(
    preds: str | Iterable[str],
    target: str | Iterable[str],
    *,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`CharErrorRate` of one batch."""
    metric = CharErrorRate(validate=validate)
    return tensor_of(metric, preds=preds, target=target, weight=weight)
