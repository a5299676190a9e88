"""Confidence intervals by the percentile bootstrap."""

from __future__ import annotations

import copy
import functools
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pentad.metrics._core import _inputs, _layout, _pytree
from pentad.metrics._core._metric import Metric
from pentad.metrics._core._options import FixedOptions
from pentad.metrics._core._running_total import Parts
from pentad.metrics._core._undefined import UndefinedMetricWarning, warn
from pentad.metrics._statistics import _samples
from pentad.metrics._wrappers import _columns, _resampling
from pentad.metrics._wrappers._columns import Columns
from pentad.metrics._wrappers._resampling import Buckets
from pentad.metrics._wrappers._wrapper import Parameters, Wrapper, parameters

#: Samples of one shape: each argument as a list of rows, or as `_samples` keeps a column. The
#: statistics are one such dict, or a list of them if the samples have several shapes.
Kept = dict[Any, Any]


class Bootstrap(FixedOptions, Wrapper):
    """A metric's value with its percentile interval: `{"value": ..., "lower": ..., "upper": ...}`.

    It keeps every sample, and puts them in one order before it draws. So the interval too is the
    same for any batches and ranks. With `indexes=`, it draws whole queries. A weight of an integer
    dtype is a count of samples; a floating one travels with its sample. Batches may differ in the
    size of their images or the length of their sequences.

    Args:
        metric: a metric whose value is a tensor of fixed shape, or a collection of such.
        num_bootstraps: how many resamples a read evaluates.
        confidence: the share of them that the interval holds.
        seed: that of the draws.
        reduce_group: as in `Metric`; by default that of `metric`.
        sync_on_compute: as in `Metric`; by default that of `metric`.

    Examples:
        >>> from pentad.metrics import Bootstrap, MeanMetric
        >>> found = Bootstrap(MeanMetric())([0.0, 1.0] * 50)
        >>> [round(float(found[key]), 1) for key in ("lower", "value", "upper")]
        [0.4, 0.5, 0.6]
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
            f"bootstrap_{getattr(metric, 'name', '')}",
            [metric],
            reduce_group,
            False,
            sync_on_compute,
        )
        if not 0 < confidence < 1:
            raise ValueError(f"confidence={confidence} must lie between 0 and 1")
        _columns.check_takes_rows(metric)
        self.metric, self._taken = metric, parameters(metric)
        self._draws = _inputs.integer("num_bootstraps", num_bootstraps, 2)
        self._tail, self._seed = (1 - confidence) / 2, _inputs.integer("seed", seed, 0)

    @property
    def _statistics_device(self) -> torch.device:
        return torch.device("cpu")  # Every sample is kept, and the draws are made there.

    def _parameters_taken(self) -> Parameters:
        return self._taken

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        given, size = _columns.from_arguments(self._taken.positional, args, kwargs)
        each = map(self._kept, _columns.by_shape(given) if size else ())
        return functools.reduce(self.merge, each, {})

    def _kept(self, given: Columns) -> Kept:
        size = len(next(iter(given.values())))
        _columns.parts_of(self.metric, given)  # A bad batch is refused now, not at the read.
        if "indexes" in given:
            given["indexes"] = _inputs.identifiers("indexes", given["indexes"])
        weight = given.pop("weight", None)
        if weight is not None:
            weight = _inputs.squeezed(_inputs.tensor("weight", weight).cpu(), (size,))
        kept: Kept = {
            key: _samples.keep(x.cpu(), None) if isinstance(x, Tensor) else copy.deepcopy(x)
            for key, x in given.items()
        }
        return kept | {"weight": _samples.keep(torch.empty(size, 0, device="cpu"), weight)}

    def merge(self, a: Any, b: Any) -> Any:
        if not a or not b:
            return a or b
        held = {_shapes(kept): kept for kept in _listed(a)}
        for kept in _listed(b):
            shapes, other = _shapes(kept), next(iter(held.values()))
            if kept.keys() != other.keys():
                raise ValueError(
                    f"this batch has the arguments {list(kept)}, but earlier ones {list(other)}"
                )
            if shapes not in held:  # The metric refuses a shape that it cannot merge.
                self.metric._fold(self._parts([_first(other)]), self._parts([_first(kept)]))
            held[shapes] = _extended(held[shapes], kept) if shapes in held else kept
        found = [held[shapes] for shapes in sorted(held)]
        return found if len(found) > 1 else found[0]

    def _check_statistics(self, statistics: Any) -> None:
        try:
            self._parts(_buckets(statistics))
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
            _layout.damaged(f"its samples are refused: {error}")

    @staticmethod
    def compute(self: Any, data: Any, output: Any) -> Any:
        buckets = _buckets(output)
        parts = self._parts(buckets)
        value = self._whole(parts)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UndefinedMetricWarning)
            self._check_pooled(parts, value)
            resamples = _resampling.resamples(buckets, self._draws, self._seed) if buckets else ()
            values = (self.metric._value_of_parts(self._parts(each)) for each in resamples)
            draws = [self.metric._like_whole(each, value) for each in values]
        return self._interval(value, draws)

    def _check_pooled(self, parts: Parts, value: Any) -> None:
        """A value for each sample has one shape in every resample, but grows with the samples."""
        doubled = self.metric._value_of_parts(self.metric._fold(parts, parts))
        a, b = (_pytree.leaves(x) for x in (value, self.metric._like_whole(doubled, value)))
        if list(map(np.shape, a)) != list(map(np.shape, b)):
            raise TypeError(
                f"{self.metric.name} has no value of a fixed shape to resample, but one for each "
                "sample: have it take their mean"
            )

    def _parts(self, buckets: Buckets) -> Parts:
        each = [_columns.parts_of(self.metric, bucket) for bucket in buckets if bucket]
        return functools.reduce(self.metric._fold, each) if each else []

    def _whole(self, parts: Parts) -> Any:
        """The value of all samples, whose form each resample's value takes."""
        return self.metric._value_of_parts(parts)

    def _interval(self, value: Any, draws: list[Any]) -> Any:
        return self._intervals(value, draws)

    def _intervals(self, value: Any, draws: list[Any], key: str = "") -> Any:
        if isinstance(value, dict):
            return {
                k: self._intervals(v, [d[k] for d in draws if k in d], f"{key}[{k!r}]")
                for k, v in value.items()
            }
        if isinstance(value, tuple):
            return tuple(self._intervals(v, [d[i] for d in draws]) for i, v in enumerate(value))
        if not isinstance(value, Tensor) or any(np.shape(draw) != value.shape for draw in draws):
            raise TypeError(f"{self.metric.name}{key} has no value of a fixed shape to resample")
        table = torch.stack(draws or [value]).cpu().double()
        if failed := int(table.isnan().reshape(len(table), -1).any(1).sum()) if draws else 0:
            count = f"{failed} of {len(draws)}"
            warn(f"{self.name}{key} leaves out {count} resamples that are undefined")
        return self._summary(value, table)

    def _summary(self, value: Tensor, table: Tensor) -> dict[str, Tensor]:
        """From a value, and its resamples along the first axis of `table`."""
        shares = table.new_tensor([self._tail, 1 - self._tail])
        ends = table.nanquantile(shares, 0)
        # Nothing lies between two infinities, such as the distances to an empty mask.
        ends = ends.where(~ends.isnan(), table.nanquantile(shares, 0, interpolation="nearest"))
        lower, upper = ends.to(value.device, torch.promote_types(value.dtype, torch.float32))
        return {"value": value, "lower": lower, "upper": upper}

    def _signature(self) -> str:
        return f"bootstrap({self.metric._signature()})"


