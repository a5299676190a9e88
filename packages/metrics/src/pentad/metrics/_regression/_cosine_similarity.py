"""Cosine similarity, row by row and pairwise."""

from __future__ import annotations

import math
import sys
from typing import Literal, Unpack

import numpy as np
import torch
from torch import Tensor

from pentad.metrics._core import _inputs
from pentad.metrics._core._catalogue import Options, Statistics
from pentad.metrics._core._functional import tensor_of
from pentad.metrics._core._inputs import Data
from pentad.metrics._statistics import _weighted_sums
from pentad.metrics._statistics._blockwise import has_short_rows
from pentad.metrics._statistics._reduction import ReducedMetric

RowReduction = Literal["sum", "mean", "none"] | None


def _normalize(vectors: Tensor) -> Tensor:
    lengths: Tensor = torch.linalg.vector_norm(vectors, dim=-1, keepdim=True)
    return vectors / lengths.masked_fill(lengths == 0, 1)


def _cosines(a: Tensor, b: Tensor) -> Tensor:
    x, y = a.double(), b.double()
    if has_short_rows(x):
        with np.errstate(all="ignore"):
            u, v = x.numpy(), y.numpy()
            sizes = np.sqrt(np.vecdot(u, u)) * np.sqrt(np.vecdot(v, v))
            return torch.from_numpy(np.vecdot(u, v) / np.maximum(sizes, sys.float_info.min))
    lengths = torch.linalg.vector_norm(x, 2, -1).mul_(torch.linalg.vector_norm(y, 2, -1))
    return (x * y).sum(-1).div_(lengths.clamp_min_(sys.float_info.min))


class CosineSimilarity(ReducedMetric):
    """The cosine between each row of `preds` and of `target`, both `[..., D]`; 0 for a zero row.

    Args:
        reduction: the `"sum"` or the `"mean"` over rows. `"none"` keeps each row's cosine, in the
            order of ranks and batches, and takes a weight only as a mask.

    Examples:
        >>> from pentad.metrics import CosineSimilarity
        >>> CosineSimilarity("mean")([[1.0, 0.0], [0.0, 2.0]], [[3.0, 0.0], [1.0, 0.0]])
        tensor(0.5000)
    """

    higher_is_better = True

    def __init__(self, reduction: RowReduction = "sum", **options: Unpack[Options]) -> None:
        reduction = _inputs.one_of("reduction", reduction, "sum", "mean", "none", None) or "none"
        key = ("cosine",) if reduction == "none" else ("cosine", "total")
        super().__init__(key, reduction, **options)

    def forward(self, preds: Data, target: Data, weight: Data | None = None) -> Statistics:
        preds, target = _inputs.pair(preds, target)
        if not target.numel():
            return ()
        if target.dim() < 2:
            raise ValueError(f"preds has shape {tuple(preds.shape)}, but must have (N, ..., D)")
        weight = _inputs.weights(weight, target.shape[:-1], preds, self.validate)
        preds, target = _inputs.zero_masked(preds, weight), _inputs.zero_masked(target, weight)
        cosines = _cosines(preds, target)
        statistics = _weighted_sums.total(cosines, weight)
        if self.validate and not math.isfinite(statistics[0]):
            _inputs.refuse_squares(preds=preds, target=target)
        if self._reduction != "none":
            return statistics
        return self._reduced(cosines.reshape(-1), None if weight is None else weight.reshape(-1))


def embedding_similarity(
    batch: Data,
    similarity: Literal["cosine", "dot"] = "cosine",
    reduction: RowReduction = "none",
    zero_diagonal: bool = True,
    *,
    validate: bool = True,
) -> Tensor:
    """The similarity of every row of `batch`, `[N, D]`, with every row: `[N, N]`.

    Args:
        batch: the embeddings.
        similarity: `"cosine"` or `"dot"`.
        reduction: `"sum"` or `"mean"` reduces each row of the result, to `[N]`.
        zero_diagonal: a row's similarity with itself counts as 0.
        validate: refuses NaN and infinities.

    Examples:
        >>> from pentad.metrics.functional import embedding_similarity
        >>> embedding_similarity([[2, 0], [3, 0], [0, 1]], reduction="sum")
        tensor([1., 1., 0.])
    """
    _inputs.one_of("similarity", similarity, "cosine", "dot")
    _inputs.one_of("reduction", reduction, "sum", "mean", "none", None)
    given = _inputs.tensor("batch", batch)
    if given.dim() != 2:
        raise ValueError(f"batch has shape {tuple(given.shape)}, but must have (N, D)")
    if validate and given.numel():
        _inputs.check_finite(batch=given)
    vectors = _normalize(given.double()) if similarity == "cosine" else given.double()
    table = vectors @ vectors.T
    if zero_diagonal:
        table.fill_diagonal_(0)
    if reduction in ("sum", "mean"):
        table = table.sum(1) if reduction == "sum" else table.mean(1)
    return table.to(_inputs.result_dtype(batch))


def cosine_similarity(
    preds: Data,
    target: Data,
    reduction: RowReduction = "sum",
    *,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`CosineSimilarity` of one batch."""
    metric = CosineSimilarity(reduction, validate=validate)
    return tensor_of(metric, preds=preds, target=target, weight=weight)
