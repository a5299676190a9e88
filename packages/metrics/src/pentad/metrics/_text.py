"""Error rates of text, and the checks that text metrics share."""

from __future__ import annotations

import abc
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, Unpack

from pentad.metrics import _inputs
from pentad.metrics._catalogue import CatalogueMetric, Options, Statistics
from pentad.metrics._inputs import Data
from pentad.metrics._undefined import undefined


def sentences(
    preds: str | Iterable[str], target: Any, weight: Data | None, validate: bool
) -> Iterator[tuple[str, Any, float]]:
    """Each prediction that is not masked, with its target and its weight."""
    if isinstance(preds, str):
        target = list(target) if not isinstance(target, str) else target
        nested = len(target) == 1 and not isinstance(target[0], str)
        preds, target = [preds], target if nested else [target]
    elif isinstance(target, str):
        target = [target]
    preds, target = list(preds), list(target)
    if len(preds) != len(target):
        raise ValueError(f"preds has {len(preds)} sentences, but target has {len(target)}")
    weights = _inputs.weights(weight, (len(preds),), None, validate)
    shares = [1] * len(preds) if weights is None else weights.tolist()
    for sentence, truth, share in zip(preds, target, shares, strict=True):
        if share:
            yield string("preds", sentence), truth, share


def string(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must hold strings, not {type(value).__name__}")
    return value


def edit_distance(a: Sequence[Hashable], b: Sequence[Hashable]) -> int:
    """Levenshtein's distance by Myers's method: two integers hold a column of the table."""
    if not a:
        return len(b)
    places: dict[Hashable, int] = {}
    for index, token in enumerate(a):
        places[token] = places.get(token, 0) | 1 << index
    full = (1 << len(a)) - 1
    rises, falls = full, 0
    for token in b:
        matches = places.get(token, 0) | falls
        level = (((matches & rises) + rises) ^ rises) | matches
        gains = (falls | ~(level | rises)) << 1 | 1
        losses = (rises & level) << 1
        rises, falls = (losses | ~(level | gains)) & full, gains & level & full
    return len(b) + rises.bit_count() - falls.bit_count()


class _ErrorRate(CatalogueMetric):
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
        for sentence, truth, share in sentences(preds, target, weight, self.validate):
            if isinstance(preds, str) and isinstance(truth, list) and len(truth) == 1:
                (truth,) = truth
            reference = self._tokens(string("target", truth))
            errors += share * edit_distance(reference, self._tokens(sentence))
            length, samples = length + share * len(reference), samples + 1
        return (errors, length) if samples else ()

    def _value(self, *statistics: Any) -> Any:
        errors, length = statistics
        return errors / length if length else undefined(self.name, "every target is empty")


class WordErrorRate(_ErrorRate):
    """The word edits that turn `preds` into `target`, over the words of `target`.

    Both are strings, or lists of strings. As in jiwer, words end at a space or at a run of white
    space, and nothing is normalised.

    Examples:
        >>> from pentad.metrics import WordErrorRate
        >>> WordErrorRate()(["the cat sat", "down"], ["the cat sat", "up"])
        tensor(0.2500)
    """

    _statistics = "word errors"

    def _tokens(self, text: str) -> Sequence[str]:
        return [word for word in re.split(r"\s\s+| ", text.strip()) if word]


class CharErrorRate(_ErrorRate):
    """`WordErrorRate` over characters, inner spaces included.

    Examples:
        >>> from pentad.metrics import CharErrorRate
        >>> CharErrorRate()("sitting", "kitten")
        tensor(0.5000)
    """

    _statistics = "character errors"

    def _tokens(self, text: str) -> Sequence[str]:
        return text.strip()
