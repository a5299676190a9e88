"""Reads each rank's slices from safetensors files."""

import importlib
import json
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from .._dtensor import local_data, local_index


class _Source(NamedTuple):
    file: Path
    key: str


class Weights:
    """The tensors in a file, an index or a folder, by the names that `model` has for them."""

    def __init__(self, path: Path, model: nn.Module, strict: bool) -> None:
        self._path = path
        self._sources: dict[str, _Source] = {}
        state = model.state_dict(keep_vars=True)
        state = {name: value for name, value in state.items() if isinstance(value, torch.Tensor)}
        rename, unused = _renamer(model, state), []
        for file in _files(path):
            with _opened(file) as reader:
                for key in reader.keys():  # noqa: SIM118 (a reader is no mapping)
                    name = key if key in state else rename(key)
                    if name in state:
                        self._add(name, state[name], file, key, reader.get_slice(key).get_shape())
                    else:
                        unused.append(key)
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
        for file in dict.fromkeys(source.file for source in self._sources.values()):
            with _opened(file) as reader:
                for name, (source, key) in self._sources.items():
                    local, index = local_data(state[name]), local_index(state[name])
                    if source == file and local.numel():
                        local.copy_(
                            reader.get_slice(key)[index] if index else reader.get_tensor(key)
                        )

    def _add(self, name: str, tensor: torch.Tensor, file: Path, key: str, shape: list[int]) -> None:
        if shape != list(tensor.shape):
            raise ValueError(
                f"{key} in {file} has shape {shape}, but the model's {name} has "
                f"{list(tensor.shape)}; build the model with the sizes that it was saved with"
            )
        if self._sources.setdefault(name, _Source(file, key)).file != file:
            raise ValueError(
                f"{key} is in both {self._sources[name].file} and {file}; pass one file or an index"
            )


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


def _renamer(model: Any, state: Mapping[str, torch.Tensor]) -> Callable[[str], str]:
    """Translate a saved name as Transformers would, which renames layers between releases."""
    prefix, renamings = f"{getattr(model, 'base_model_prefix', '')}.", []
    if any(base.__name__ == "PreTrainedModel" for base in type(model).__mro__):
        try:
            mapping = importlib.import_module("transformers.conversion_mapping")
            transforms = mapping.get_model_conversion_mapping(model)
        except (ImportError, AttributeError):  # releases before 5 keep their names
            transforms = []
        # The other transforms change values, and what they would make is reported as missing.
        renamings = [each for each in transforms if not getattr(each, "operations", None)]

    def rename(key: str) -> str:
        for renaming in renamings:
            key = renaming.rename_source_key(key)[0]
        return next((n for n in (key, prefix + key, key.removeprefix(prefix)) if n in state), key)

    return rename


def _some(names: list[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")
