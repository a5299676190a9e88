"""What all layers share: a grid, parameters laid out on it, and the way in and out."""

from typing import NamedTuple

import torch
from torch import nn

from ._fill import Initializer, fill
from ._grid import Grid, resolve
from ._layout import Cut, Layout, axes_of, describable
from ._mappings import Block, relayout
from ._parameters import accept_whole_tensors, local_part, place_of, stored_layout

Device = torch.device | str | int | None


class _Recipe(NamedTuple):
    initializer: Initializer
    key: int
    fan_in: int | None
    fan_out: int | None


class Layer(nn.Module):
    """A module on a grid. Without one, it gets a private grid in mode None."""

    def __init__(self, grid: Grid | None) -> None:
        super().__init__()
        self._grid = resolve(grid) or Grid()
        self._recipes: dict[str, _Recipe] = {}
        self.register_load_state_dict_pre_hook(accept_whole_tensors)

    def reset_parameters(self) -> None:
        """Give this layer's own parameters their initial values, which the grid's seed fixes."""
        for name, (initializer, key, fan_in, fan_out) in self._recipes.items():
            parameter = getattr(self, name)
            if not parameter.is_meta:
                place, layout = place_of(parameter), stored_layout(parameter)
                fill(initializer, local_part(parameter), place, layout, key, fan_in, fan_out)

    def _new_parameter(
        self,
        name: str,
        layout: Layout,
        initializer: Initializer,
        fans: tuple[int | None, int | None],
        dtype: torch.dtype | None,
        device: Device,
    ) -> nn.Parameter:
        """Make the parameter that will be called `name`. `_finish` gives it its values."""
        if not callable(initializer):
            raise TypeError(
                f"the initializer of {name} is a {type(initializer).__name__}; pass a callable "
                "f(tensor, fan_in=None, fan_out=None), such as init.normal_()"
            )
        grid, layout = self._grid, describable(layout)
        shape = grid._transport.place.local_shape(layout)
        local = torch.empty(shape, dtype=dtype, device=parameter_device(grid, device))
        self._recipes[name] = _Recipe(initializer, grid._parameter_key(), *fans)
        return nn.Parameter(grid._edges.describe(local, layout))

    def _new_bias(
        self,
        wanted: bool,
        cut: Cut,
        initializer: Initializer,
        fan_in: int,
        dtype: torch.dtype | None,
        device: Device,
    ) -> nn.Parameter | None:
        """Make the parameter that will be called "bias", if there is to be one."""
        self.register_parameter("bias", None)
        if not wanted:
            return None
        return self._new_parameter("bias", (cut,), initializer, (fan_in, None), dtype, device)

    def _describe(self, *names: str) -> str:
        """List attributes for `extra_repr`, and of tensors only whether they exist."""
        texts = []
        for name in names:
            value = getattr(self, name)
            if name in self._parameters or name in self._buffers:
                value = value is not None
            if value or name not in ("gather_output", "skip_bias_add"):
                texts.append(f"{name}={value!r}")
        return ", ".join(texts)

    def _finish(self) -> None:
        """End a constructor: initialise, and note the layer for the comparison between ranks."""
        self.reset_parameters()
        dtypes = "".join(f", {p.dtype}" for p in list(self.parameters(recurse=False))[:1])
        if self._grid.mesh is not None:
            self._grid._built.append(f"{type(self).__name__}({self.extra_repr()}{dtypes})")

    def _block(self, tensor: torch.Tensor) -> Block:
        """Take a tensor in the layout that it has."""
        self._grid._check_models()
        return self._grid._edges.unwrap(tensor)

    def _optional(self, tensor: torch.Tensor | None) -> Block | None:
        return None if tensor is None else self._block(tensor)

    def _divided(self, tensor: torch.Tensor) -> Block:
        """Take a tensor as it is, or in the layout between blocks if it is not yet divided."""
        block = self._block(tensor)
        if axes_of(block.layout):
            return block
        return relayout(self._grid._transport, block, self._grid._mode.activation(tensor.shape))

    def _output(self, block: Block, gather_output: bool = False) -> torch.Tensor:
        edges = self._grid._edges
        return edges.whole(block) if gather_output else edges.wrap(block)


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
