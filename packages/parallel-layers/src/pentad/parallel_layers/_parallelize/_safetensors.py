"""Reads each rank's slices from safetensors files."""

import json
import math
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from .._dtensor import local_data, position_of, stored_layout
from .._sharding import Index
from ._checkpoint_names import Place, translator


class _Source(NamedTuple):
    """A saved tensor, and the part of one of the model's that it fills."""

    file: Path
    key: str
    start: tuple[int, ...]
    shape: tuple[int, ...]


class Weights:
    """The tensors in a file, an index or a folder, by the names that `model` has for them."""

    def __init__(self, path: Path, model: nn.Module, strict: bool) -> None:
        self._sources: dict[str, dict[tuple[int, ...], _Source]] = {}
        state = model.state_dict(keep_vars=True)
        state = {name: value for name, value in state.items() if isinstance(value, torch.Tensor)}
        translate, unused = translator(model, state), []
        for file in _files(path):
            with _opened(file) as reader:
                for key in reader.keys():  # noqa: SIM118 (a reader is no mapping)
                    if (place := translate(key)) is not None:
                        shape = reader.get_slice(key).get_shape()
                        self._add(place, state[place.name], file, key, shape)
                    else:
                        unused.append(key)
        for name, sources in self._sources.items():
            if (held := sum(math.prod(s.shape) for s in sources.values())) < state[name].numel():
                raise ValueError(
                    f"{path} holds only {held} of the {state[name].numel()} values of {name}; "
                    "pass a checkpoint with all of the model's experts"
                )
        found = {id(state[name]) for name in self._sources}
        missing = [name for name, tensor in state.items() if id(tensor) not in found]
        if missing and (strict or not found):
            raise ValueError(
                f"{path} lacks {_some(missing)}"
                + (f", and holds {_some(unused)} instead" if unused else "")
                + "; pass this model's weights, or strict=False to load those that are there"
            )
        expected = getattr(model, "_keys_to_ignore_on_load_unexpected", None) or ()
        if unused := [key for key in unused if not any(re.search(p, key) for p in expected)]:
            warnings.warn(f"the model does not use {_some(unused)} of {path}", stacklevel=3)

    def names(self) -> Iterable[str]:
        """The names that `load` fills."""
        return self._sources.keys()

    def load(self, model: nn.Module) -> None:
        """Copy this rank's slice of each tensor into the model."""
        state = model.state_dict(keep_vars=True)
        by_file: dict[Path, list[tuple[torch.Tensor, _Source]]] = {}
        for name, sources in self._sources.items():
            for source in sources.values():
                by_file.setdefault(source.file, []).append((state[name], source))
        for file, wanted in by_file.items():
            with _opened(file) as reader:
                for tensor, source in wanted:
                    for saved, local in _overlaps(tensor, source):
                        piece = reader.get_slice(source.key)
                        index = saved[len(saved) - len(piece.get_shape()) :]
                        values = piece[index] if index else reader.get_tensor(source.key)
                        local_data(tensor)[local].copy_(values)

    def _add(
        self, place: Place, tensor: torch.Tensor, file: Path, key: str, shape: list[int]
    ) -> None:
        start, size = place.box(tensor.shape)
        stacked = place.expert is not None
        if shape != list(size[stacked:]) or (stacked and start[0] >= len(tensor)):
            raise ValueError(
                f"{key} in {file} has shape {shape}, but the model's {place.name} has "
                f"{list(tensor.shape)}; build the model with the sizes that it was saved with"
            )
        sources = self._sources.setdefault(place.name, {})
        if (first := sources.setdefault(start, _Source(file, key, start, size)).file) != file:
            raise ValueError(f"{key} is in both {first} and {file}; pass one file or an index")


def _overlaps(tensor: torch.Tensor, source: _Source) -> Iterator[tuple[Index, Index]]:
    """Yield what this rank needs of a source, as an index into it and one into the shard."""
    for box in position_of(tensor).boxes(stored_layout(tensor)):
        saved, local = [], []
        for held, at, start, size in zip(*box, source.start, source.shape, strict=True):
            low, high = max(held.start, start), min(held.stop, start + size)
            saved.append(slice(low - start, high - start))
            local.append(slice(low - held.start + at.start, high - held.start + at.start))
        if all(part.start < part.stop for part in saved):
            yield tuple(saved), tuple(local)


def _files(path: Path) -> list[Path]:
    if path.is_dir():
        usual = [path / "model.safetensors", *sorted(path.glob("*.safetensors.index.json"))]
        if chosen := next((file for file in usual if file.is_file()), None):
            return _files(chosen)
        if files := sorted(path.glob("[!.]*.safetensors")):
            return files
        raise FileNotFoundError(f"{path} holds no .safetensors file; save the weights as one")
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist; pass a local file or folder of weights")
    if path.suffix != ".json":
        return [path]
    try:
        names = sorted(set(json.loads(path.read_bytes())["weight_map"].values()))
        files = [path.parent / name for name in names]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is no safetensors index with a weight_map: {error!r}") from error
    if absent := [file.name for file in files if not file.is_file()]:
        raise FileNotFoundError(f"{path} lists {_some(absent)}, not found beside it")
    return files


@contextmanager
def _opened(file: Path) -> Iterator[Any]:
    try:
        from safetensors import SafetensorError, safe_open
    except ImportError as error:
        raise ImportError(
            "weights= needs safetensors; install it, or this package's [safetensors] extra"
        ) from error
    try:
        reader = safe_open(file, "pt")
    except SafetensorError as error:
        raise ValueError(f"{file} is not a whole safetensors file: {error}") from error
    with reader:
        yield reader


def _some(names: list[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")
