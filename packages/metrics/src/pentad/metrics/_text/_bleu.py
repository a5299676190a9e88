"""BLEU."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, Literal, Unpack

import torch
from torch import Tensor

from pentad.metrics._core import _inputs, _layout
from pentad.metrics._core._catalogue import Options, Statistics
from pentad.metrics._core._functional import tensor_of
from pentad.metrics._core._inputs import Data
from pentad.metrics._text._corpus import ReferenceMetric
from pentad.metrics._text._sentences import Layout, with_references
from pentad.metrics._text._tokens import ngrams, tokenize_13a


class BLEUScore(ReferenceMetric):
    """Corpus BLEU, from 0 to 1: sacreBLEU's score with its defaults, divided by 100.

    `preds` is a list of sentences, and `target` holds a reference or a list of them for each.

    Args:
        n_gram: the longest n-gram.
        smooth: `"exp"` gives the k-th order without a match 2^-k of one. True adds one to the
            counts above the first order, and False does nothing.
        weights: each order's share of the geometric mean; equal by default.
        tokenize: `"13a"`, the standard of WMT; `"none"`, at white space; or `"char"`.
        lowercase: ignores case.
        layout: `"by_stream"` takes `target` as sacreBLEU does: `target[r][i]` is reference `r` of
            sentence `i`. `"by_sentence"` is the default, without its warning of a square table.

    Examples:
        >>> from pentad.metrics import BLEUScore
        >>> BLEUScore()(["the cat is on the mat"], [["there is a cat", "a cat is on the mat"]])
        tensor(0.7598)
    """

    higher_is_better = True

    def __init__(
        self,
        n_gram: int = 4,
        smooth: bool | Literal["exp"] = "exp",
        weights: Sequence[float] | None = None,
        *,
        tokenize: Literal["13a", "none", "char"] = "13a",
        lowercase: bool = False,
        layout: Layout = None,
        **options: Unpack[Options],
    ) -> None:
        orders = _inputs.integer("n_gram", n_gram, 1)
        _inputs.one_of("tokenize", tokenize, "13a", "none", "char")
        super().__init__(("bleu", orders, tokenize, lowercase), **options)
        self._set_layout(layout)
        self._smooth = _inputs.one_of("smooth", smooth, "exp", True, False)
        self._shares = [1 / orders] * orders if weights is None else list(map(float, weights))
        if len(self._shares) != orders or not all(0 <= w < math.inf for w in self._shares):
            raise ValueError(f"weights={weights} must be n_gram={orders} numbers of at least 0")
        self._tokenize, self._lowercase = tokenize, lowercase

    def _tokens(self, text: str) -> list[str]:
        text = (text.lower() if self._lowercase else text).rstrip()
        if self._tokenize == "13a":
            return tokenize_13a(text)
        return text.split() if self._tokenize == "none" else list("".join(text.split()))

    def forward(
        self,
        preds: str | Iterable[str],
        target: Iterable[str | Iterable[str]],
        weight: Data | None = None,
    ) -> Statistics:
        rows, shares = [], []
        for sentence, truth, share in with_references(
            preds, target, weight, self.validate, self._layout
        ):
            rows.append(self._count(self._tokens(sentence), list(map(self._tokens, truth))))
            shares.append(float(share))
        if not rows:
            return ()
        sums = [sum(map(operator.mul, column, shares)) for column in zip(*rows, strict=True)]
        return (torch.tensor(sums, dtype=torch.float64),)

    def _check_layout(self, statistics: Statistics) -> None:
        _layout.check(statistics, _layout.Leaf((1 + 2 * len(self._shares),)))

    def _count(self, words: list[str], references: list[list[str]]) -> list[int]:
        """The closest reference's length, then each order's matches and candidates."""
        lengths = [len(each) for each in references]
        # Of two that are equally close, sacreBLEU takes the shorter, and TorchMetrics the first.
        lengths = lengths if self._like_torchmetrics else sorted(lengths)
        counts = [min(lengths, key=lambda length: abs(length - len(words)))]
        for order in range(1, len(self._shares) + 1):
            allowed = functools.reduce(operator.or_, (ngrams(each, order) for each in references))
            counts += [(ngrams(words, order) & allowed).total(), max(0, len(words) - order + 1)]
        return counts

    def _value(self, *statistics: Any) -> Any:
        wanted, *counts = statistics[0].tolist()
        if not counts[0] or (self._like_torchmetrics and not all(counts[::2])):
            return 0.0
        log_score, pretended = min(0.0, 1 - wanted / counts[1]), 1.0
        for order, share in enumerate(self._shares):
            matches, candidates = counts[2 * order : 2 * order + 2]
            if self._smooth is True and order:
                matches, candidates = matches + 1, candidates + 1
            if not matches and candidates and self._smooth == "exp":
                matches = pretended = pretended / 2
            if share and not matches:
                return 0.0
            log_score += share * math.log(matches / candidates) if share else 0
        return math.exp(log_score)


def bleu_score(
    preds: str | Iterable[str],
    target: Iterable[str | Iterable[str]],
    n_gram: int = 4,
    smooth: bool | Literal["exp"] = "exp",
    weights: Sequence[float] | None = None,
    *,
    tokenize: Literal["13a", "none", "char"] = "13a",
    lowercase: bool = False,
    layout: Layout = None,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`BLEUScore` of one batch."""
    metric = BLEUScore(
        n_gram,
        smooth,
        weights,
        tokenize=tokenize,
        lowercase=lowercase,
        layout=layout,
        validate=validate,
    )
    return tensor_of(metric, preds=preds, target=target, weight=weight)
