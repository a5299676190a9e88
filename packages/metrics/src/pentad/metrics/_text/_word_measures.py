"""The edit distance, and the word measures beside the error rate: MER, WIL and WIP."""

from __future__ import annotations

from typing import Any, Unpack

from torch import Tensor

from pentad.metrics._core import _inputs
from pentad.metrics._core._catalogue import Options, Statistics
from pentad.metrics._core._functional import tensor_of
from pentad.metrics._core._inputs import Data
from pentad.metrics._statistics._reduction import ReducedMetric, Reduction
from pentad.metrics._text._corpus import CorpusMetric, Texts
from pentad.metrics._text._edit_distance import hits, lcs_length, levenshtein
from pentad.metrics._text._sentences import with_one_reference
from pentad.metrics._text._tokens import spoken_words


class EditDistance(ReducedMetric):
    """The Levenshtein distance between strings, in characters.

    Args:
        substitution_cost: an insertion and a deletion cost 1 each.
        reduction: the `"mean"` over the strings, their `"sum"`, or each one's (`"none"`).

    Examples:
        >>> from pentad.metrics import EditDistance
        >>> EditDistance()(["sitting", "same"], ["kitten", "same"])
        tensor(1.5000)
    """

    higher_is_better = False

    def __init__(
        self, substitution_cost: int = 1, reduction: Reduction = "mean", **options: Unpack[Options]
    ) -> None:
        cost = _inputs.integer("substitution_cost", substitution_cost, 0)
        super().__init__(("edit distance", cost), reduction, **options)
        self._cost = cost

    def _distance(self, a: str, b: str) -> int:
        if self._cost > 1:  # A substitution is no cheaper than a deletion and an insertion.
            return len(a) + len(b) - 2 * lcs_length(a, b)
        return levenshtein(a, b) if self._cost else abs(len(a) - len(b))

    def forward(self, preds: Texts, target: Texts, weight: Data | None = None) -> Statistics:
        rows = list(with_one_reference(preds, target, weight, self.validate))
        if not rows:
            return ()
        shares = None if weight is None else _inputs.tensor("weight", [x for *_, x in rows])
        return self._reduced(
            _inputs.tensor("distances", [self._distance(a, b) for a, b, _ in rows]), shares
        )


class _WordMeasure(CorpusMetric):
    higher_is_better = False

    def __init__(self, **options: Unpack[Options]) -> None:
        super().__init__(("word hits",), 4, **options)

    def forward(self, preds: Texts, target: Texts, weight: Data | None = None) -> Statistics:
        rows = with_one_reference(preds, target, weight, self.validate)
        return self._summed((self._count(given, true), share) for given, true, share in rows)

    def _count(self, sentence: str, reference: str) -> tuple[int, int, int, int]:
        """The hits, the edits, and the two numbers of words."""
        given, true = map(
            str.split if self._like_torchmetrics else spoken_words, (sentence, reference)
        )
        if not self._like_torchmetrics:
            return *hits(true, given), len(given), len(true)
        edits = levenshtein(true, given)  # It takes the hits from these, with no alignment.
        return max(len(given), len(true)) - edits, edits, len(given), len(true)


class MatchErrorRate(_WordMeasure):
    """MER: the word edits, over the edits and hits. The inputs are those of `WordErrorRate`.

    Examples:
        >>> from pentad.metrics import MatchErrorRate
        >>> MatchErrorRate()("the big cat sat", "the cat sat")
        tensor(0.2500)
    """

    def _score(self, sums: Any, weight: Any) -> Any:
        return sums[1] / (sums[0] + sums[1]) if sums[1] else 0.0


class WordInfoPreserved(_WordMeasure):
    """WIP: the hits' share of the predicted words, times their share of the true ones.

    Examples:
        >>> from pentad.metrics import WordInfoPreserved
        >>> WordInfoPreserved()("the big cat sat", "the cat sat")
        tensor(0.7500)
    """

    higher_is_better = True

    def _score(self, sums: Any, weight: Any) -> Any:
        return sums[0] ** 2 / (sums[2] * sums[3]) if sums[0] else float(not sums[1])


class WordInfoLost(WordInfoPreserved):
    """WIL: 1 less `WordInfoPreserved`."""

    higher_is_better = False

    def _score(self, sums: Any, weight: Any) -> Any:
        return 1 - super()._score(sums, weight)


def edit_distance(
    preds: Texts,
    target: Texts,
    substitution_cost: int = 1,
    reduction: Reduction = "mean",
    *,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`EditDistance` of one batch."""
    metric = EditDistance(substitution_cost, reduction, validate=validate)
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def match_error_rate(
    preds: Texts, target: Texts, *, weight: Data | None = None, validate: bool = True
) -> Tensor:
    """`MatchErrorRate` of one batch."""
    metric = MatchErrorRate(validate=validate)
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def word_information_preserved(
    preds: Texts, target: Texts, *, weight: Data | None = None, validate: bool = True
) -> Tensor:
    """`WordInfoPreserved` of one batch."""
    metric = WordInfoPreserved(validate=validate)
    return tensor_of(metric, preds=preds, target=target, weight=weight)


def word_information_lost(
    preds: Texts, target: Texts, *, weight: Data | None = None, validate: bool = True
) -> Tensor:
    """`WordInfoLost` of one batch."""
    metric = WordInfoLost(validate=validate)
    return tensor_of(metric, preds=preds, target=target, weight=weight)
