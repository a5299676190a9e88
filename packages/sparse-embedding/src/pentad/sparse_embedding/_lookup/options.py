"""A lookup's arguments, and where its ids, thresholds and timestamps come from."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._core import checks
from .._core.features import FeatureSpec, Policy, pick, timestamps_in
from .._table.table import Table
from .pooling import COMBINERS


@dataclasses.dataclass(frozen=True)
class Options:
    """The arguments that can differ between the lookups of one call."""

    send_count: int | None
    access_and_evict_config: Mapping[str, int] | None
    is_grad: bool
    serving_default_value: Any
    timestamp: Any
    combiner: str | None
    weights: Any

    def __post_init__(self) -> None:
        checks.optional_integer("send_count", self.send_count, 1, checks.INT32_MAX)
        checks.flag("is_grad", self.is_grad)
        checks.choice("combiner", self.combiner, COMBINERS)
        if self.weights is not None and self.combiner is None:
            raise ValueError("weights needs a combiner: 'sum', 'mean' or 'sqrtn'")


class Item(NamedTuple):
    """`given` holds the ids of a `FeatureSpec` that came apart from the batch."""

    table: Table
    ids: Any
    options: Options
    given: Any = None


class Feature(NamedTuple):
    ids: Any
    policy: Policy
    timestamp: Any


def given_ids(ids: Any, lookup_ids: Any, by_name: Any) -> Any:
    """The ids that `lookup_ids` or `feature_spec_name_ids_dict` gives for a `FeatureSpec`."""
    if not isinstance(by_name, Mapping | None):
        raise TypeError(f"feature_spec_name_ids_dict={by_name!r} is not a dict")
    if isinstance(ids, FeatureSpec):
        return (by_name or {}).get(ids.name) if lookup_ids is None else lookup_ids
    if by_name or not (lookup_ids is None or lookup_ids is ids):
        raise ValueError(
            "lookup_ids and feature_spec_name_ids_dict give the ids of a FeatureSpec, but ids "
            "holds them already. Give them once"
        )
    return None


def read_feature(item: Item, batch: Any) -> Feature:
    table, ids, options, given = item
    policy = Policy()
    timestamp_key: str | int = "timestamp"
    if isinstance(ids, FeatureSpec):
        if ids.is_timestamp:
            raise ValueError(f"ids is {ids.name!r}, which has is_timestamp=True. Pass timestamp=")
        if ids.table_name != table.table_name:
            raise ValueError(
                f"ids is a FeatureSpec with table_name={ids.table_name!r}, but hashtable is "
                f"{table.table_name!r}"
            )
        policy, timestamp_key = ids._policy(), ids.timestamp_key
        ids = _picked("ids", ids, batch) if given is None else given
    timestamp = options.timestamp
    if isinstance(timestamp, FeatureSpec):
        timestamp = _picked("timestamp", timestamp, batch)
    elif timestamp is None and batch is not None:
        timestamp = timestamps_in(batch, timestamp_key, table.table_name)
    return Feature(ids, policy.including(options.access_and_evict_config), timestamp)


def _picked(argument: str, spec: FeatureSpec, batch: Any) -> Any:
    value = None if batch is None else pick(batch, spec.index_key)
    if value is None:
        raise ValueError(
            f"{argument} is a FeatureSpec, so batch must hold its key {spec.index_key!r}"
        )
    return value
