"""Reads the files and modules that the command is given."""

from __future__ import annotations

import importlib
import logging
import re
import sys
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram


def import_module(name: str) -> None:
    sys.path.insert(0, "")  # as `python -m` would, so that a file beside the model is found
    try:
        importlib.import_module(name)
    finally:
        sys.path.remove("")


def is_archive(path: Path) -> bool:
    with path.open("rb") as opened:
        return opened.read(2) == b"PK"


def read_program(path: Path) -> ExportedProgram:
    advice = "write one with torch.export.save(torch.export.export(model, inputs), path)"
    if not is_archive(path):
        raise ValueError(f"{path} is not an exported program: {advice}")
    try:
        with zipfile.ZipFile(path) as archive:  # torch does not look at the checksums
            # What is left of a truncated archive may end in a whole one that it holds.
            starts = [entry.header_offset for entry in archive.infolist()]
            is_whole = 0 in starts and archive.testzip() is None
    except (zipfile.BadZipFile, OSError):
        is_whole = False
    if not is_whole:
        raise ValueError(f"{path} is truncated or damaged: copy or export it again")
    # torch logs the true cause with a traceback, and then raises an error that does not name it.
    log, causes = logging.getLogger("torch.export"), list[object]()

    def note(record: logging.LogRecord) -> bool:
        causes.extend(record.exc_info[1:2] if record.exc_info else [])
        return False

    log.addFilter(note)
    try:
        with path.open("rb") as opened:
            return torch.export.load(opened)
    except Exception as error:  # a damaged archive fails in many ways, and all mean the same
        cause: Any = [*causes, error][0]
        summary = str(cause.__cause__ or cause).strip().partition("\n")[0]
        # An output's class, as Transformers' are, is registered when its module is imported.
        unknown = re.search(r"Deserializing ([\w.]+)\.\w+ in pytree is not registered", summary)
        if unknown and unknown[1] not in sys.modules:
            import_module(unknown[1])
            return read_program(path)
        raise ValueError(
            f"torch {torch.__version__} cannot read {path} as an exported program ({summary}). "
            f"If it has operators of your own, name their module with --import; else {advice}"
        ) from error
    finally:
        log.removeFilter(note)


def read_calibration(path: Path) -> Any:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except FileNotFoundError:
        raise
    except Exception as error:  # as above
        raise ValueError(
            f"{path} cannot be read as calibration data: write it with "
            "torch.save([(batch,) for batch in batches], path)"
        ) from error
