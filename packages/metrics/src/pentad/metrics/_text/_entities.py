"""Precision, recall and F1 of whole entities, over BIO tags and their kin."""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Unpack

import numpy as np

from pentad.metrics._core import _inputs, _layout, _pytree
from pentad.metrics._core._catalogue import CatalogueMetric, Options, Statistics
from pentad.metrics._core._functional import value_of
from pentad.metrics._core._inputs import Data
from pentad.metrics._core._undefined import undefined

Tags = Iterable[Any]
EntityAverage = Literal["micro", "macro", "weighted", "none"] | None
# BILOU's letters are those of BIOES under other names.
_PREFIXES = {"B": "B", "I": "I", "E": "E", "S": "S", "L": "E", "U": "S"}


class Entity(NamedTuple):
    kind: str
    start: int
    end: int


def _parsed(tag: str) -> tuple[str, str]:
    if tag == "O":
        return "O", ""
    if tag[:1] not in _PREFIXES or tag[1:2] not in ("", "-", "_"):
        raise ValueError(f"the tag {tag!r} is neither 'O' nor of the form 'B-PER', 'I-PER'")
    return _PREFIXES[tag[0]], tag[2:] or "_"


def _entities(tags: list[str], is_strict: bool) -> set[Entity]:
    found, start, last, kind = set(), -1, "O", ""
    for place, (prefix, own) in enumerate(map(_parsed, [*tags, "O"])):
        if is_strict and prefix in "ES":
            raise ValueError(f"strict=True takes only B, I and O, not {tags[place]!r}")
        if not (prefix in "IE" and last in "BI" and own == kind):
            if start >= 0:
                found.add(Entity(kind, start, place))
            start = -1 if prefix == "O" or (is_strict and prefix != "B") else place
        last, kind = prefix, own
    return found


class EntityF1Score(CatalogueMetric):
    """seqeval's F1: an entity is right only if its type and both its ends are.

    `preds` and `target` hold a sequence of tags for each sentence, such as `["B-PER", "O"]`, in
    BIO, BIOES or BILOU. With `labels`, they may be numbers `[N, T]`, or scores `[N, T, C]`.

    Args:
        labels: the tag of each number, such as a Transformers model's `config.id2label`.
        average: over the types: `"micro"`, `"macro"`, `"weighted"`, or None for a dict by type.
        strict: an entity must start with `B`. Otherwise an `I` can start one, as in conlleval.
        ignore_index: positions with this target are left out, as are padding and word pieces.

    Examples:
        >>> from pentad.metrics import EntityF1Score
        >>> EntityF1Score()([["B-PER", "O", "B-LOC"]], [["B-PER", "I-PER", "B-LOC"]])
        tensor(0.5000)
    """

    higher_is_better = True
    #: The shares of the predicted and of the true entities in the denominator.
    _shares: ClassVar[tuple[float, float]] = 0.5, 0.5

    def __init__(
        self,
        labels: Sequence[str] | Mapping[int, str] | None = None,
        *,
        average: EntityAverage = "micro",
        strict: bool = False,
        ignore_index: int | None = -100,
        **options: Unpack[Options],
    ) -> None:
        named = (
            labels.items()
            if isinstance(labels, Mapping)
            else enumerate(() if labels is None else labels)
        )
        names = {int(number): str(tag) for number, tag in named}
        _entities(list(names.values()), strict)
        super().__init__(
            ("entities", tuple(sorted(names.items())), strict, ignore_index), **options
        )
        self._average = (
            _inputs.one_of("average", average, "micro", "macro", "weighted", "none", None) or "none"
        )
        self._names, self._strict, self._ignored = names, strict, ignore_index

    def forward(self, preds: Tags, target: Tags, weight: Data | None = None) -> Statistics:
        given, true = list(preds), list(target)
        if len(given) != len(true):
            raise ValueError(f"preds has {len(given)} sentences, but target has {len(true)}")
        weights = _inputs.weights(weight, (len(true),), None, self.validate)
        shares = [1] * len(true) if weights is None else weights.tolist()
        counts: dict[str, list[float]] = collections.defaultdict(lambda: [0, 0, 0])
        for first, second, share in itertools.compress(
            zip(given, true, shares, strict=True), shares
        ):
            a, b = (_entities(tags, self._strict) for tags in self._tags(first, second))
            for column, entities in enumerate((a & b, a, b)):
                for entity in entities:
                    counts[entity.kind][column] += share
        return (float(sum(shares)), dict(counts)) if any(shares) else ()

    def _tags(self, preds: Any, target: Any) -> tuple[list[str], list[str]]:
        if isinstance(preds, (str, int)) or not getattr(preds, "ndim", 1):
            raise ValueError("preds and target need a sequence of tags a sentence: nest them")
        if len(preds) != len(target):
            raise ValueError(
                f"a sentence has {len(preds)} tags in preds, but {len(target)} in target"
            )
        given, true = (_listed(x) for x in (preds, target))
        kept = [x != self._ignored for x in true]
        return self._named(itertools.compress(given, kept)), self._named(
            itertools.compress(true, kept)
        )

    def _named(self, tags: Iterable[Any]) -> list[str]:
        try:
            return [x if isinstance(x, str) else self._names[x] for x in tags]
        except KeyError as error:
            raise ValueError(f"{error} is no tag: name each number's tag with labels=") from None

    def _merge(self, a: Statistics, b: Statistics) -> Statistics:
        return a[0] + b[0], _pytree.add(a[1], b[1])

    def _check_layout(self, statistics: Statistics) -> None:
        if len(statistics) != 2 or not isinstance(statistics[1], dict):
            _layout.damaged("its counts are not a dict by type")
        _layout.check(statistics[:1], _layout.Leaf())
        for counts in statistics[1].values():
            _layout.check(counts, *[_layout.Leaf()] * 3)

    def _value(self, *statistics: Any) -> Any:
        kinds = sorted(statistics[1])
        table = np.array([statistics[1][kind] for kind in kinds], np.float64).reshape(-1, 3)
        table = table.sum(0, keepdims=True) if self._average == "micro" else table
        below = table[:, 1:] @ self._shares
        values = table[:, 0] / np.where(below > 0, below, 1)
        if self._average == "none":
            return dict(zip(kinds, values, strict=True))
        shares = table[:, 2] if self._average == "weighted" else np.ones(len(table))
        return np.average(values, weights=shares) if shares.any() else 0.0

    def _without_samples(self) -> Any:
        nan = undefined(self.name)
        return {} if self._average == "none" else nan


