"""The names under which pickles of earlier releases look for what has since moved."""

from __future__ import annotations

import sys
from types import ModuleType

from ._partitioning import assemble, module, profile

_MOVED: dict[str, dict[str, object]] = {
    "_hybrid": {},
    "_hybrid.assemble": {"size_carrier": assemble.size_carrier},
    "_hybrid.module": {"CompiledModule": module.CompiledModule},
    "_hybrid.profile": {"Rules": profile.ShapeConstraints},
}

for _name, _members in _MOVED.items():
    _alias = ModuleType(f"{__package__}.{_name}")
    vars(_alias).update(_members)
    sys.modules[_alias.__name__] = _alias
