"""Runs the layers inside a block: on local shards, or as modules where someone would notice."""

from collections.abc import Sequence

from torch import nn

from .._grid import GridContext
from .._ops import LocalShard, redistribute, sharded_matmul
from .._sharding import DimSharding, Layout, WeightSpec, matmul_schedule, shape_of
from .._torch_compat import hooks_of
from ._linear import Linear


def must_be_called(layer: nn.Module, built_as: type[nn.Module]) -> bool:
    """Whether a layer has a hook, or another module has taken its place."""
    return type(layer) is not built_as or next(hooks_of(layer), None) is not None


def call_on_shard(
    context: GridContext, layer: nn.Module, x: LocalShard, target: Layout
) -> LocalShard:
    """Call a module on the tensor that `x` is a shard of, and give its output in `target`."""
    converter, transport = context.converter, context.transport
    chunked = tuple(DimSharding(own.size, own.axes) for own in x.layout)  # as a DTensor must be
    y = layer(converter.from_local(redistribute(transport, x, chunked)))
    if y.shape != shape_of(target):
        raise ValueError(
            f"a {type(layer).__name__} inside a block returned the shape {list(y.shape)}, but the "
            f"block needs {list(shape_of(target))}; build the block with the sizes that you want"
        )
    return redistribute(transport, converter.to_local(y), target)


def project(
    context: GridContext,
    split: str,
    x: LocalShard,
    layers: Sequence[Linear],
    outputs: Sequence[DimSharding],
    unit: int = 1,
) -> list[LocalShard]:
    """Apply linear layers to one input, in one matmul if nothing needs them to be called.

    Args:
        context: That of the block.
        split: `"column"` or `"row"`.
        x: The input.
        layers: The layers.
        outputs: The size of each one's output features, and the `unit` to shard them by.
        unit: That of the input's features.
    """
    pairs = list(zip(layers, outputs, strict=True))
    if not any(must_be_called(layer, Linear) for layer in layers):
        projections = [layer._projection(output.unit) for layer, output in pairs]
        return sharded_matmul(context.mode, context.transport, split, x, projections, unit)
    mode, shape = context.mode, shape_of(x.layout)
    specs = tuple(WeightSpec(mode.weight(y.size, shape[-1], split), y.unit) for y in outputs)
    targets = matmul_schedule(mode, split, shape, unit, specs).ys
    return [call_on_shard(context, layer, x, y) for layer, y in zip(layers, targets, strict=True)]
