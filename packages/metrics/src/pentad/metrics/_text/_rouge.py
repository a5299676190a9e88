"""ROUGE-N, ROUGE-L and ROUGE-Lsum."""

from __future__ import annotations

import itertools
import operator
import re
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Literal, NamedTuple, Unpack

import numpy as np
from torch import Tensor

from pentad.metrics._core import _inputs
from pentad.metrics._core._catalogue import Options, name_of
from pentad.metrics._core._functional import value_of
from pentad.metrics._core._inputs import Data
from pentad.metrics._core._undefined import undefined, warn
from pentad.metrics._text._corpus import References, Texts, TranslationMetric
from pentad.metrics._text._edit_distance import lcs_length, lcs_places
from pentad.metrics._text._sentences import Layout
from pentad.metrics._text._tokens import common, ngrams

_KEYS = (*(f"rouge{n}" for n in range(1, 10)), "rougeL", "rougeLsum")
_SIDES = "fmeasure", "precision", "recall"


class _Text(NamedTuple):
    words: list[str]
    sentences: list[list[str]]


def _stemmer() -> Callable[[str], str]:
    try:
        from nltk.stem.porter import PorterStemmer
    except ImportError as error:
        raise ImportError("use_stemmer=True needs NLTK: install pentad-metrics[text]") from error
    stem: Callable[[str], str] = PorterStemmer().stem
    return stem


def _hits(key: str, given: _Text, true: _Text) -> tuple[int, int, int]:
    """What both have, and the sizes of the prediction and of the reference."""
    if key == "rougeL":
        return lcs_length(true.words, given.words), len(given.words), len(true.words)
    if key != "rougeLsum":
        a, b = (ngrams(x.words, int(key[-1])) for x in (given, true))
        return common(a, b), a.total(), b.total()
    union = Counter(
        sentence[place]
        for sentence in true.sentences
        for place in {x for other in given.sentences for x in lcs_places(sentence, other)}
    )
    words = Counter(itertools.chain(*given.sentences))
    return common(union, words), words.total(), sum(map(len, true.sentences))


def _scores(both: int, given: int, true: int) -> tuple[float, float, float]:
    if not both:
        return 0, 0, 0
    precision, recall = both / given, both / true
    return 2 * precision * recall / (precision + recall), precision, recall


class ROUGEScore(TranslationMetric):
    """The mean over summaries of rouge-score's values, as `{"rouge1_fmeasure": ..., ...}`.

    Each key also has a `_precision` and a `_recall`. See `BLEUScore` for the inputs and `layout`.

    Args:
        use_stemmer: takes Porter's stem of words of over three letters. It needs the `text` extra.
        normalizer: by default, it lowers the case and keeps only ASCII letters and digits.
        tokenizer: by default, it splits at white space.
        accumulate: of several references, the `"best"` by F-measure, or their mean (`"avg"`).
        rouge_keys: of `"rouge1"` to `"rouge9"`, `"rougeL"` and `"rougeLsum"`.
        sentence_splitter: for `"rougeLsum"`; by default, a sentence is a line.

    Examples:
        >>> from pentad.metrics import ROUGEScore
        >>> ROUGEScore()("The cat sat.", "the cat sat down")["rougeL_recall"]
        tensor(0.7500)
    """

    higher_is_better = True

    def __init__(
        self,
        use_stemmer: bool = False,
        normalizer: Callable[[str], str] | None = None,
        tokenizer: Callable[[str], Sequence[str]] | None = None,
        accumulate: Literal["best", "avg"] = "best",
        rouge_keys: str | Sequence[str] = ("rouge1", "rouge2", "rougeL", "rougeLsum"),
        *,
        sentence_splitter: Callable[[str], Sequence[str]] | None = None,
        layout: Layout = None,
        **options: Unpack[Options],
    ) -> None:
        given = [rouge_keys] if isinstance(rouge_keys, str) else rouge_keys or [""]
        keys = tuple(dict.fromkeys(_inputs.one_of("rouge_keys", x, *_KEYS) for x in given))
        functions = normalizer, tokenizer, sentence_splitter
        key = "rouge", keys, use_stemmer, _inputs.one_of("accumulate", accumulate, "best", "avg")
        super().__init__((*key, *map(name_of, functions)), 3 * len(keys), **options)
        self._set_layout(layout)
        self._keys, self._takes_best, self._functions = keys, accumulate == "best", functions
        self._stem = _stemmer() if use_stemmer else None

    @property
    def statistics_key(self) -> Hashable | None:
        key = super().statistics_key
        return key and (key, *map(id, self._functions))

    def _words(self, text: str) -> list[str]:
        normalize, tokenize, _ = self._functions
        kept = normalize(text) if normalize else re.sub("[^a-z0-9]+", " ", text.lower())
        if (
            not normalize
            and not text.isascii()
            and 2 * sum(map(str.isalnum, kept)) < sum(map(str.isalnum, text))
        ):
            warn(
                f"{self.name} drops most letters of a text, since by default it keeps only ASCII: "
                "pass normalizer=str.lower, and a tokenizer for the language",
                UserWarning,
            )
        words = filter(None, tokenize(kept) if tokenize else kept.split())
        return [self._stem(x) if len(x) > 3 else x for x in words] if self._stem else list(words)

    def _text(self, text: str) -> _Text:
        words, split = self._words(text), self._functions[2]
        lines = [] if "rougeLsum" not in self._keys else split(text) if split else text.split("\n")
        return _Text(words, [words if line == text else self._words(line) for line in lines])

    def _count(self, sentence: str, references: list[str]) -> Sequence[float]:
        given, each = self._text(sentence), list(map(self._text, references))
        found: list[float] = []
        for key in self._keys:
            scores = [_scores(*_hits(key, given, true)) for true in each]
            best = max(scores, key=operator.itemgetter(0))
            found += best if self._takes_best else np.mean(scores, 0).tolist()
        return found

    def _score(self, sums: Any, weight: Any) -> Any:
        names = (f"{key}_{side}" for key in self._keys for side in _SIDES)
        return dict(zip(names, sums / weight, strict=True))

    def _without_samples(self) -> Any:
        return self._score(np.zeros(self._width), undefined(self.name))


def rouge_score(
    preds: Texts,
    target: References,
    use_stemmer: bool = False,
    normalizer: Callable[[str], str] | None = None,
    tokenizer: Callable[[str], Sequence[str]] | None = None,
    accumulate: Literal["best", "avg"] = "best",
    rouge_keys: str | Sequence[str] = ("rouge1", "rouge2", "rougeL", "rougeLsum"),
    *,
    sentence_splitter: Callable[[str], Sequence[str]] | None = None,
    layout: Layout = None,
    weight: Data | None = None,
    validate: bool = True,
) -> dict[str, Tensor]:
    """`ROUGEScore` of one batch."""
    metric = ROUGEScore(
        use_stemmer,
        normalizer,
        tokenizer,
        accumulate,
        rouge_keys,
        sentence_splitter=sentence_splitter,
        layout=layout,
        validate=validate,
    )
    value: dict[str, Tensor] = value_of(metric, preds=preds, target=target, weight=weight)
    return value
