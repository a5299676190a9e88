"""Keeps the pickles of release 0.1.0 opening. They name its private modules and attributes.

Today's classes are looked up by name while a pickle loads. So this module imports no subsystem,
and TorchMetrics is imported only for a pickle that holds a Lightning adapter.
"""

from __future__ import annotations

import functools
import importlib
import pkgutil
import sys
import types
from typing import Any

_PACKAGE = "pentad.metrics"

# The modules that defined public names, each of which is found in the package itself.
_OLD_MODULES = """
    _adapters _agreement _areas _base _bleu _bootstrap _collection _converting _curves _errors
    _image _labels _moments _plain _probability _queries _retrieval _sampler _similarity _sklearn
    _sliced _text _undefined
"""
# Any other name that a pickle can hold.
_MOVED = {
    "_distributed:Gathered": "_core._distributed:AllGathered",
    "_distributed:Group": "_core._distributed:CrossRankReader",
    "_lightning:Logged": "_integrations._lightning_logged:Logged",
    "_lightning:LoggedCollection": "_integrations._lightning_logged:LoggedCollection",
    "_similarity:embedding_similarity": "functional:embedding_similarity",
    "_stages:Arguments": "_core._stages:Arguments",
    "_task:Decision": "_classification._task:DecisionRule",
    "_task:Task": "_classification._task:Task",
}


def alias_old_modules() -> None:
    """Where an old module's name is now that of a subsystem, the subsystem answers for it."""
    for old in {*_OLD_MODULES.split(), *(name.partition(":")[0] for name in _MOVED)}:
        path = f"{_PACKAGE}.{old}"
        module = sys.modules.setdefault(path, types.ModuleType(path))
        vars(module)["__getattr__"] = functools.partial(_find, old)


def _find(old: str, name: str) -> Any:
    if moved := _MOVED.get(f"{old}:{name}"):
        return _resolve(moved)
    package = importlib.import_module(_PACKAGE)
    if name in package.__all__:
        return getattr(package, name)
    raise AttributeError(f"module '{_PACKAGE}.{old}' has no attribute {name!r}")


def _resolve(name: str) -> Any:
    return pkgutil.resolve_name(f"{_PACKAGE}.{name}")


def upgrade_attributes(metric: Any) -> None:
    """Gives an unpickled metric today's attributes, if it has the old ones."""
    state = vars(metric)
    if "_cross_rank" in state:
        return
    state["_cross_rank"] = state.pop("_group")
    state["_running_total"] = _resolve("_core._running_total:RunningTotal")(state.pop("_parts"))
    parameters = _resolve("_wrappers._wrapper:Parameters")
    if isinstance(metric, _resolve("_wrappers._collection:MetricCollection")):
        state["_running_total"] = _resolve("_wrappers._collection:MemberTotals")(state["_members"])
        state["_taken"] = {name: parameters(*pair) for name, pair in state["_taken"].items()}
    elif isinstance(metric, _resolve("_wrappers._wrapper:Wrapper")):
        state["_taken"] = parameters(*state["_taken"])
