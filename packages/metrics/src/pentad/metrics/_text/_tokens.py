"""Tokens and n-grams."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

# What NIST's mteval-v13a does, in its order: markup is undone; ASCII symbols stand alone, but for
# the apostrophe; a period or a comma does unless it is between digits; a hyphen does after a digit.
_MARKUP = {"&quot;": '"', "&amp;": "&", "&lt;": "<", "&gt;": ">"}
_SYMBOLS = str.maketrans({symbol: f" {symbol} " for symbol in '!"#$%&()*+/:;<=>?@[\\]^_`{|}~'})
_NEAR_DIGITS = (
    (re.compile(r"([^0-9])([.,])"), r"\1 \2 "),
    (re.compile(r"([.,])([^0-9])"), r" \1 \2"),
    (re.compile(r"(?<=[0-9])-"), " - "),
)


def tokenize_13a(text: str) -> list[str]:
    return split_symbols(text.replace("<skipped>", "").replace("-\n", ""))


def split_symbols(text: str, splits_possessives: bool = False) -> list[str]:
    for markup, plain in _MARKUP.items():
        text = text.replace(markup, plain)
    text = f" {text} ".translate(_SYMBOLS)
    if splits_possessives:
        text = text.replace("'s ", " 's ")
    for pattern, spaced in _NEAR_DIGITS:
        text = pattern.sub(spaced, text)
    return text.split()


def ngrams(words: Sequence[str], order: int) -> Counter[tuple[str, ...]]:
    return Counter(zip(*(words[start:] for start in range(order)), strict=False))


def common(a: Counter[Any], b: Counter[Any]) -> int:
    """The size of two multisets' intersection."""
    return sum(min(a[key], b[key]) for key in a.keys() & b.keys())


def spoken_words(text: str) -> list[str]:
    """As in jiwer, a word ends at a space or at a run of white space."""
    return [word for word in re.split(r"\s\s+| ", text.strip()) if word]