def _listed(statistics: Any) -> list[Kept]:
    return statistics if isinstance(statistics, list) else [statistics]


def _shapes(kept: Kept) -> tuple[tuple[int, ...], ...]:
    columns = [kept[key] for key in sorted(kept, key=str) if key != "weight"]
    return tuple([() if isinstance(x, list) else x[0][0].shape[1:] for x in columns])


def _extended(a: Kept, b: Kept) -> Kept:
    weights = {w.shape[1:] for _, w in (*a["weight"], *b["weight"]) if w is not None}
    if len(weights) > 1:
        raise ValueError("some batches have a weight for each row, and others for each element")
    # An outer wrapper moves its members' statistics along with its own.
    return {
        k: x + b[k] if isinstance(x, list) else _samples.extend(*_pytree.move((x, b[k]), "cpu"))
        for k, x in a.items()
    }


def _first(kept: Kept) -> Columns:
    start = _joined({key: x if isinstance(x, list) else x[:1] for key, x in kept.items()})
    return {key: column[:1] for key, column in start.items()}


def _buckets(statistics: Any) -> Buckets:
    return [] if statistics == {} else list(filter(None, map(_joined, _listed(statistics))))


def _joined(kept: Kept) -> Columns:
    """The columns of the samples that have a weight; nothing if there is none."""
    given: Columns = {}
    for key, held in kept.items():
        found = held if isinstance(held, list) else _samples.join(_pytree.move(held, "cpu"), torch)
        given[key] = found if isinstance(held, list) else found[key == "weight"]
    weight = given.pop("weight")
    if weight is None:
        return given
    live = weight.reshape(len(weight), -1).ne(0).any(1).nonzero()[:, 0]
    given["weight"] = weight
    return {key: _columns.take(x, live) for key, x in given.items()} if len(live) else {}
