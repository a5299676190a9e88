"""Checks and aligns a batch of sentences."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from pentad.metrics._core import _inputs
from pentad.metrics._core._inputs import Data
from pentad.metrics._core._undefined import warn

Layout = Literal["by_sentence", "by_stream"] | None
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
        len(set(itertools.pairwise(str(sentence))) & set(itertools.pairwise(str(reference))))
        for sentence, references in zip(preds, target, strict=True)
        for reference in references
    )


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


def with_references(
    preds: Any, target: Any, weight: Data | None, validate: bool, layout: Layout
) -> Iterator[tuple[str, list[str], float]]:
    """`sentences`, each with a list of references."""
    preds = preds if isinstance(preds, str) else list(preds)
    given: Any = target if isinstance(target, str) else [_listed(each) for each in target]
    size = 1 if isinstance(preds, str) else len(preds)
    fits_streams = all(isinstance(x, list) and len(x) == size for x in given) and bool(given)
    if layout == "by_stream":
        if not fits_streams:
            raise ValueError(f"layout='by_stream' needs lists of {size} references in target")
        given = _transposed(given)
    elif fits_streams and len(given) != size:
        raise ValueError(f"preds has {size} sentences, but target has {len(given)}. {_LAYOUTS}")
    for sentence, truth, share in sentences(preds, given, weight, validate):
        texts = [truth] if isinstance(truth, str) else list(truth)
        if not texts:
            raise ValueError(f"target has no reference for the sentence {sentence!r}")
        yield sentence, [string("target", text) for text in texts], share
    # A square table could be either. It is read by sentence, whatever it holds.
    is_ambiguous = layout is None and fits_streams and size > 1
    if is_ambiguous and _overlap(preds, zip(*given, strict=True)) > _overlap(preds, given):
        warn(f"the references fit better when transposed. {_LAYOUTS}", UserWarning)


def with_one_reference(
    preds: Any, target: Any, weight: Data | None, validate: bool
) -> Iterator[tuple[str, str, float]]:
    for sentence, truth, share in sentences(preds, target, weight, validate):
        if isinstance(preds, str) and isinstance(truth, list) and len(truth) == 1:
            (truth,) = truth
        yield sentence, string("target", truth), share
