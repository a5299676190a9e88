"""What all layers share: a grid, parameters laid out on it, and the way in and out."""

from collections import Counter
from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import nn

from .._dtensor import (
    DTensorConverter,
    GridTensor,
    accept_whole_tensors,
    local_data,
    position_of,
    stored_layout,
)
from .._grid import Grid, GridContext, context_of, resolve_grid
from .._initializers import Initializer, fill
from .._ops import LocalShard, redistribute, refuse_transforms
from .._sharding import DimSharding, Layout, axes_of, dtensor_compatible
from .._torch_compat import eager, outside_selective_checkpointing, own_buffers, own_parameters

Device = torch.device | str | int | None
_Forward = TypeVar("_Forward", bound=Callable[..., Any])


class Fans(NamedTuple):
    """What an initializer is told about the whole layer."""

    fan_in: int | None = None
    fan_out: int | None = None


class InitSpec(NamedTuple):
    """How to give one parameter its initial value."""

    initializer: Initializer
    key: int
    fan_in: int | None
    fan_out: int | None


class Layer(nn.Module):
    """A module on a grid. Without one, it gets a private grid in mode None."""

    def __init__(self, grid: Grid | None) -> None:
        super().__init__()
        self._grid = resolve_grid(grid) or Grid()
        self._recipes: dict[str, InitSpec] = {}
        self.register_load_state_dict_pre_hook(accept_whole_tensors)

    def reset_parameters(self) -> None:
        """Give this layer's own parameters their initial values, which the grid's seed fixes."""
        for name, (initializer, key, fan_in, fan_out) in self._recipes.items():
            parameter = getattr(self, name)
            if not parameter.is_meta:
                position, layout = position_of(parameter), stored_layout(parameter)
                fill(initializer, local_data(parameter), position, layout, key, fan_in, fan_out)

    @property
    def _context(self) -> GridContext:
        return context_of(self._grid)

    def _new_parameter(
        self,
        name: str,
        layout: Layout,
        initializer: Initializer,
        fans: Fans,
        dtype: torch.dtype | None,
        device: Device,
    ) -> nn.Parameter:
        """Make the parameter that will be called `name`. `_finish` gives it its values."""
        if not callable(initializer):
            raise TypeError(
                f"the initializer of {name} is a {type(initializer).__name__}; pass a callable "
                "f(tensor, fan_in=None, fan_out=None), such as init.normal_()"
            )
        context, layout = self._context, dtensor_compatible(layout)
        shape = context.transport.position.local_shape(layout)
        local = torch.empty(shape, dtype=dtype, device=parameter_device(self._grid, device))
        self._recipes[name] = InitSpec(initializer, context.rng.parameter_key(), *fans)
        return nn.Parameter(context.converter.as_dtensor(local, layout))

    def _new_bias(
        self,
        wanted: bool,
        sharding: DimSharding,
        initializer: Initializer,
        fan_in: int,
        dtype: torch.dtype | None,
        device: Device,
    ) -> nn.Parameter | None:
        """Make the parameter that will be called "bias", if there is to be one."""
        self.register_parameter("bias", None)
        if not wanted:
            return None
        return self._new_parameter("bias", (sharding,), initializer, Fans(fan_in), dtype, device)

    def _describe(self, *names: str) -> str:
        """List attributes for `extra_repr`, and of tensors only whether they exist."""
        texts = []
        for name in names:
            value = getattr(self, name)
            if name in own_parameters(self) or name in own_buffers(self):
                value = value is not None
            if value or name not in ("gather_output", "skip_bias_add"):
                texts.append(f"{name}={value!r}")
        return ", ".join(texts)

    def _finish(self) -> None:
        """End a constructor: initialize, and note the layer for the comparison between ranks."""
        self.reset_parameters()
        dtypes = "".join(f", {p.dtype}" for p in list(self.parameters(recurse=False))[:1])
        self._context.consistency.note(f"{type(self).__name__}({self.extra_repr()}{dtypes})")

    def _local(self, tensor: torch.Tensor) -> LocalShard:
        """The local shard of a tensor, in the layout that it has."""
        self._context.consistency.verify()
        return self._context.converter.to_local(tensor)

    def _optional_local(self, tensor: torch.Tensor | None) -> LocalShard | None:
        return None if tensor is None else self._local(tensor)

    def _sharded_local(self, tensor: torch.Tensor) -> LocalShard:
        """Take a tensor as it is, or in the layout between blocks if it is not yet sharded."""
        shard = self._local(tensor)
        if axes_of(shard.layout):
            return shard
        return redistribute(
            self._context.transport, shard, self._context.mode.activation(tensor.shape)
        )

    def _output(self, shard: LocalShard, gather_output: bool = False) -> torch.Tensor:
        converter = self._context.converter
        return converter.all_gather(shard) if gather_output else converter.from_local(shard)


def collective(forward: _Forward) -> _Forward:
    """Mark a layer's `forward`: on a grid it checks its inputs, and is never compiled."""

    @eager
    @outside_selective_checkpointing
    def on_grid(layer: Layer, converter: DTensorConverter, args: Any, kwargs: Any) -> Any:
        layer._context.consistency.verify()
        refuse_transforms(converter.transport)
        calls = vars(layer).setdefault("_calls", Counter())
        what = f"{type(layer).__name__} in {'training' if layer.training else 'evaluation'}"
        converter.inputs.sometimes(converter.transport, what, (args, kwargs), calls)
        return forward(layer, *args, **kwargs)

    @wraps(forward)
    def checked(layer: Layer, *args: Any, **kwargs: Any) -> Any:
        converter = layer._context.converter
        if converter.mesh is None:  # a loss without a grid takes that of its logits
            if not args or not isinstance(args[0], GridTensor):
                return forward(layer, *args, **kwargs)
            converter = args[0].converter
        return on_grid(layer, converter, args, kwargs)

    return cast(_Forward, checked)


def initialized_names(layer: Layer) -> list[str]:
    """The parameters that `layer.reset_parameters` fills: its own, less a tied weight."""
    return list(layer._recipes)


def grid_of_parameters(module: nn.Module) -> Grid | None:
    """The grid of one of our layers that made parameters of its own; else None."""
    return module._grid if isinstance(module, Layer) and module._recipes else None


def parameter_device(grid: Grid, device: Device) -> torch.device:
    """Where a parameter goes: `device`, else meta if that is torch's default, else the grid's."""
    if device is None:
        default = torch.get_default_device()
        return default if default.type == "meta" else grid.device
    chosen = torch.device(device)
    if grid.mesh is not None and chosen.type not in ("meta", grid.device.type):
        raise ValueError(
            f"device={str(chosen)!r}, but the grid's mesh is on {grid.device.type}; leave device "
            f"out, or give the grid a mesh on {chosen.type}"
        )
    return chosen
