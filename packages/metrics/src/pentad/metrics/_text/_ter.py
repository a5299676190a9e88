"""The translation edit rate (TER)."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, Unpack

from pentad.metrics._core._catalogue import Options
from pentad.metrics._core._functional import value_of
from pentad.metrics._core._inputs import Data
from pentad.metrics._text._corpus import References, Texts, TranslationMetric
from pentad.metrics._text._sentences import Layout
from pentad.metrics._text._tercom import Tercom
from pentad.metrics._text._tokens import split_symbols

_MARKS = '.,?:;!"()'
# The ranges of Unicode that Tercom knows as ideographs, and as Asian punctuation.
_IDEOGRAPHS = r"\u2e80-\u2eff\u31c0-\u31ef\u3200-\u4dbf\u4e00-\u9fff\uf900-\ufaff\ufe30-\ufe4f"
_ASIAN_MARKS = (
    r"\u3001\u3002\u3008-\u3011\u3014-\u301f\u30fb\uff01\uff02\uff08\uff09\uff0c\uff0e\uff1a\uff1b"
    r"\uff1f\uff61-\uff65"
)


class TranslationEditRate(TranslationMetric):
    """Corpus TER: word edits and shifts of phrases, over the references' mean length.

    It is sacreBLEU's score, divided by 100. See `CHRFScore` for the other arguments.

    Args:
        normalize: splits off punctuation and undoes markup.
        no_punctuation: removes punctuation.
        asian_support: those two also split ideographs and take Asian punctuation.

    Examples:
        >>> from pentad.metrics import TranslationEditRate
        >>> TranslationEditRate()(["c d a b"], [["a b c d"]])
        tensor(0.2500)
    """

    higher_is_better = False

    def __init__(
        self,
        normalize: bool = False,
        no_punctuation: bool = False,
        lowercase: bool = True,
        asian_support: bool = False,
        return_sentence_level_score: bool = False,
        *,
        layout: Layout = None,
        **options: Unpack[Options],
    ) -> None:
        key = "ter", normalize, no_punctuation, lowercase, asian_support
        super().__init__(key, 2, return_sentence_level_score, **options)
        self._set_layout(layout)
        self._normalizes, self._lowercase, self._is_asian = normalize, lowercase, asian_support
        self._removed = f"[{_MARKS}{_ASIAN_MARKS * asian_support}]" if no_punctuation else None

    def _words(self, text: str) -> list[str]:
        text = (text.lower() if self._lowercase else text).rstrip()
        if self._normalizes:
            text = " ".join(split_symbols(text.replace("\n-", "").replace("\n", " "), True))
            if self._is_asian:
                text = re.sub(f"[{_IDEOGRAPHS}{_ASIAN_MARKS}]", r" \g<0> ", text)
        return (re.sub(self._removed, "", text) if self._removed else text).split()

    def _count(self, sentence: str, references: list[str]) -> Sequence[float]:
        given, each = self._words(sentence), [self._words(x) for x in references]
        if self._like_torchmetrics:  # It edits the reference, and moves at most nine words.
            edits = [Tercom(given, 9).edits(true) for true in each]
        else:  # sacreBLEU normalizes a reference twice.
            each = [self._words(" ".join(true)) for true in each]
            edits = [Tercom(true, 10).edits(given) for true in each]
        return min(edits), sum(map(len, each)) / len(each)

    def _score(self, sums: Any, weight: Any) -> Any:
        return sums[0] / sums[1] if sums[1] else float(sums[0] > 0)


def translation_edit_rate(
    preds: Texts,
    target: References,
    normalize: bool = False,
    no_punctuation: bool = False,
    lowercase: bool = True,
    asian_support: bool = False,
    return_sentence_level_score: bool = False,
    *,
    layout: Layout = None,
    weight: Data | None = None,
    validate: bool = True,
) -> Any:
    """`TranslationEditRate` of one batch."""
    metric = TranslationEditRate(
        normalize,
        no_punctuation,
        lowercase,
        asian_support,
        return_sentence_level_score,
        layout=layout,
        validate=validate,
    )
    return value_of(metric, preds=preds, target=target, weight=weight)
