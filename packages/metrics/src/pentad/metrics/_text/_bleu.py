"""BLEU."""

from __future__ import annotations

import functools
import math
import operator
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from itertools import pairwise
from typing import Any, Literal, Unpack

import torch
from torch import Tensor

from pentad.metrics._core import _inputs, _layout
from pentad.metrics._core._catalogue import CatalogueMetric, Options, Statistics
from pentad.metrics._core._functional import tensor_of
from pentad.metrics._core._inputs import Data
from pentad.metrics._core._undefined import warn
from pentad.metrics._text._sentences import sentences, string

# What NIST's mteval-v13a does, in its order: markup is undone; ASCII symbols stand alone, but for
# the apostrophe; a period or a comma does unless it is between digits; a hyphen does after a digit.
_MARKUP = {"<skipped>": "", "-\n": "", "&quot;": '"', "&amp;": "&", "&lt;": "<", "&gt;": ">"}
_SYMBOLS = str.maketrans({symbol: f" {symbol} " for symbol in '!"#$%&()*+/:;<=>?@[\\]^_`{|}~'})
_NEAR_DIGITS = (
    (re.compile(r"([^0-9])([.,])"), r"\1 \2 "),
    (re.compile(r"([.,])([^0-9])"), r" \1 \2"),
    (re.compile(r"(?<=[0-9])-"), " - "),
)
_LAYOUTS = (
    "For sacreBLEU's layout, a list of reference streams with one entry a sentence each, pass "
    "layout='by_stream'; for a list of references for each sentence, layout='by_sentence'"
)


def _listed(references: Any) -> Any:
    is_several = isinstance(references, Iterable) and not isinstance(references, str)
    return list(references) if is_several else references


def _transposed(streams: list[list[Any]]) -> list[list[Any]]:
    """In a stream, None stands for a sentence that has fewer references than others."""
    return [[x for x in each if x is not None] for each in zip(*streams, strict=True)]


def _overlap(preds: Iterable[Any], target: Iterable[Any]) -> int:
    """How many pairs of letters the sentences share with their references, in any script."""
    return sum(
        len(set(pairwise(str(sentence))) & set(pairwise(str(reference))))
        for sentence, references in zip(preds, target, strict=True)
        for reference in references
    )


def _tokenize_13a(text: str) -> list[str]:
    for markup, plain in _MARKUP.items():
        text = text.replace(markup, plain)
    text = f" {text} ".translate(_SYMBOLS)
    for pattern, spaced in _NEAR_DIGITS:
        text = pattern.sub(spaced, text)
    return text.split()


class BLEUScore(CatalogueMetric):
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
        layout: Literal["by_sentence", "by_stream"] | None = None,
        **options: Unpack[Options],
    ) -> None:
        orders = _inputs.integer("n_gram", n_gram, 1)
        _inputs.one_of("tokenize", tokenize, "13a", "none", "char")
        super().__init__(("bleu", orders, tokenize, lowercase), **options)
        self._layout = _inputs.one_of("layout", layout, "by_sentence", "by_stream", None)
        self._smooth = _inputs.one_of("smooth", smooth, "exp", True, False)
        self._shares = [1 / orders] * orders if weights is None else list(map(float, weights))
        if len(self._shares) != orders or not all(0 <= w < math.inf for w in self._shares):
            raise ValueError(f"weights={weights} must be n_gram={orders} numbers of at least 0")
        self._tokenize, self._lowercase = tokenize, lowercase

    @property
    def statistics_key(self) -> Hashable | None:
        key = super().statistics_key
        return key and (key, self._layout)

    def _tokens(self, text: str) -> list[str]:
        text = (text.lower() if self._lowercase else text).rstrip()
        if self._tokenize == "13a":
            return _tokenize_13a(text)
        return text.split() if self._tokenize == "none" else list("".join(text.split()))

    def forward(
        self,
        preds: str | Iterable[str],
        target: Iterable[str | Iterable[str]],
        weight: Data | None = None,
    ) -> Statistics:
        preds = preds if isinstance(preds, str) else list(preds)
        given: Any = target if isinstance(target, str) else [_listed(each) for each in target]
        size = 1 if isinstance(preds, str) else len(preds)
        fits_streams = all(isinstance(x, list) and len(x) == size for x in given) and bool(given)
        if self._layout == "by_stream":
            if not fits_streams:
                raise ValueError(f"layout='by_stream' needs lists of {size} references in target")
            given = _transposed(given)
        elif fits_streams and len(given) != size:
            raise ValueError(f"preds has {size} sentences, but target has {len(given)}. {_LAYOUTS}")
        rows, shares = self._rows(preds, given, weight)
        # A square table could be either. It is read by sentence, whatever it holds.
        is_ambiguous = self._layout is None and fits_streams and size > 1
        if is_ambiguous and _overlap(preds, zip(*given, strict=True)) > _overlap(preds, given):
            warn(f"the references fit better when transposed. {_LAYOUTS}", UserWarning)
        if not rows:
            return ()
        sums = [sum(map(operator.mul, column, shares)) for column in zip(*rows, strict=True)]
        return (torch.tensor(sums, dtype=torch.float64),)

    def _rows(self, preds: Any, target: Any, weight: Data | None) -> tuple[list[Any], list[float]]:
        rows, shares = [], []
        for sentence, truth, share in sentences(preds, target, weight, self.validate):
            texts = [truth] if isinstance(truth, str) else list(truth)
            if not texts:
                raise ValueError(f"target has no reference for the sentence {sentence!r}")
            references = [self._tokens(string("target", text)) for text in texts]
            rows.append(self._count(self._tokens(sentence), references))
            shares.append(float(share))
        return rows, shares

    def _check_layout(self, statistics: Statistics) -> None:
        _layout.check(statistics, _layout.Leaf((1 + 2 * len(self._shares),)))

    def _count(self, words: list[str], references: list[list[str]]) -> list[int]:
        """The closest reference's length, then each order's matches and candidates."""
        lengths = [len(each) for each in references]
        # Of two that are equally close, sacreBLEU takes the shorter, and TorchMetrics the first.
        lengths = lengths if self._like_torchmetrics else sorted(lengths)
        counts = [min(lengths, key=lambda length: abs(length - len(words)))]
        for order in range(1, len(self._shares) + 1):
            allowed = functools.reduce(operator.or_, (_ngrams(each, order) for each in references))
            counts += [(_ngrams(words, order) & allowed).total(), max(0, len(words) - order + 1)]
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


def _ngrams(words: list[str], order: int) -> Counter[tuple[str, ...]]:
    return Counter(zip(*(words[start:] for start in range(order)), strict=False))


def bleu_score(
    preds: str | Iterable[str],
    target: Iterable[str | Iterable[str]],
    n_gram: int = 4,
    smooth: bool | Literal["exp"] = "exp",
    weights: Sequence[float] | None = None,
    *,
    tokenize: Literal["13a", "none", "char"] = "13a",
    lowercase: bool = False,
    layout: Literal["by_sentence", "by_stream"] | None = None,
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
