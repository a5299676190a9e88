"""The paired bootstrap: two models on the same samples."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pentad.metrics._core import _pytree
from pentad.metrics._core._metric import Metric
from pentad.metrics._core._running_total import Parts
from pentad.metrics._wrappers._bootstrap import Bootstrap
from pentad.metrics._wrappers._routing import Call, Router
from pentad.metrics._wrappers._wrapper import Parameters


class _Both(Router):
    """A metric of `a` and of `b`, which each take the place of its first argument."""

    def __init__(self, metric: Metric) -> None:
        super().__init__("paired", {"a": metric, "b": metric})
        positional, keywords = self._taken
        names = ["a", "b", *positional[1:]] if positional else []
        self._taken = Parameters(names, None if keywords is None else keywords | {"a", "b"})

    def _calls(self, call: Call) -> Sequence[Call]:
        kwargs = dict(call.kwargs)
        args = [*call.args, *(kwargs.pop(name) for name in "ab" if name in kwargs)]
        if len(args) < 2:
            raise TypeError("a comparison takes the predictions a and b, and then what they share")
        return [Call([own, *args[2:]], kwargs) for own in args[:2]]

    def _joined(self, values: dict[Any, Any]) -> Any:
        return values

    def _like_whole(self, draw: Any, whole: Any) -> Any:
        return {k: metric._like_whole(draw[k], whole[k]) for k, metric in self._members.items()}


def _side_by_side(both: dict[str, Any]) -> Any:
    """Two values of one form, as that form with their tensors stacked."""
    a, b = both["a"], both["b"]
    if isinstance(a, dict):
        return {key: _side_by_side({"a": a[key], "b": b[key]}) for key in a if key in b}
    if isinstance(a, tuple):
        return tuple(_side_by_side({"a": x, "b": y}) for x, y in zip(a, b, strict=True))
    is_pair = isinstance(a, Tensor) and isinstance(b, Tensor) and a.shape == b.shape
    return torch.stack([a, b]) if is_pair else None


class PairedBootstrap(Bootstrap):
    """Two models on the same samples: `compare`, one batch at a time.

    Call it as its metric, with two predictions in place of one: `update(a, b, target)`. Each
    resample scores both models on the same rows. The arguments are those of `Bootstrap`.

    Examples:
        >>> from pentad.metrics import MeanAbsoluteError, PairedBootstrap
        >>> paired = PairedBootstrap(MeanAbsoluteError(), 20)
        >>> paired.update([3.0, 5.0], [2.0, 4.0], [0.0, 0.0])
        >>> paired.value()["difference"]
        tensor(1.)
    """

    def __init__(
        self,
        metric: Metric,
        num_bootstraps: int = 1000,
        *,
        confidence: float = 0.95,
        seed: int = 0,
        reduce_group: Any = None,
        sync_on_compute: bool = True,
    ) -> None:
        super().__init__(
            _Both(metric),
            num_bootstraps,
            confidence=confidence,
            seed=seed,
            reduce_group=reduce_group,
            sync_on_compute=sync_on_compute,
        )

    def _whole(self, parts: Parts) -> Any:
        """Both values in the form of their pooled one: each model may have classes of its own."""
        values = super()._whole(parts)
        if not parts:
            return values
        (metric,) = self.metric._children  # type: ignore[misc]
        with warnings.catch_warnings(action="ignore"):
            pooled = metric._value_of_parts(metric._fold(parts[0]["a"], parts[0]["b"]))
        return {side: metric._like_whole(value, pooled) for side, value in values.items()}

    def _interval(self, value: Any, draws: list[Any]) -> Any:
        return self._intervals(_side_by_side(value), list(map(_side_by_side, draws)))

    def _summary(self, value: Tensor, table: Tensor) -> dict[str, Tensor]:
        gaps = table[:, 0] - table[:, 1]
        defined = (~gaps.isnan()).sum(0)
        # The observed samples count as one more draw on the far side, so that p is never 0.
        tail = (torch.minimum((gaps <= 0).sum(0), (gaps >= 0).sum(0)) + 1) / (defined + 1.0)
        interval = super()._summary(value[0] - value[1], gaps)
        p = (2 * tail).clamp(max=1).where(defined > 0, torch.nan).to(interval["lower"])
        found = {"a": value[0], "b": value[1], "difference": interval.pop("value")}
        return found | interval | {"p_value": p}


def compare(
    metric: Metric,
    a: Any,
    b: Any,
    *shared: Any,
    num_bootstraps: int = 1000,
    confidence: float = 0.95,
    seed: int = 0,
    **named: Any,
) -> Any:
    """Whether two models differ on the same samples, by the paired bootstrap.

    It gives a dict: the values `"a"` and `"b"`, their `"difference"` (a minus b), the `"lower"`
    and `"upper"` ends of its percentile interval, and the two-sided `"p_value"`, which is twice
    the share of resamples on the rarer side of zero. A collection gives one such dict a member.

    It is a read: under DDP every rank calls it, with its own samples. `PairedBootstrap` takes them
    in batches. The result is the same for any order, batches and ranks.

    Args:
        metric: any that `Bootstrap` takes. Its own running total is not used.
        a: the first model's predictions, or the tuple `(preds, target)`.
        b: the second model's, for the same samples in the same order.
        *shared: the metric's further arguments, such as the target.
        num_bootstraps: how many resamples are evaluated.
        confidence: the share of them that the interval holds.
        seed: that of the draws.
        **named: further arguments by name, such as `weight` or `indexes`.

    Examples:
        >>> from pentad.metrics import Accuracy, compare
        >>> found = compare(Accuracy("binary"), [1] * 40, [1, 0] * 20, [1] * 40)
        >>> found["difference"], bool(found["p_value"] < 0.01)
        (tensor(0.5000), True)
    """
    paired = PairedBootstrap(metric, num_bootstraps, confidence=confidence, seed=seed)
    takes_target = paired._taken.positional[2:3] != ["weight"] and "target" not in named
    if takes_target and not shared and isinstance(a, tuple) and isinstance(b, tuple):
        if not _pytree.equal(a[1:], b[1:]):
            raise ValueError("a and b differ in their targets: a comparison needs the same samples")
        a, b, shared = a[0], b[0], a[1:]
    paired.update(a, b, *shared, **named)
    return paired.value()