class EntityPrecision(EntityF1Score):
    """The share of the predicted entities that are right. See `EntityF1Score`."""

    _shares = 1, 0


class EntityRecall(EntityF1Score):
    """The share of the true entities that are predicted. See `EntityF1Score`."""

    _shares = 0, 1


def _listed(tags: Any) -> list[Any]:
    """A sentence's tags or numbers. Scores give their best, or NaN if they hold one."""
    if not len(tags) or isinstance(tags[0], str):
        return list(tags)
    numbers = _inputs.tensor("tags", tags)
    if numbers.dim() == 2:
        most, best = numbers.max(1)
        numbers = best.double().masked_fill(most.isnan(), math.nan)
    return numbers.tolist()


def entity_f1_score(
    preds: Tags,
    target: Tags,
    labels: Sequence[str] | Mapping[int, str] | None = None,
    *,
    average: EntityAverage = "micro",
    strict: bool = False,
    ignore_index: int | None = -100,
    weight: Data | None = None,
    validate: bool = True,
) -> Any:
    """`EntityF1Score` of one batch."""
    metric = EntityF1Score(
        labels, average=average, strict=strict, ignore_index=ignore_index, validate=validate
    )
    return value_of(metric, preds=preds, target=target, weight=weight)


def entity_precision(
    preds: Tags,
    target: Tags,
    labels: Sequence[str] | Mapping[int, str] | None = None,
    *,
    average: EntityAverage = "micro",
    strict: bool = False,
    ignore_index: int | None = -100,
    weight: Data | None = None,
    validate: bool = True,
) -> Any:
    """`EntityPrecision` of one batch."""
    metric = EntityPrecision(
        labels, average=average, strict=strict, ignore_index=ignore_index, validate=validate
    )
    return value_of(metric, preds=preds, target=target, weight=weight)


def entity_recall(
    preds: Tags,
    target: Tags,
    labels: Sequence[str] | Mapping[int, str] | None = None,
    *,
    average: EntityAverage = "micro",
    strict: bool = False,
    ignore_index: int | None = -100,
    weight: Data | None = None,
    validate: bool = True,
) -> Any:
    """`EntityRecall` of one batch."""
    metric = EntityRecall(
        labels, average=average, strict=strict, ignore_index=ignore_index, validate=validate
    )
    return value_of(metric, preds=preds, target=target, weight=weight)
