"""A bootstrap's resamples, which depend on the set of samples and never on their order."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from pentad.metrics._core import _inputs
from pentad.metrics._wrappers import _columns
from pentad.metrics._wrappers._columns import Columns

#: Samples as one batch for each shape, such as each size of image or length of sequence.
Buckets = list[Columns]


class Draw(NamedTuple):
    #: The samples, numbered through all buckets.
    rows: Any
    #: For each of them, a new `weight` or a new one of `indexes`.
    replaced: dict[str, Any]


def resamples(buckets: Buckets, count: int, seed: int) -> Iterator[Buckets]:
    random = np.random.default_rng(seed)
    draws = (_queries if "indexes" in buckets[0] else _rows)(buckets, random)
    starts = itertools.accumulate((len(next(iter(x.values()))) for x in buckets), initial=0)
    spans = list(itertools.pairwise(starts))
    for draw in itertools.islice(draws, count):
        if len(buckets) == 1:
            yield [_taken(buckets[0], draw)]
        else:
            shares = zip(buckets, (_within(draw, *span) for span in spans), strict=True)
            yield [_taken(bucket, own) for bucket, own in shares if len(own.rows)]


def _within(draw: Draw, start: int, end: int) -> Draw:
    own = (draw.rows >= start) & (draw.rows < end)
    return Draw(draw.rows[own] - start, {key: x[own] for key, x in draw.replaced.items()})


def _taken(bucket: Columns, draw: Draw) -> Columns:
    rows = torch.from_numpy(draw.rows)
    taken = {key: _columns.take(x, rows) for key, x in bucket.items() if key not in draw.replaced}
    for key, values in draw.replaced.items():
        shape = bucket[key].shape[1:] if key in bucket else ()
        taken[key] = torch.from_numpy(values).view(-1, *[1] * len(shape)).expand(-1, *shape)
    return taken


def _rows(buckets: Buckets, random: np.random.Generator) -> Iterator[Draw]:
    weights = [bucket["weight"] for bucket in buckets if "weight" in bucket]
    is_count = bool(weights) and all(x.dim() == 1 and not x.is_floating_point() for x in weights)
    firsts, sizes, start = [], [], 0
    for bucket in buckets:
        given = dict(bucket)
        weight = given.pop("weight").numpy() if is_count and "weight" in given else None
        codes = np.stack([_codes(given[key]) for key in sorted(given, key=str)], 1)
        _, own, kind = np.unique(codes, axis=0, return_index=True, return_inverse=True)
        firsts.append(own + start)
        sizes.append(np.bincount(kind.ravel(), weight))
        start += len(codes)
    first, counts = np.concatenate(firsts), np.concatenate(sizes)
    while True:
        drawn = random.multinomial(int(counts.sum()), counts / counts.sum())
        yield Draw(first, {"weight": drawn}) if is_count else Draw(np.repeat(first, drawn), {})


def _queries(buckets: Buckets, random: np.random.Generator) -> Iterator[Draw]:
    tables = [x["indexes"].reshape(len(x["indexes"]), -1) for x in buckets]
    if any(bool((table != table[:, :1]).any()) for table in tables):
        raise ValueError("a row of indexes spans several queries: flatten the batches")
    indexes = np.concatenate([table[:, 0].numpy() for table in tables])
    order = np.argsort(indexes)
    _, starts, sizes = np.unique(indexes[order], return_index=True, return_counts=True)
    while True:
        drawn = random.integers(len(starts), size=len(starts))
        query = np.repeat(np.arange(len(drawn)), sizes[drawn])
        within = np.arange(len(query)) - (np.cumsum(sizes[drawn]) - sizes[drawn])[query]
        yield Draw(order[starts[drawn][query] + within], {"indexes": query})


def _content(row: Any) -> Any:
    """An image's dict without what is no content: its order, containers and dtypes."""
    if not isinstance(row, dict):
        return row
    found = {}
    for key in sorted(row, key=str):
        try:
            numbers = _inputs.tensor(key, row[key]).double().contiguous().cpu().numpy() + 0.0
            found[key] = hashlib.blake2b(numbers.tobytes()).digest()
        except (TypeError, ValueError):
            found[key] = _content(row[key])
    return found


def _codes(column: Any) -> Any:
    """A number for each row, which depends on the row's content and on the set of rows alone."""
    if isinstance(column, list):
        return np.unique([repr(_content(row)) for row in column], return_inverse=True)[1]
    rows = np.ascontiguousarray(column.reshape(len(column), -1).double().numpy() + 0.0)
    if not column.is_floating_point() and column.dim() == 1:
        rows = np.ascontiguousarray(column.numpy()[:, None])
    return np.unique(rows.view(f"V{rows[0].nbytes}")[:, 0], return_inverse=True)[1]
