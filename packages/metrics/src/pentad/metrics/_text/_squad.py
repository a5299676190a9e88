"""SQuAD's exact match and F1 of extracted answers."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from string import punctuation
from typing import Any, Unpack

import numpy as np
from torch import Tensor

from pentad.metrics._core._catalogue import Options, Statistics
from pentad.metrics._core._functional import value_of
from pentad.metrics._core._inputs import Data
from pentad.metrics._core._undefined import undefined, warn
from pentad.metrics._text._corpus import CorpusMetric
from pentad.metrics._text._sentences import sentences, string
from pentad.metrics._text._tokens import common

Answers = Mapping[str, Any] | str | Iterable[Any]
_UNANSWERED = "\0 unanswered"
_NO_PUNCTUATION = str.maketrans("", "", punctuation)


def _words(text: str) -> list[str]:
    return re.sub(r"\b(?:the|an?)\b", " ", text.lower().translate(_NO_PUNCTUATION)).split()


def _field(side: str, record: Any, *path: str) -> Any:
    for key in path:
        if key not in record:
            raise ValueError(f"a dict in {side} has no {key!r}, only {list(record)}")
        record = record[key]
    return record


class SQuAD(CorpusMetric):
    """`{"exact_match": ..., "f1": ...}` in percent, each against a question's best answer.

    A prediction is `{"id": ..., "prediction_text": ...}`, and its target, in the same batch,
    `{"id": ..., "answers": {"text": [...]}}`. Or they are a string and a list of strings. Case,
    punctuation and articles are ignored. A question without answers is right if left empty.

    Examples:
        >>> from pentad.metrics import SQuAD
        >>> SQuAD()(["The Seine river"], [["Seine", "in Paris"]])
        {'exact_match': tensor(0.), 'f1': tensor(66.6667)}
    """

    higher_is_better = True

    def __init__(self, **options: Unpack[Options]) -> None:
        super().__init__(("squad",), 2, **options)

    def forward(self, preds: Answers, target: Answers, weight: Data | None = None) -> Statistics:
        if isinstance(preds, str):
            preds, target = [preds], [target]
        given: Any
        true: Any
        given, true = ([x] if isinstance(x, Mapping) else list(x) for x in (preds, target))
        texts: Any = (
            self._by_id(given, true) if any(isinstance(x, Mapping) for x in given) else given
        )
        rows = sentences(texts, true, weight, self.validate)
        return self._summed((self._count(a, b), share) for a, b, share in rows)

    def _by_id(self, preds: list[Any], target: list[Any]) -> list[Any]:
        """The answer to each question."""
        own, wanted = (
            [x and _field(side, x, "id") for x in rows]
            for side, rows in (("preds", preds), ("target", target))
        )
        texts = [x and _field("preds", x, "prediction_text") for x in preds]
        if own == wanted:
            return texts
        answers = dict(zip(own, texts, strict=True))
        if not self._like_torchmetrics and (strays := answers.keys() ^ set(wanted)):
            raise ValueError(
                f"the id {strays.pop()!r} is in only one of this batch's preds and target"
            )
        if set(wanted) - answers.keys():
            warn(f"{self.name} counts questions without a prediction as wrong", UserWarning)
        return [answers.get(each, _UNANSWERED) for each in wanted]

    def _count(self, answer: str, truth: Any) -> tuple[float, float]:
        if answer == _UNANSWERED:
            return 0, 0
        texts = _field("target", truth, "answers", "text") if isinstance(truth, Mapping) else truth
        given = _words(answer)
        each = [
            _words(string("target", x))
            for x in ([texts] if isinstance(texts, str) else list(texts) or [""])
        ]
        if given in each:
            return 1, 1
        counts = Counter(given)
        return 0, max(2 * common(counts, Counter(x)) / (len(given) + len(x)) for x in each)

    def _score(self, sums: Any, weight: Any) -> Any:
        return dict(zip(("exact_match", "f1"), 100 * sums / weight, strict=True))

    def _without_samples(self) -> Any:
        return self._score(np.zeros(2), undefined(self.name))


def squad(
    preds: Answers, target: Answers, *, weight: Data | None = None, validate: bool = True
) -> dict[str, Tensor]:
    """`SQuAD` of one batch."""
    metric = SQuAD(validate=validate)
    value: dict[str, Tensor] = value_of(metric, preds=preds, target=target, weight=weight)
    return value
