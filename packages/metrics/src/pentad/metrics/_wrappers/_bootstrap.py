"""Confidence intervals by the percentile bootstrap."""

from __future__ import annotations

import copy
import hashlib
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pentad.metrics._core import _inputs, _layout, _pytree
from pentad.metrics._core._metric import Metric
from pentad.metrics._core._options import FixedOptions
from pentad.metrics._core._undefined import UndefinedMetricWarning, warn
from pentad.metrics._statistics import _samples
from pentad.metrics._wrappers import _columns
from pentad.metrics._wrappers._columns import Columns
from pentad.metrics._wrappers._wrapper import Parameters, Wrapper, parameters


class Bootstrap(FixedOptions, Wrapper):
    """A metric's value with its percentile interval: `{"value": ..., "lower": ..., "upper": ...}`.

    It keeps every sample, and puts them in one order before it draws. So the interval too is the
    same for any batches and ranks. With `indexes=`, it draws whole queries. A weight of an integer
    dtype is a count of samples; a floating one travels with its sample.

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

    def forward(self, *args: Any, **kwargs: Any) -> dict[Any, Any]:
        given, size = _columns.from_arguments(self._taken.positional, args, kwargs)
        if not size:
            return {}
        _columns.parts_of(self.metric, given)  # A bad batch is refused now, not at the read.
        if "indexes" in given:
            given["indexes"] = _inputs.identifiers("indexes", given["indexes"])
        weight = given.pop("weight", None)
        if weight is not None:
            weight = _inputs.squeezed(_inputs.tensor("weight", weight).cpu(), (size,))
        kept: dict[Any, Any] = {
            key: _samples.keep(x.cpu(), None) if isinstance(x, Tensor) else copy.deepcopy(x)
            for key, x in given.items()
        }
        return kept | {"weight": _samples.keep(torch.empty(size, 0, device="cpu"), weight)}

    def merge(self, a: Any, b: Any) -> Any:
        if not a or not b:
            return a or b
        if a.keys() != b.keys():
            raise ValueError(f"this batch has the arguments {list(b)}, but earlier ones {list(a)}")
        # An outer wrapper moves its members' statistics along with its own.
        return {
            k: x + b[k] if isinstance(x, list) else _samples.extend(*_pytree.move((x, b[k]), "cpu"))
            for k, x in a.items()
        }

    def _check_statistics(self, statistics: Any) -> None:
        if statistics == {}:
            return
        try:
            given = _joined(statistics)
            if given:
                _columns.parts_of(self.metric, given)
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
            _layout.damaged(f"its samples are refused: {error}")

    @staticmethod
    def compute(self: Any, data: Any, output: Any) -> Any:
        given = _joined(output) if output else {}
        value = self._statistic(given, None)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UndefinedMetricWarning)
            resamples = _resamples(given, self._draws, self._seed) if given else ()
            draws = [self._statistic(resample, value) for resample in resamples]
        return self._interval(value, draws)

    def _statistic(self, given: Columns, whole: Any) -> Any:
        """The value of some samples; if they are a resample, in the form of `whole`."""
        value = self.metric._value_of_parts(_columns.parts_of(self.metric, given) if given else [])
        return value if whole is None else self.metric._like_whole(value, whole)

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


def _joined(statistics: dict[Any, Any]) -> Columns:
    """The columns of the samples that have a weight; nothing if there is none."""
    given: Columns = {}
    for key, kept in statistics.items():
        found = kept if isinstance(kept, list) else _samples.join(_pytree.move(kept, "cpu"), torch)
        given[key] = found if isinstance(kept, list) else found[key == "weight"]
    weight = given.pop("weight")
    if weight is None:
        return given
    live = weight.reshape(len(weight), -1).ne(0).any(1).nonzero()[:, 0]
    given["weight"] = weight
    return {key: _columns.take(x, live) for key, x in given.items()} if len(live) else {}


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


def _resamples(given: Columns, count: int, seed: int) -> Iterator[Columns]:
    random = np.random.default_rng(seed)
    if "indexes" in given:
        yield from _resampled_queries(given, count, random)
        return
    weight, given = given.get("weight"), dict(given)
    is_count = weight is not None and weight.dim() == 1 and not weight.is_floating_point()
    counts = given.pop("weight").numpy() if is_count else None
    codes = np.stack([_codes(given[key]) for key in sorted(given, key=str)], 1)
    _, first, kind = np.unique(codes, axis=0, return_index=True, return_inverse=True)
    counts = np.bincount(kind.ravel(), counts)
    for _ in range(count):
        drawn = random.multinomial(int(counts.sum()), counts / counts.sum())
        rows = torch.from_numpy(first if is_count else np.repeat(first, drawn))
        resample = {key: _columns.take(column, rows) for key, column in given.items()}
        yield resample | {"weight": torch.from_numpy(drawn)} if is_count else resample


def _resampled_queries(
    given: Columns, count: int, random: np.random.Generator
) -> Iterator[Columns]:
    indexes = given["indexes"].reshape(len(given["indexes"]), -1)
    if bool((indexes != indexes[:, :1]).any()):
        raise ValueError("a row of indexes spans several queries: flatten the batches")
    order = np.argsort(indexes[:, 0].numpy())
    _, starts, sizes = np.unique(indexes[order, 0].numpy(), return_index=True, return_counts=True)
    for _ in range(count):
        drawn = random.integers(len(starts), size=len(starts))
        query = np.repeat(np.arange(len(drawn)), sizes[drawn])
        within = np.arange(len(query)) - (np.cumsum(sizes[drawn]) - sizes[drawn])[query]
        rows = torch.from_numpy(order[starts[drawn][query] + within])
        resample = {key: _columns.take(column, rows) for key, column in given.items()}
        fresh = torch.from_numpy(query)[:, None].expand(-1, indexes.shape[1])
        yield resample | {"indexes": fresh.reshape(resample["indexes"].shape)}
