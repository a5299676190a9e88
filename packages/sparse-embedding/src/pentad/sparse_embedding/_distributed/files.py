"""Keras files that every worker writes, as `ModelCheckpoint` has them do, maybe to one path."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras


def save_whole_files(model: keras.Model, rank: int) -> None:
    """Makes the model write a draft and rename it, so that no two workers write into one file."""
    for name in "save", "save_weights":
        if name not in vars(model):
            vars(model)[name] = functools.partial(_save_by_draft, getattr(model, name), rank)


def _save_by_draft(
    save: Callable[..., Any],
    rank: int,
    filepath: Any,
    overwrite: bool = True,
    *args: Any,
    **kw: Any,
) -> None:
    local = isinstance(filepath, str | os.PathLike) and "://" not in str(filepath)
    # The other arguments ask for a prompt, a folder or several files.
    if args or kw or not (overwrite and local and str(filepath).endswith((".keras", ".h5"))):
        save(filepath, overwrite, *args, **kw)
        return
    path = Path(filepath)
    draft = path.with_name(f".worker-{rank}.{path.name}")
    try:
        save(str(draft))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
