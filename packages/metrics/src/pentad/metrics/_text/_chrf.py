"""chrF and chrF++, the F-score of character and word n-grams."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from string import punctuation
from typing import Any, Unpack

from pentad.metrics._core import _inputs
from pentad.metrics._core._catalogue import Options
from pentad.metrics._core._functional import value_of
from pentad.metrics._core._inputs import Data
from pentad.metrics._text._corpus import References, Texts, TranslationMetric
from pentad.metrics._text._sentences import Layout
from pentad.metrics._text._tokens import common, ngrams


def _words(text: str) -> list[str]:
    """One mark of punctuation is split off a word's end, or else off its start."""
    found: list[str] = []
    for word in text.split():
        cut = -1 if word[-1] in punctuation else int(word[0] in punctuation)
        found += filter(None, (word[:cut], word[cut:]))
    return found


class CHRFScore(TranslationMetric):
    """Corpus chrF++, from 0 to 1: sacreBLEU's score with `word_order=2`, divided by 100.

    Each sentence counts against its best reference. See `BLEUScore` for the inputs and `layout`.

    Args:
        n_char_order: the longest n-gram of characters.
        n_word_order: that of words. 0 gives plain chrF, which is sacreBLEU's default.
        beta: how many times as important recall is as precision.
        lowercase: ignores case.
        whitespace: counts white space as characters.
        return_sentence_level_score: gives the corpus's score and each sentence's.

    Examples:
        >>> from pentad.metrics import CHRFScore
        >>> CHRFScore(n_char_order=1, n_word_order=0, beta=1)(["abc"], [["a"]])
        tensor(0.5000)
    """

    higher_is_better = True

    def __init__(
        self,
        n_char_order: int = 6,
        n_word_order: int = 2,
        beta: float = 2.0,
        lowercase: bool = False,
        whitespace: bool = False,
        return_sentence_level_score: bool = False,
        *,
        layout: Layout = None,
        **options: Unpack[Options],
    ) -> None:
        orders = (
            _inputs.integer("n_char_order", n_char_order, 1),
            _inputs.integer("n_word_order", n_word_order, 0),
        )
        if not 0 <= beta < math.inf:
            raise ValueError(f"beta={beta} must be a finite number of at least 0")
        key = "chrf", *orders, float(beta), lowercase, whitespace
        super().__init__(key, 3 * sum(orders), return_sentence_level_score, **options)
        self._set_layout(layout)
        self._orders, self._beta, self._lowercase, self._whitespace = (
            orders,
            beta,
            lowercase,
            whitespace,
        )

    def _ngrams(self, text: str) -> list[Counter[Any]]:
        text = letters = text.lower() if self._lowercase else text
        if not self._whitespace:
            letters = (
                text.strip().replace(" ", "") if self._like_torchmetrics else "".join(text.split())
            )
        sides = zip((letters, _words(text)), self._orders, strict=True)
        return [ngrams(tokens, n + 1) for tokens, longest in sides for n in range(longest)]

    def _count(self, sentence: str, references: list[str]) -> Sequence[float]:
        """For each order: the sentence's n-grams, the reference's, and those in both."""
        given, each = self._ngrams(sentence), []
        for true in map(self._ngrams, references):
            counts = [
                (a.total() if b or self._like_torchmetrics else 0, b.total(), common(a, b))
                for a, b in zip(given, true, strict=True)
            ]
            each.append(list(itertools.chain(*counts)))
        best = max(each, key=lambda counts: self._score(counts, 1))
        if self._like_torchmetrics and not any(best[2::3]):  # No reference counts for such a one.
            best[1::3] = best[2::3]
        return best

    def _f_score(self, precision: float, recall: float) -> float:
        below = self._beta**2 * precision + recall
        return (1 + self._beta**2) * precision * recall / below if below else 0.0

    def _score(self, sums: Any, weight: Any) -> Any:
        orders = zip(sums[::3], sums[1::3], sums[2::3], strict=True)
        ratios = [(both / given, both / true) for given, true, both in orders if given and true]
        if self._like_torchmetrics:  # It averages the F-scores, and over empty orders too.
            return sum(itertools.starmap(self._f_score, ratios)) / sum(self._orders)
        return (
            self._f_score(*(sum(x) / len(x) for x in zip(*ratios, strict=True))) if ratios else 0.0
        )


def chrf_score(
    preds: Texts,
    target: References,
    n_char_order: int = 6,
    n_word_order: int = 2,
    beta: float = 2.0,
    lowercase: bool = False,
    whitespace: bool = False,
    return_sentence_level_score: bool = False,
    *,
    layout: Layout = None,
    weight: Data | None = None,
    validate: bool = True,
) -> Any:
    """`CHRFScore` of one batch."""
    metric = CHRFScore(
        n_char_order,
        n_word_order,
        beta,
        lowercase,
        whitespace,
        return_sentence_level_score,
        layout=layout,
        validate=validate,
    )
    return value_of(metric, preds=preds, target=target, weight=weight)
