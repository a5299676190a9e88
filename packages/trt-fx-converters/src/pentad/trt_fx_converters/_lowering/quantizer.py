"""Places Q/DQ layers. A program is walked twice: to list the sites, then with a plan for them.

As NVIDIA's guide has it, both operands of a product with a weight are quantized, and so is the
residual input of an addition that follows a quantized convolution, so that the three fuse.
Attention gets none, and runs in float16, where TensorRT has fused kernels for it.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import torch

from .._layers import quantization
from .._layers.movement import along
from .._layers.quantization import Axes, StoredWeight
from .._layers.value import Value
from .._ranges import Range
from .._trt import ITensor


@dataclasses.dataclass(eq=False)
class Site:
    """A product, or a residual addition, in the float network.

    Attributes:
        names: those of its module, and of its node.
        declared: the type of its result in the model.
        tensors: its floating-point operands and its result, whose sizes decide its type.
        x: the activation that may be quantized.
        ports: copies of `x` and of the weight, which only this site's layer reads.
        after: for a residual addition, the convolution that it follows.
    """

    names: tuple[str, str]
    declared: torch.dtype = torch.float32
    tensors: list[Value] = dataclasses.field(default_factory=list)
    is_attention: bool = False
    x: ITensor | None = None
    weight: torch.Tensor | None = None
    axes: Axes = Axes(None)  # noqa: RUF009
    ports: tuple[ITensor, ...] = ()
    after: Site | None = None


class Activation(NamedTuple):
    """How to quantize one tensor. `limit` is given the range that is known for it, if any."""

    storage: torch.dtype
    limit: Callable[[Range | None], float]
    smoothing: torch.Tensor | None = None  # what each channel is divided by first


class Recipe(NamedTuple):
    """What one site gets. With neither part, it stays in float."""

    dtype: torch.dtype
    activation: Activation | None = None
    weight: StoredWeight | None = None


class Plan(NamedTuple):
    recipes: list[Recipe]  # one for each site, in order
    ranges: dict[str, Range]  # of the nodes' results, as calibration saw them


class Quantizer:
    """Without a plan it lists the sites, and quantizes nothing."""

    def __init__(self, plan: Plan | None = None) -> None:
        self.plan = plan
        self.sites: list[Site] = []

    @property
    def _recipe(self) -> Recipe:
        return self.plan.recipes[len(self.sites) - 1] if self.plan else Recipe(torch.float32)

    def begin(self, site: Site) -> torch.dtype:
        """Opens the site of a product, and gives the type that it computes in."""
        self.sites.append(site)
        return self._recipe.dtype

    def operands(self, x: Value, weight: Value, axes: Axes) -> tuple[Value, Value]:
        site, recipe = self.sites[-1], self._recipe
        site.weight, site.axes = weight.constant, axes
        if self.plan is None:
            site.x = x.trt
            x, weight = _copy(x), _copy(weight)
            site.ports = (x.trt, weight.trt)
        elif recipe.weight is not None:
            weight = quantization.stored_weight(x.network, recipe.weight, x.dtype)
        x = _quantized(x, recipe.activation, axes.channels)
        if (
            recipe.activation
            and recipe.weight
            and (recipe.weight.is_int4 or recipe.weight.steps.dtype != recipe.activation.storage)
        ):
            # TensorRT multiplies only like with like, so the weight takes the activation's type.
            largest = float(recipe.weight.dequantized().abs().max())
            weight = quantization.round_trip(weight, largest, recipe.activation.storage)
        return x, weight

    def residual(
        self, names: tuple[str, str], pair: tuple[Value, Value], follows: list[Site | None]
    ) -> tuple[Value, Value]:
        """The operands of an addition. `follows` has the convolution that gave each, if any."""
        (a, b), (first, second) = pair, follows
        skip = b if first else a
        self.sites.append(site := Site(names, x=skip.trt, after=first or second))
        if self.plan is None:
            skip = _copy(skip)
            site.ports = (skip.trt,)
        skip = _quantized(skip, self._recipe.activation, None)
        return (a, skip) if first else (skip, b)


def _copy(x: Value) -> Value:
    copy = x.result(x.network.trt.add_identity(x.trt))
    copy.shape = x.shape
    return copy


def _quantized(x: Value, activation: Activation | None, channels: int | None) -> Value:
    if activation is None:
        return x
    storage, limit, smoothing = activation

    def make() -> Value:
        if smoothing is None or channels is None:
            known = x.network.range_of(x.trt)
            return quantization.round_trip(x.to(torch.float32), limit(known), storage)
        factors = along(Value(x.network, 1 / smoothing), channels % x.rank, x.rank)
        return quantization.round_trip(x * factors, limit(None), storage)

    return x.shared(("quantized", id(activation)), make)
