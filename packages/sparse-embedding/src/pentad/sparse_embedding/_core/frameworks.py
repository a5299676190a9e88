"""Which framework an import of the package is for."""

from __future__ import annotations

import importlib.util
import sys
import traceback


def wants_tensorflow(package: str) -> bool:
    """False while `package` is imported as the parent of its PyTorch front end, or for torch alone.

    Python runs a package before its submodule, and only the importer's frames tell which that is.
    """
    for frame, _ in traceback.walk_stack(sys._getframe()):
        importing = frame.f_code.co_name == "_find_and_load" and frame.f_locals.get("name")
        if f"{importing}.".startswith(f"{package}.torch."):
            return False
    return _is_installed("tensorflow") or not _is_installed("torch")


def _is_installed(module: str) -> bool:
    if module in sys.modules:
        return sys.modules[module] is not None
    return importlib.util.find_spec(module) is not None
