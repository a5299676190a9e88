"""Gives memory and initial values to a model that was built on the meta device."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, TypeVar

import torch
from torch import nn
from torch.distributed.tensor import DTensor
from torch.overrides import TorchFunctionMode

from .. import _checks
from .._dtensor import GridTensor, assign, gather, is_metadata, local_data, replace_tensors
from .._grid import Grid, context_of
from .._layers import Layer, grid_of_parameters, initialized_names, parameter_device
from .._rng import seeded
from .._torch_compat import dtensor_from_spec, reset_method, spec_of, tree_map_only
from ._forward import runtime_of

_Module = TypeVar("_Module", bound=nn.Module)


def materialize(model: _Module, device: torch.device | str | int | None = None) -> _Module:
    """Give the parameters and buffers that are on the meta device memory and initial values.

    This package's layers get the values that they would have had on a real device, and each rank
    fills only its shards. Other modules run their `reset_parameters`, or Transformers'
    initialization, one whole module at a time, seeded from the grid. Tied weights stay tied.

    Args:
        model: A model of this package's layers, one from `parallelize`, or any other module.
        device: Where to put the tensors; by default the grid's device.

    Returns:
        `model`, changed in place. Build the optimizer afterwards.

    Raises:
        ValueError: No module has a way to initialize some tensor. The model is left as it was.

    Examples:
        >>> import torch, pentad.parallel_layers as pl
        >>> with torch.device("meta"):
        ...     table = pl.Embedding(7, 4)
        ...     model = torch.nn.Sequential(table, pl.Classifier(4, 7, weight=table.weight))
        >>> model = pl.materialize(model, "cpu")
        >>> model[1].weight is model[0].weight, model[1].weight.device.type
        (True, 'cpu')
    """
    _checks.module("model", model)
    target = parameter_device(grid_of(model) or Grid(seed=0), device)
    if target.type == "meta":
        raise ValueError("the device is meta, which holds no values; pass a real device")
    allocate(model, target)
    return model


def allocate(model: nn.Module, device: torch.device, loaded: Iterable[str] = ()) -> None:
    """Materialize, leaving to the caller the tensors that are named in `loaded`."""
    originals = replace_tensors(model, lambda t: _zeros(t, device) if t.is_meta else t)
    tensors = _named_tensors(model)
    owed = set(originals) - {tensors[name] for name in loaded}
    for layer in model.modules():
        if isinstance(layer, Layer):
            own = {getattr(layer, name) for name in initialized_names(layer)}
            if own & owed:
                _reset_only(layer, owed)
            owed -= own
    owed -= _initialize(model, owed, grid_of(model))
    if unset := [name for name, tensor in _named_tensors(model).items() if tensor in owed]:
        replace_tensors(model, lambda t: originals.get(t, t))
        raise ValueError(
            f"nothing initializes {', '.join(unset[:4])}; set it in a reset_parameters method of "
            "its module, or build it on a real device"
        )


def _reset_only(layer: Layer, owed: set[torch.Tensor]) -> None:
    kept = {p: local_data(p).clone() for p in layer.parameters(recurse=False) if p not in owed}
    layer.reset_parameters()
    for parameter, value in kept.items():
        local_data(parameter).copy_(value)


def _initialize(model: nn.Module, owed: set[torch.Tensor], grid: Grid | None) -> set[torch.Tensor]:
    """Run the initializers of other modules than ours, children first; return what they touched."""
    touched: set[torch.Tensor] = set()
    known = set(_named_tensors(model).values())
    for index, (module, steps) in enumerate(_initializers(model, None, set())):
        # A tied weight belongs to the first module that holds it.
        taken = touched & {*module.parameters(recurse=False)} - _of_children(module)
        writable = owed & set(_named_tensors(module).values()) - taken
        if not steps or not writable:
            continue
        seeding = seeded(context_of(grid).rng.key("module", index)) if grid else nullcontext()
        with seeding, torch.no_grad(), _WholeCopies(known) as copies:
            for step in steps:
                step()
        for tensor, value in copies.items():
            if tensor in writable:
                assign(tensor, value)
                touched.add(tensor)
    return touched


def _initializers(
    module: Any, family: Callable[[nn.Module], None] | None, seen: set[nn.Module]
) -> Iterator[tuple[nn.Module, list[Callable[[], None]]]]:
    if module in seen or isinstance(module, Layer):
        return
    seen.add(module)
    if hasattr(module, "base_model_prefix"):  # a Transformers model initializes all its modules
        family = getattr(module, "_init_weights", family)
    for child in module.children():
        yield from _initializers(child, family, seen)
    own = reset_method(module)
    yield module, [step for step in (own, partial(family, module) if family else None) if step]


class _WholeCopies(TorchFunctionMode):
    """Hands an initializer a whole copy on the CPU of each of the model's tensors that it uses."""

    def __init__(self, known: set[torch.Tensor]) -> None:
        super().__init__()
        self._known = {id(tensor) for tensor in known}
        self._copies: dict[torch.Tensor, torch.Tensor] = {}

    def items(self) -> Iterable[tuple[torch.Tensor, torch.Tensor]]:
        """Each tensor that was used, with its copy."""
        return self._copies.items()

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if not is_metadata(func):
            args, kwargs = tree_map_only(torch.Tensor, self._copy, (args, kwargs))
        return func(*args, **(kwargs or {}))

    def _copy(self, tensor: torch.Tensor) -> torch.Tensor:
        if id(tensor) not in self._known:
            return tensor
        if tensor not in self._copies:
            self._copies[tensor] = gather(tensor).detach().to("cpu", copy=True)
        return self._copies[tensor]


def _zeros(like: torch.Tensor, device: torch.device) -> torch.Tensor:
    local = torch.zeros(local_data(like).shape, dtype=like.dtype, device=device)
    if isinstance(like, GridTensor):
        return GridTensor.of(local, spec_of(like), like.converter)
    return dtensor_from_spec(local, spec_of(like), DTensor) if isinstance(like, DTensor) else local


def _named_tensors(module: nn.Module) -> dict[str, torch.Tensor]:
    buffers = dict(module.named_buffers(remove_duplicate=False))
    return buffers | dict(module.named_parameters(remove_duplicate=False))


def _of_children(module: nn.Module) -> set[torch.Tensor]:
    return {parameter for child in module.children() for parameter in child.parameters()}


def grid_of(model: nn.Module) -> Grid | None:
    """The grid that a model was parallelized or built on."""
    for module in model.modules():
        if runtime := runtime_of(module):
            return runtime.grid
        if grid := grid_of_parameters(module):
            return grid
    return None
