"""`full_state_dict` and `save_pretrained`."""

import os
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor

from .. import _checks
from .._dtensor import gather
from .._modules import is_peft_model, is_transformers_model
from .._transport import meet
from . import _safetensors_writer

_PATIENCE_SECONDS = 20.0
# The grid decides which rank writes, and Transformers 5 itself writes only safetensors.
_METHOD_OPTIONS = {"state_dict", "is_main_process", "safe_serialization", "timeout"}


def full_state_dict(model: nn.Module, *, timeout: float = _PATIENCE_SECONDS) -> dict[str, Any]:
    """Return the model's `state_dict` with whole plain tensors on the CPU, on every rank.

    Every rank must call it. Any one may then `torch.save` the result, which loads into the same
    model in any mode, and into its torch.nn twin. Tied weights stay one tensor.

    Args:
        model: A model of this package's layers, one from `parallelize`, or any other module.
        timeout: The seconds that rank 0 waits for the other ranks to make this call.

    Raises:
        RuntimeError: Some rank did not make the call.

    Examples:
        >>> import pentad.parallel_layers as pl
        >>> {name: list(t.shape) for name, t in pl.full_state_dict(pl.Linear(3, 2)).items()}
        {'weight': [2, 3], 'bias': [2]}
    """
    state, _ = _state_on_all_ranks(model, "full_state_dict", timeout)
    wholes: dict[int, torch.Tensor] = {}
    for name, value in list(state.items()):
        if isinstance(value, torch.Tensor):
            if id(value) not in wholes:
                wholes[id(value)] = gather(value.detach()).to("cpu", copy=True)
            state[name] = wholes[id(value)]
    return state


def save_pretrained(
    model: nn.Module, folder: str | os.PathLike[str], *, timeout: float = _PATIENCE_SECONDS
) -> None:
    """Write `model.safetensors`, and a Transformers model's configuration, for `from_pretrained`.

    Every rank must call it. The weights are gathered one at a time, and the grid's rank 0 writes
    them, so no rank holds the whole model. The files are complete when the call returns on any
    rank. Of tied weights, one is stored. Of a PEFT model, only the adapters are written.

    Args:
        model: A model of this package's layers, one from `parallelize`, or any other module.
        folder: Is made if need be. Files of the same names are replaced.
        timeout: The seconds that rank 0 waits for the other ranks to make this call.

    Raises:
        RuntimeError: Some rank did not make the call.

    Examples:
        >>> import os, tempfile, pentad.parallel_layers as pl
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     pl.save_pretrained(pl.Linear(3, 2), folder)
        ...     os.listdir(folder)
        ['model.safetensors']
    """
    _checks.module("model", model)
    model, path = getattr(model, "_orig_mod", model), Path(folder).expanduser()  # torch.compile's
    if is_peft_model(model):
        _save_adapters(model, path, timeout=timeout)
        return
    state, mesh = _state_on_all_ranks(model, "save_pretrained", timeout)
    if path.is_file():
        raise NotADirectoryError(f"{path} is a file; pass a folder")
    tensors = _stored_once(model, state)
    start = _safetensors_writer.header(tensors)
    with ExitStack() as stack:
        file = None
        if _writes(mesh):
            path.mkdir(parents=True, exist_ok=True)
            # Replicas may write one folder at once, and a crash must leave the old files whole.
            draft = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=".", dir=path)))
            file = stack.enter_context((draft / "model.safetensors").open("wb"))
            file.write(start)
        for tensor in tensors.values():
            whole = gather(tensor.detach())
            if file is not None:
                _safetensors_writer.append(file, whole)
            del whole
        if file is not None:
            file.close()
            _save_configuration(model, draft)
            for finished in list(draft.iterdir()):
                finished.replace(path / finished.name)
    if mesh is not None:
        meet(mesh, "the end of save_pretrained")


def guard_save_pretrained(model: Any) -> None:
    """Have a sharded Transformers or PEFT model's `save_pretrained` method save whole weights."""
    if is_transformers_model(model):
        model.save_pretrained = partial(_save_pretrained_method, model)
    elif is_peft_model(model):
        model.save_pretrained = partial(_save_adapters, model)


def _save_adapters(model: Any, save_directory: Any, *args: Any, **options: Any) -> None:
    save = partial(type(model).save_pretrained, model, os.fspath(save_directory), *args)
    timeout, given = options.pop("timeout", _PATIENCE_SECONDS), options.get("state_dict")
    if given is not None and not any(isinstance(value, DTensor) for value in given.values()):
        save(**options)
        return
    _, mesh = _state_on_all_ranks(model, "save_pretrained", timeout)
    save(**options | {"is_main_process": _writes(mesh)})  # PEFT all-gathers what it saves
    if mesh is not None:
        meet(mesh, "the end of save_pretrained")


def _writes(mesh: DeviceMesh | None) -> bool:
    return mesh is None or not any(mesh.get_coordinate() or ())


def _save_pretrained_method(model: Any, save_directory: str, *args: Any, **options: Any) -> None:
    state = options.get("state_dict", args[1] if len(args) > 1 else None)
    if state is not None and not any(isinstance(value, DTensor) for value in state.values()):
        type(model).save_pretrained(model, save_directory, *args, **options)
    elif others := sorted(options.keys() - _METHOD_OPTIONS) or args[1:]:
        raise TypeError(
            f"save_pretrained of a sharded model cannot take {others}; call "
            "full_state_dict(model) on every rank, and pass the result as state_dict="
        )
    else:
        save_pretrained(model, save_directory, timeout=options.get("timeout", _PATIENCE_SECONDS))


def _state_on_all_ranks(
    model: nn.Module, what: str, timeout: float
) -> tuple[dict[str, Any], DeviceMesh | None]:
    _checks.module("model", model)
    timeout = _checks.positive("timeout", timeout)
    state = model.state_dict(keep_vars=True)
    if empty := [name for name, value in state.items() if getattr(value, "is_meta", False)]:
        raise ValueError(f"{empty[0]} is on the meta device; call materialize before {what}")
    meshes = [value.device_mesh for value in state.values() if isinstance(value, DTensor)]
    mesh = max(meshes, key=lambda mesh: mesh.size(), default=None)
    if mesh is not None:
        meet(mesh, what, timeout)
    return state, mesh


def _stored_once(model: nn.Module, state: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    """Each tensor under the name that Transformers ties the others to, widest dtype first."""
    copies = getattr(model, "all_tied_weights_keys", None) or ()
    ignored = getattr(model, "_keys_to_ignore_on_save", None) or ()
    names: dict[int, str] = {}
    for name in sorted(state, key=lambda name: name in copies):
        if not isinstance(state[name], torch.Tensor):
            raise TypeError(f"{name} is no tensor, as safetensors needs; use full_state_dict")
        if name not in ignored:
            names.setdefault(id(state[name]), name)
    aligned = sorted(names.values(), key=lambda name: -state[name].element_size())
    return {name: state[name] for name in aligned}


def _save_configuration(model: Any, folder: Path) -> None:
    if is_transformers_model(model):
        model.config.dtype = model.dtype
        model.config.architectures = [type(model).__name__.removeprefix("FSDP")]
        model.config.save_pretrained(folder)
        if model.can_generate():
            model.generation_config.save_pretrained(folder)
