"""Permutation-invariant scoring (PIT) of separated sources."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable
from typing import Any, Literal, Unpack

import numpy as np
import torch
from torch import Tensor

from pentad.metrics._audio import _ratios
from pentad.metrics._core import _inputs
from pentad.metrics._core._catalogue import Options, Statistics, name_of
from pentad.metrics._core._functional import tensor_of
from pentad.metrics._core._inputs import Data
from pentad.metrics._statistics._reduction import ReducedMetric, Reduction

Mode = Literal["speaker-wise", "permutation-wise"]
_EXHAUSTIVE = 7  # The most sources whose permutations are all tried.


class PermutationInvariantTraining(ReducedMetric):
    """The mean score of mixtures `[N, sources, ...]`, each with its sources in their best order.

    Beyond 7 sources, the assignment needs SciPy.

    Args:
        metric_func: gives a score for each row of `(preds, target)`. If it takes `reduction`, as
            this package's functions and torch's losses do, it gets `reduction="none"`.
        mode: it scores one source against another, or all of a mixture's at once.
        eval_func: the best score is the `"max"` or the `"min"`.
        reduction: the `"mean"` over the mixtures, their `"sum"`, or each one's (`"none"`).

    Examples:
        >>> from pentad.metrics import PermutationInvariantTraining
        >>> from pentad.metrics.functional import signal_noise_ratio
        >>> pit = PermutationInvariantTraining(signal_noise_ratio)
        >>> pit([[[0.0, 1.1], [0.9, 0.0]]], [[[1.0, 0.0], [0.0, 1.0]]])
        tensor(20.)
    """

    def __init__(
        self,
        metric_func: Callable[..., Any],
        mode: Mode = "speaker-wise",
        eval_func: Literal["max", "min"] = "max",
        *,
        reduction: Reduction = "mean",
        **options: Unpack[Options],
    ) -> None:
        _inputs.one_of("mode", mode, "speaker-wise", "permutation-wise")
        _inputs.one_of("eval_func", eval_func, "max", "min")
        super().__init__(("pit", name_of(metric_func), mode, eval_func), reduction, **options)
        self._function, self._by_speaker = metric_func, mode == "speaker-wise"
        self._sign: int = 1 if eval_func == "max" else -1
        self.higher_is_better = eval_func == "max"
        has_reduction = "reduction" in inspect.signature(metric_func).parameters
        self._unreduced = {"reduction": "none"} if has_reduction else {}

    @property
    def statistics_key(self) -> None:
        """Two functions may have one name."""

    def forward(self, preds: Data, target: Data, weight: Data | None = None) -> Statistics:
        preds, target = _inputs.pair(preds, target)
        if not target.numel():
            return ()
        weight = _inputs.weights(weight, target.shape[:1], preds, self.validate)
        if weight is not None:
            preds, target, weight = (x[weight != 0] for x in (preds, target, weight))
        return self._reduced(self._best(preds, target)[0], weight) if len(target) else ()

    def _best(self, preds: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """Each mixture's score, and for each true source the predicted one that goes with it."""
        if target.dim() < 3:
            raise ValueError(
                f"preds has shape {tuple(preds.shape)}, but must have (N, sources, ...)"
            )
        sources = range(target.shape[1])
        if self._by_speaker:
            table = self._table(preds, target)
            if len(sources) > _EXHAUSTIVE:
                best = _assignments(table)
                return self._sign * table.gather(2, best[..., None]).mean((1, 2)), best
        orders = torch.tensor(list(itertools.permutations(sources)), device=preds.device)
        if self._by_speaker:
            scores = table[:, orders[0], orders].mean(2)
        else:
            scores = torch.stack([self._scores(preds[:, order], target) for order in orders], 1)
        values, best = scores.max(1)
        return self._sign * values, orders[best]

    def _table(self, preds: Tensor, target: Tensor) -> Tensor:
        """`[N, true, predicted]`."""
        ratio = inspect.isfunction(self._function) and _ratios.OF_ONE_SOURCE.get(self._function)
        if ratio and (table := ratio()._of_pairs(preds, target)) is not None:
            return table.mul_(self._sign)
        sources = range(target.shape[1])
        pairs = [self._scores(preds[:, p], target[:, t]) for t in sources for p in sources]
        return torch.stack(pairs, 1).view(-1, len(sources), len(sources))

    def _scores(self, preds: Tensor, target: Tensor) -> Tensor:
        """One for each row, of which the greatest is the best."""
        if not self._like_torchmetrics:
            preds, target = preds.double(), target.double()
        given = self._function(preds, target, **self._unreduced)
        scores: Tensor = torch.atleast_1d(_inputs.tensor("metric_func's result", given, preds))
        if len(scores) != len(preds):
            raise ValueError(
                f"metric_func gave {len(scores)} scores for {len(preds)} rows: it must not "
                "reduce over the batch"
            )
        if self.validate:
            _inputs.min_max("metric_func's result", scores)
        return scores.double().reshape(len(preds), -1).mean(1).mul_(self._sign)


def _assignments(tables: Tensor) -> Tensor:
    from scipy.optimize import linear_sum_assignment

    found = [linear_sum_assignment(table, maximize=True)[1] for table in tables.cpu().numpy()]
    return torch.from_numpy(np.stack(found)).to(tables.device)


def permutation_invariant_training(
    preds: Data,
    target: Data,
    metric_func: Callable[..., Any],
    mode: Mode = "speaker-wise",
    eval_func: Literal["max", "min"] = "max",
    *,
    reduction: Reduction = "mean",
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`PermutationInvariantTraining` of one batch."""
    metric = PermutationInvariantTraining(
        metric_func, mode, eval_func, reduction=reduction, validate=validate
    )
    return tensor_of(metric, preds=preds, target=target, weight=weight)
