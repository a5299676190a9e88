"""Keeps the pickles of release 0.1.0 opening, which name its private modules and attributes."""

import importlib
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from ._rng import RNGTracker

_PACKAGE = __name__.rpartition(".")[0]

# For each module that is gone, the module that now has what a pickle can ask of it.
_MOVED = {
    "_attention": "_layers._attention",
    "_calls": "_rng._call_counter",
    "_classifier": "_layers._classifier",
    "_distributions": "_initializers._distributions",
    "_dropout": "_layers._dropout",
    "_edges": "_dtensor._converter",
    "_embedding": "_layers._embedding",
    "_fill": "_initializers._sharded_init",
    "_foreign": "_parallelize",
    "_foreign._forward": "_parallelize._forward",
    "_foreign._recognise": "_parallelize._pairs",
    "_layer": "_layers._base",
    "_layout": "_sharding._layout",
    "_linear": "_layers._linear",
    "_losses": "_layers._losses",
    "_materialize": "_parallelize._materialize",
    "_mlp": "_layers._mlp",
    "_modes": "_sharding._modes",
    "_norms": "_layers._norms",
    "_parameters": "_dtensor._parameters",
    "_patch_embedding": "_layers._patch_embedding",
    "_plan": "_planner._plan",
    "_transport._base": "_transport._interface",
}
_RENAMED = {
    "Alone": "SingleProcessTransport",
    "Calls": "CallCounter",
    "Edges": "DTensorConverter",
    "Place": "MeshPosition",
    "Roles": "MatmulAxes",
    "_Recipe": "InitSpec",
}


class _MovedModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # tools that scan sys.modules ask for __file__ and the like
            raise AttributeError(name)
        target = _MOVED[self.__name__.removeprefix(f"{_PACKAGE}.")]
        return getattr(importlib.import_module(f"{_PACKAGE}.{target}"), _RENAMED.get(name, name))


def register_modules() -> None:
    """Make the old module paths importable."""
    for old in _MOVED:
        sys.modules[f"{_PACKAGE}.{old}"] = _MovedModule(f"{_PACKAGE}.{old}")


def read_old_grid(state: Mapping[str, Any]) -> tuple[RNGTracker, str]:
    """The random state and the next split of a pickled grid, which is always in mode None."""
    rng = RNGTracker(state["_seed"], state["_parameters"], state["_streams"], state["_calls"])
    return rng, state["_next_split"]
