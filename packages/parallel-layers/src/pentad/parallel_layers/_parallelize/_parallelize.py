"""Shards an existing model."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

import torch
from torch import nn
from torch.distributed.tensor import DTensor

from .. import _checks
from .._grid import Grid, context_of
from .._layers import grid_of_parameters
from .._torch_compat import root_mesh
from ._accelerate import refuse_accelerate
from ._adapters import note_adapters, watch_for_adapters
from ._forward import runtime_of
from ._install import install
from ._materialize import allocate
from ._plan import sharding_plan
from ._runtime import Runtime
from ._safetensors import Weights

_Module = TypeVar("_Module", bound=nn.Module)


def parallelize(
    model: _Module,
    grid: Grid,
    *,
    weights: str | os.PathLike[str] | None = None,
    strict: bool = True,
    tp_plan: Mapping[str, str] | None = None,
    gather_logits: bool = True,
) -> _Module:
    """Shard a torch or Transformers model over a grid, in place.

    Every linear layer and embedding is sharded, and the other parameters are replicated, all as
    DTensors. Inputs, outputs and `state_dict` keys stay as they were, and tied weights stay tied.
    Attention and MLP blocks keep their heads and hidden features sharded, and fused experts are
    sharded by expert; `describe` shows the result. Parameters keep their hooks, but are new
    objects, so build the optimizer afterwards.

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
        tp_plan: Transformers' patterns and words, such as `{"layers.*.mlp.up_proj": "colwise",
            "layers.*.mlp.down_proj": "rowwise"}`. Only the layers that it names are paired. By
            default the model's own plan is used, and the pairs that its structure shows.
        gather_logits: With False, the logits are returned as a DTensor, so that no rank holds them
            all. A loss that the model computes from `labels` uses the shards in either case.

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
    context = context_of(grid)
    alone = grid.mesh is None or root_mesh(grid.mesh).size() == grid.mesh.size()
    plan = sharding_plan(model, context.mode, tp_plan, gather_logits, alone)
    source = None if weights is None else Weights(Path(weights).expanduser(), model, strict)
    tensors = {**dict(model.named_buffers()), **dict(model.named_parameters())}
    for name, tensor in tensors.items():
        context.consistency.note(
            f"{name} of shape {list(tensor.shape)} in {tensor.dtype}{' on meta' * tensor.is_meta}"
        )
    for name, module in model.named_modules():
        if module in plan.roles:
            context.consistency.note(f"{name} as {plan.roles[module].style}")
    context.consistency.verify()

    install(Runtime(grid, gather_logits), model, plan)
    note_adapters(model)
    watch_for_adapters()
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
