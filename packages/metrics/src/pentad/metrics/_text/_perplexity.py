"""A language model's perplexity."""

from __future__ import annotations

from typing import Any, Literal, Unpack

import numpy as np
import torch
from torch import Tensor

from pentad.metrics._core import _inputs, _layout
from pentad.metrics._core._catalogue import CatalogueMetric, Options, Statistics
from pentad.metrics._core._functional import tensor_of
from pentad.metrics._core._inputs import Data
from pentad.metrics._statistics import _weighted_sums
from pentad.metrics._statistics._log_softmax import check_softmax, log_probability


class Perplexity(CatalogueMetric):
    """`exp` of the mean of `-ln p` over the tokens.

    `preds` is `[..., V]`, with the vocabulary last as a language model gives it, and `target` is
    `[...]`.

    Args:
        ignore_index: tokens with this value are left out.
        scores: whether `preds` are `"logits"` or `"probs"`.
        shift: position `i` of `preds` predicts position `i + 1` of `target`, as in a causal model
            whose labels are its inputs. Otherwise it predicts position `i`.

    Examples:
        >>> import torch
        >>> from pentad.metrics import Perplexity
        >>> Perplexity(ignore_index=-100)(torch.zeros(1, 3, 8), [[5, 2, -100]])
        tensor(8.)
    """

    higher_is_better = False

    def __init__(
        self,
        ignore_index: int | None = None,
        *,
        scores: Literal["probs", "logits"] = "logits",
        shift: bool | None = None,
        **options: Unpack[Options],
    ) -> None:
        if ignore_index is not None:
            ignore_index = _inputs.integer("ignore_index", ignore_index)
        _inputs.one_of("scores", scores, "probs", "logits")
        shifted = ("shifted",) if _inputs.one_of("shift", shift, None, True, False) else ()
        super().__init__(("perplexity", ignore_index, scores, *shifted), **options)
        self._shift = shift
        self._ignore_index, self._logits = ignore_index, scores == "logits"

    def forward(self, preds: Data, target: Data, weight: Data | None = None) -> Statistics:
        preds = _inputs.tensor("preds", preds)
        target = _inputs.tensor("target", target, preds)
        if not preds.numel() and not target.numel():
            return ()
        target = _inputs.squeezed(target, preds.shape[:-1])
        if not preds.dim() or not preds.numel() or preds.shape[:-1] != target.shape:
            raise ValueError(
                f"preds has shape {tuple(preds.shape)}, but must have that of target, "
                f"{tuple(target.shape)}, and then the vocabulary"
            )
        weight = _inputs.weights(weight, target.shape, preds, self.validate)
        weight = _inputs.ignoring(weight, target, self._ignore_index)
        if self._shift:
            if not target.dim():
                raise ValueError("shift=True needs a target with an axis of positions")
            # Moving the targets spares a copy of the logits. The last position is masked.
            weight = (torch.ones_like(target).long() if weight is None else weight).roll(-1, -1)
            target, weight[..., -1] = target.roll(-1, -1), 0
        weight = None if weight is None else weight.reshape(-1)
        preds, target = (
            preds.reshape(-1, preds.shape[-1]),
            _inputs.zero_masked(target.reshape(-1), weight),
        )
        if self.validate:
            _inputs.check_labels("target", target, preds.shape[1])
            if not self._logits:
                _inputs.check_probabilities(_inputs.zero_masked(preds, weight))
        if self._logits:
            logs = log_probability(preds, target.long(), self._allows_float32())
        else:
            logs = preds.gather(1, target.long()[:, None])[:, 0].double().log()
        statistics = _weighted_sums.total(-logs, weight)
        if self.validate:
            check_softmax(statistics[0])
        return statistics

    def _check_layout(self, statistics: Statistics) -> None:
        _layout.check(statistics, _layout.Leaf(high=np.inf), _layout.Leaf())

    def _value(self, *statistics: Any) -> Any:
        with np.errstate(over="ignore"):
            return np.exp(self._ratio(*statistics))


def perplexity(
    preds: Data,
    target: Data,
    ignore_index: int | None = None,
    *,
    scores: Literal["probs", "logits"] = "logits",
    shift: bool | None = None,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`Perplexity` of one batch."""
    metric = Perplexity(ignore_index, scores=scores, shift=shift, validate=validate)
    return tensor_of(metric, preds=preds, target=target, weight=weight)
