"""Statistics that keep every sample, as a few chunks of columns."""

from __future__ import annotations

import abc
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pentad.metrics._core import _pytree
from pentad.metrics._core._catalogue import CatalogueMetric, Statistics

#: Columns with one row per sample. The last is the weight, or None.
Chunk = tuple[Any, ...]


def keep(*columns: Tensor | None) -> Statistics:
    """Copies of a batch's columns."""
    return (tuple(c if c is None else _pytree.widen(c, copy=True).contiguous() for c in columns),)


def extend(chunks: Statistics, more: Statistics) -> Statistics:
    """Joins chunks of like size, so that few are held and a sample is copied only log(n) times."""
    for old, new in zip(chunks[0][:-1], more[0][:-1], strict=True):
        if old.shape[1:] != new.shape[1:]:
            raise ValueError(
                f"this batch has samples of shape {tuple(new.shape[1:])}, but earlier ones had "
                f"{tuple(old.shape[1:])}"
            )
    held = [*chunks, *more]
    size, start = held[-1][0].shape[0], len(held) - 1
    while start and held[start - 1][0].shape[0] <= size:
        start -= 1
        size += held[start][0].shape[0]
    if len(held) - start < _JOINED_AT_ONCE:
        return tuple(held)
    return (*held[:start], join(held[start:], torch))


_JOINED_AT_ONCE = 16


def join(chunks: Any, library: Any) -> Chunk:
    if len(chunks) == 1:
        return tuple(chunks[0])
    *columns, weights = zip(*chunks, strict=True)
    joined = [library.concatenate(column) for column in columns]
    given = next((weight for weight in weights if weight is not None), None)
    if given is None:
        return (*joined, None)
    ones = library.ones(1, dtype=given.dtype, device=given.device)
    filled = [
        library.broadcast_to(ones, (len(first), *given.shape[1:])) if weight is None else weight
        for first, weight in zip(columns[0], weights, strict=True)
    ]
    return (*joined, library.concatenate(filled))


def columns(chunks: Any) -> Chunk:
    """Each column as one array, without the samples that have no weight."""
    *found, weight = join(chunks, np)
    if weight is not None:
        live = weight.reshape(len(weight), -1).any(1)
        if not live.all():
            return tuple(column[live] for column in (*found, weight))
    return (*found, weight)


class SampleMetric(CatalogueMetric):
    """A metric that needs every sample."""

    @abc.abstractmethod
    def _from_samples(self, *arrays: Any) -> Any:
        """The value of the columns that `forward` kept, which hold at least one sample."""

    def _merge(self, a: Statistics, b: Statistics) -> Statistics:
        return extend(a, b)

    def _value(self, *chunks: Any) -> Any:
        arrays = columns(chunks)
        return self._from_samples(*arrays) if len(arrays[0]) else self._without_samples()
