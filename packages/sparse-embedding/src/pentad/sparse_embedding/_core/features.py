"""Admission and eviction settings, and the description of a feature that carries them."""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Mapping
from typing import Any

from . import checks

_UNSET = -2
# The specs with `is_timestamp` that exist, by identity. mxRec's programs make one and never hand it
# to a lookup, so there is no other way to know of it.
_TIMESTAMPS: weakref.WeakValueDictionary[int, FeatureSpec] = weakref.WeakValueDictionary()


@dataclasses.dataclass(frozen=True)
class Policy:
    """What a training lookup changes in a table's settings. None keeps the table's own."""

    access_threshold: int | None = None
    eviction_threshold: int | None = None
    faae_coefficient: int | None = None

    def __post_init__(self) -> None:
        checks.optional_integer("access_threshold", self.access_threshold, -1, 2**55)
        checks.optional_integer("eviction_threshold", self.eviction_threshold, -1)
        checks.optional_integer("faae_coefficient", self.faae_coefficient, 1, checks.INT32_MAX)

    def numbers(self) -> list[int]:
        return [_UNSET if value is None else int(value) for value in vars(self).values()]

    def including(self, config: Any) -> Policy:
        """This policy, which is a `FeatureSpec`'s, with an `access_and_evict_config`."""
        if config is None:
            return self
        if not isinstance(config, Mapping):
            raise TypeError(f"access_and_evict_config={config!r} is not a dict")
        own = vars(self)
        for key, value in config.items():
            if key not in own:
                raise ValueError(
                    f"access_and_evict_config has the key {key!r}, and takes {', '.join(own)}"
                )
            if None not in (own[key], value) and own[key] != value:
                raise ValueError(
                    f"access_and_evict_config has {key}={value}, but the FeatureSpec has "
                    f"{own[key]}. Give it once"
                )
        return self.updated(Policy(**config))

    def updated(self, newer: Policy) -> Policy:
        return dataclasses.replace(self, **{k: v for k, v in vars(newer).items() if v is not None})


@dataclasses.dataclass(frozen=True)
class FeatureSpec:
    """Stands for the ids of a lookup: it picks them from `batch`, and carries their thresholds.

    Attributes:
        name: the feature's name.
        table_name: the table that it belongs to; `name` by default.
        index_key: its key or position in `batch`; `name` by default.
        access_threshold: the count at which an id gets a row, or -1 for at once.
        eviction_threshold: the idle time from which `evict()` drops an id, or -1 for never.
        faae_coefficient: what each occurrence adds to an id's count.
        timestamp_key: where `batch` has its timestamps, if it has any.
        is_timestamp: whether this stands for timestamps, not ids. Pass it as a lookup's
            `timestamp`. While it exists, lookups also use it for a `batch` that has its
            `index_key` and not their `timestamp_key`: those of `table_name`, if that is given.

    Examples:
        >>> FeatureSpec("movie", access_threshold=2).table_name
        'movie'
    """

    name: str
    table_name: str | None = None
    index_key: str | int | None = None
    access_threshold: int | None = None
    eviction_threshold: int | None = None
    _: dataclasses.KW_ONLY
    faae_coefficient: int = 1
    timestamp_key: str | int = "timestamp"
    is_timestamp: bool = False

    def __post_init__(self) -> None:
        checks.text("name", self.name, 255)
        for field in "table_name", "index_key":
            if getattr(self, field) is None:
                object.__setattr__(self, field, self.name)
        checks.text("table_name", self.table_name, 255)
        for field in "index_key", "timestamp_key":
            key = getattr(self, field)
            if isinstance(key, bool) or not isinstance(key, str | int):
                raise TypeError(f"{field}={key!r} is not a string or an integer")
        checks.integer("faae_coefficient", self.faae_coefficient, 1, checks.INT32_MAX)
        policy = self._policy()
        if self.is_timestamp is not None and checks.flag("is_timestamp", self.is_timestamp):
            if policy != Policy():
                raise ValueError("is_timestamp=True takes no thresholds: give them with the ids")
            _TIMESTAMPS[id(self)] = self

    def _policy(self) -> Policy:
        counts = self.access_threshold is not None or self.faae_coefficient != 1
        coefficient = self.faae_coefficient if counts else None
        return Policy(self.access_threshold, self.eviction_threshold, coefficient)


def timestamps_in(batch: Any, key: str | int, table_name: str) -> Any:
    """`batch[key]`, or else the column that a spec with `is_timestamp` names, or None."""
    if (found := pick(batch, key)) is not None:
        return found
    keys = {
        spec.index_key
        for spec in list(_TIMESTAMPS.values())
        if spec.table_name in (spec.name, table_name) and pick(batch, spec.index_key) is not None
    }
    if len(keys) > 1:
        raise ValueError(
            f"batch has the timestamps {sorted(map(str, keys))}. Pass one's spec as timestamp="
        )
    return pick(batch, keys.pop()) if keys else None


def pick(batch: Any, key: Any) -> Any:
    """`batch[key]`, or None if it has none."""
    if isinstance(batch, Mapping):
        return batch.get(key)
    if not isinstance(batch, list | tuple):
        raise TypeError(f"batch is a {type(batch).__name__}, and must be a dict, list or tuple")
    if isinstance(key, str):
        return getattr(batch, key) if key in getattr(batch, "_fields", ()) else None
    return batch[key] if -len(batch) <= key < len(batch) else None
