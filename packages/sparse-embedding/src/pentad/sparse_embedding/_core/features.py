"""Admission and eviction settings, and the description of a feature that carries them."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from . import checks

_UNSET = -2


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
        return dataclasses.replace(self, **{k: v for k, v in config.items() if v is not None})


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
        self._policy()

    def _policy(self) -> Policy:
        counts = self.access_threshold is not None or self.faae_coefficient != 1
        coefficient = self.faae_coefficient if counts else None
        return Policy(self.access_threshold, self.eviction_threshold, coefficient)


def pick(batch: Any, key: Any) -> Any:
    """`batch[key]`, or None if it has none."""
    if isinstance(batch, Mapping):
        return batch.get(key)
    if not isinstance(batch, list | tuple):
        raise TypeError(f"batch is a {type(batch).__name__}, and must be a dict, list or tuple")
    if isinstance(key, str):
        return getattr(batch, key) if key in getattr(batch, "_fields", ()) else None
    return batch[key] if -len(batch) <= key < len(batch) else None
