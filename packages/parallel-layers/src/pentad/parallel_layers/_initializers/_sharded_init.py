"""Fills a rank's shard of a parameter with its part of the one whole initial value."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from .._rng import flat_positions, global_indices, seeded, uniform_at
from .._sharding import DimSharding, Layout, MeshPosition, replicated, shape_of

Initializer = Callable[..., Any]
Quantile = Callable[[torch.Tensor, int | None, int | None], torch.Tensor]

_ELEMENTS_AT_ONCE = 1 << 17  # keeps the float64 temporaries in cache


class Distribution:
    """A built-in initializer. It maps uniform numbers to values, so a shard can be drawn alone."""

    def __init__(self, text: str, quantile: Quantile) -> None:
        self._text = text
        self.quantile = quantile

    def __call__(
        self, tensor: torch.Tensor, fan_in: int | None = None, fan_out: int | None = None
    ) -> torch.Tensor:
        """Fill a tensor in place, with a key from torch's generator."""
        target = tensor.detach()
        # Drawn through the tensor, so that on a grid all ranks get rank 0's key.
        like = target.new_empty((), dtype=torch.int64, device="cpu")
        key = int(torch.randint_like(like, 2**62))
        whole = target
        if isinstance(target, DTensor):
            whole = torch.empty(target.shape, dtype=target.dtype, device=target.device)
        fill(self, whole, MeshPosition((), ()), replicated(whole.shape), key, fan_in, fan_out)
        if whole is not target:
            target.copy_(whole)
        return tensor

    def __repr__(self) -> str:
        return self._text


def fill(
    initializer: Initializer,
    local: torch.Tensor,
    position: MeshPosition,
    layout: Layout,
    key: int,
    fan_in: int | None,
    fan_out: int | None,
) -> None:
    """Overwrite `local`, a shard in `layout`."""
    if not isinstance(initializer, Distribution):
        tensor = torch.zeros(shape_of(layout), dtype=local.dtype, device="cpu")
        fans = {"fan_in": fan_in} if fan_out is None else {"fan_in": fan_in, "fan_out": fan_out}
        with seeded(key), torch.no_grad():
            returned = initializer(tensor, **fans)
        if isinstance(returned, torch.Tensor) and returned.shape == tensor.shape:
            tensor = returned.detach()
        local.copy_(tensor[position.slices(layout)])
    elif local.numel():
        if not layout:
            local, layout = local.unsqueeze(0), (DimSharding(1),)
        first, *rest = global_indices(position, layout, local.device)
        rows = max(1, _ELEMENTS_AT_ONCE // math.prod(local.shape[1:]))
        for part, index in zip(local.split(rows), first.split(rows), strict=True):
            numbers = uniform_at(key, flat_positions([index, *rest], shape_of(layout)))
            part.copy_(initializer.quantile(numbers, fan_in, fan_out))
