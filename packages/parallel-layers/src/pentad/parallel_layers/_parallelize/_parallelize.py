"""Shards an existing model."""

import os
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import nn
from torch.distributed.tensor import DTensor

from .. import _checks
from .._dtensor import accept_whole_tensors, replace_tensors
from .._grid import Grid, GridContext, context_of
from .._layers import grid_of_parameters
from .._saving import guard_save_pretrained
from .._sharding import DimSharding, Layout, Mode, dtensor_compatible, replicated
from .._torch_compat import own_parameters
from ._accelerate import refuse_accelerate
from ._forward import Forward, runtime_of
from ._materialize import allocate
from ._pairs import Pair, is_transposed, pairs_in, structure_of
from ._runtime import Runtime
from ._safetensors import Weights

_Module = TypeVar("_Module", bound=nn.Module)


def parallelize(
    model: _Module,
    grid: Grid,
    *,
    weights: str | os.PathLike[str] | None = None,
    strict: bool = True,
) -> _Module:
    """Shard a torch or Transformers model over a grid, in place.

    Every linear layer and embedding is sharded, and the other parameters are replicated, all as
    DTensors. Inputs, outputs and `state_dict` keys stay as they were, and tied weights stay tied.
    Attention and MLP blocks of known models, and `Linear`, activation, `Linear` runs of an
    `nn.Sequential`, keep their hidden features sharded. Parameters keep their hooks,
    but are new objects, so build the optimizer afterwards.

    Rank 0's values are used. A model on the meta device stays there until `materialize`, unless
    `weights` is given.

    In training, the model's own dropout follows the grid's seed. Each forward pass also gives the
    grid's other ranks the state of rank 0's torch generator, so that they sample the same tokens.

    Args:
        model: The same architecture on every rank.
        grid: The ranks to shard it over.
        weights: A safetensors file, an index of such files, or a folder that holds either. Each
            rank reads only its own slices.
        strict: Refuse `weights` that lack some of the model's tensors. With False, those keep their
            values or, on the meta device, are initialized.

    Returns:
        `model`.

    Examples:
        >>> import torch, pentad.parallel_layers as pl
        >>> from torch import nn
        >>> dense = nn.Sequential(nn.Linear(4, 9), nn.GELU(), nn.Linear(9, 2))
        >>> pl.parallelize(dense, pl.Grid(None))(torch.ones(3, 4)).shape
        torch.Size([3, 2])
    """
    _check(model, grid, weights, strict)
    source = None if weights is None else Weights(Path(weights).expanduser(), model, strict)
    tensors = {**dict(model.named_buffers()), **dict(model.named_parameters())}
    context = context_of(grid)
    for name, tensor in tensors.items():
        context.consistency.note(
            f"{name} of shape {list(tensor.shape)} in {tensor.dtype}{' on meta' * tensor.is_meta}"
        )
    context.consistency.verify()

    pairs = {module: list(pairs_in(module)) for module in model.modules()}
    layouts = _layouts(context.mode, pairs)
    if grid.mesh is not None:
        replace_tensors(model, lambda tensor: _shard(context, tensor, layouts.get(id(tensor))))
    runtime = Runtime(grid)
    for module, own in pairs.items():
        module.register_load_state_dict_pre_hook(accept_whole_tensors)
        module.forward = Forward(runtime, module, own)
    for module, own in pairs.items():
        for pair in own:
            pair.structure = structure_of(module)
        if grid.mesh is not None:
            guard_save_pretrained(module)
    if grid.world_size > 1 and grid.device.type != "cpu":
        refuse_accelerate(model)
    if source is not None:
        allocate(model, grid.device, loaded=source.names())
        source.load(model)
    return model


def _check(model: nn.Module, grid: Grid, weights: object, strict: bool) -> None:
    _checks.module("model", model)
    if not isinstance(grid, Grid):
        raise TypeError(f"grid is a {type(grid).__name__}; pass a Grid")
    if weights is None and not strict:
        raise ValueError("strict=False needs weights; pass them, or leave strict out")
    if not isinstance(weights, str | os.PathLike | None):
        raise TypeError(
            f"weights is a {type(weights).__name__}; pass a path, or use load_state_dict"
        )
    for name, module in model.named_modules(prefix="model"):
        if runtime_of(module):
            raise ValueError(f"{name} has been parallelized already; pass a fresh model")
        if isinstance(module, torch.jit.ScriptModule):
            raise TypeError(f"{name} is TorchScript; pass the module that it was made from")
        if (own := grid_of_parameters(module)) and own.mesh != grid.mesh:
            raise ValueError(f"{name} is on {own!r}; build it with grid={grid!r}")
    for name, parameter in model.named_parameters():
        if nn.parameter.is_lazy(parameter):
            raise ValueError(f"{name} has no shape yet; run the model once before parallelize")
        if isinstance(parameter, DTensor) and parameter.device_mesh != grid.mesh:
            raise ValueError(f"{name} is on another mesh; call parallelize before fully_shard")


def _layouts(mode: Mode, pairs: dict[nn.Module, list[Pair]]) -> dict[int, Layout]:
    """The layout of each sharded parameter, by its id. Of tied layers, the first decides."""
    splits = {}
    for pair in (pair for own in pairs.values() for pair in own):
        splits.update(dict.fromkeys(pair.columns, pair.splits[0]) | {pair.row: pair.splits[1]})
    layouts: dict[int, Layout] = {}
    for module in pairs:
        weight, bias = (own_parameters(module).get(name) for name in ("weight", "bias"))
        is_table = isinstance(module, nn.Embedding) and module.max_norm is None
        if weight is None or weight.ndim != 2:
            continue
        if is_table or isinstance(module, nn.Linear) or is_transposed(module):
            order = -1 if is_transposed(module) else 1
            outputs, inputs = weight.shape[::order]
            # A layer with few outputs, such as a head, would leave most ranks nothing to hold.
            few = not is_table and outputs < min(
                inputs, mode.count(mode.axes("heads").features_out)
            )
            split = splits.get(module, "whole" if few else "column")
            layouts.setdefault(id(weight), mode.weight(outputs, inputs, split)[::order])
            if bias is not None and bias.shape == (outputs,):
                layouts.setdefault(id(bias), (DimSharding(outputs, mode.axes(split).features_out),))
    return layouts


def _shard(context: GridContext, tensor: Any, layout: Layout | None) -> torch.Tensor:
    """This rank's part of rank 0's tensor."""
    if isinstance(tensor, DTensor):
        return tensor
    value: torch.Tensor = tensor.detach()
    if not value.is_meta:
        value = value.to(context.device, copy=True, memory_format=torch.contiguous_format)
        context.transport.broadcast(value.view(-1), "a model's values")
    if not isinstance(tensor, nn.Parameter):
        return value
    layout = dtensor_compatible(layout or replicated(value.shape))
    local = value[context.transport.position.slices(layout)].clone()
    return context.converter.as_dtensor(local, layout)
