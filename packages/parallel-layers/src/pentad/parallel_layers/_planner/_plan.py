"""Predicts what a transformer costs in each mode."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch

from .. import _checks
from .._sharding import AXIS_NAMES, Mode, mesh_shape
from ._cost_model import Costs


@dataclass(frozen=True)
class Estimate:
    """One forward and backward pass on one grid. Each figure is that of the worst rank.

    Attributes:
        mode: As for `Grid`.
        shape: The shape of the grid's mesh.
        sequence_parallel: As for `Grid`.
        is_default: Whether `Grid` takes this shape when it is given no mesh and no depth.
        bytes_sent: Exactly what `Grid.bytes_sent` grows by.
        peak_memory: Predicted bytes of parameters, gradients, saved activations and one layer's
            working buffers. Optimizer state is not included.
        step_time: Predicted seconds: matmuls, bytes and latencies added up, with no overlap.
    """

    mode: str
    shape: tuple[int, ...]
    sequence_parallel: bool
    is_default: bool
    bytes_sent: int
    peak_memory: int
    step_time: float


def plan(
    world_size: int,
    *,
    dim: int,
    num_heads: int,
    batch_size: int,
    seq_len: int,
    layers: int = 1,
    hidden_dim: int | None = None,
    num_kv_heads: int | None = None,
    gated: bool = False,
    vocab_size: int | None = None,
    dtype: torch.dtype = torch.bfloat16,
    bandwidth: float = 50e9,
    latency: float = 10e-6,
    flops: float = 400e12,
    all_shapes: bool = False,
) -> list[Estimate]:
    """Compare the modes for a transformer, without any ranks. `pentad-plan` prints the same.

    Each block is `x = x + Attention(LayerNorm(x))`, then `x = x + MLP(LayerNorm(x))`. With
    `vocab_size`, an `Embedding` comes first, and last a `LayerNorm`, a `Classifier` with sharded
    classes and no bias, and a `CrossEntropyLoss`.

    Args:
        world_size: The number of ranks.
        dim: The width of the model.
        num_heads: The number of query heads.
        batch_size: The sequences in one step.
        seq_len: The tokens in a sequence.
        layers: The number of blocks.
        hidden_dim: The hidden features of an MLP; by default `4 * dim`.
        num_kv_heads: The number of key-value heads; by default `num_heads`.
        gated: Whether the MLPs are gated.
        vocab_size: The number of classes; by default there are only the blocks.
        dtype: Of parameters and activations.
        bandwidth: Bytes per second that one rank can send.
        latency: Seconds that each exchange takes besides.
        flops: Floating-point operations per second that one rank sustains.
        all_shapes: Return every mesh shape. By default, each mode's default shape and its fastest.

    Returns:
        The estimates, fastest first.

    Examples:
        >>> import pentad.parallel_layers as pl
        >>> estimates = pl.plan(2, dim=8, num_heads=2, batch_size=2, seq_len=4)
        >>> next(e.bytes_sent for e in estimates if e.mode == "1d" and not e.sequence_parallel)
        512
    """
    hidden_dim = 4 * _checks.positive_int("dim", dim) if hidden_dim is None else hidden_dim
    sizes = {"world_size": world_size, "batch_size": batch_size, "seq_len": seq_len}
    sizes |= {"layers": layers, "hidden_dim": hidden_dim}
    for name, size in (sizes if vocab_size is None else sizes | {"vocab_size": vocab_size}).items():
        _checks.positive_int(name, size)
    num_heads, num_kv_heads, _ = _checks.heads(dim, num_heads, num_kv_heads, None)
    _checks.floating_dtype("dtype", dtype)
    bandwidth, flops = _checks.positive("bandwidth", bandwidth), _checks.positive("flops", flops)
    latency = _checks.not_negative("latency", latency)

    def estimate(name: str, mode: Mode) -> Estimate:
        costs, x = Costs(mode, dtype.itemsize), mode.activation((batch_size, seq_len, dim))
        costs.attention(costs.layer_norm(x), num_heads, num_kv_heads)
        costs.mlp(costs.layer_norm(x), hidden_dim, gated)
        costs.repeat(layers)
        if vocab_size is not None:
            costs.classifier_and_loss(costs.layer_norm(costs.embedding(x, vocab_size)), vocab_size)
        sent, memory = int(costs.sent.max()), int((costs.kept + costs.working).max())
        seconds = float(costs.operations.max()) / flops + sent / bandwidth + costs.rounds * latency
        is_default = mode.shape == mesh_shape(name, world_size)
        return Estimate(name, mode.shape, mode.sequence_parallel, is_default, sent, memory, seconds)

    estimates = []
    for name, sequence in [
        ("1d", False),
        ("1d", True),
        ("2d", False),
        ("2.5d", False),
        ("3d", False),
    ]:
        shapes = _shapes(world_size, len(AXIS_NAMES[name]))
        options = [estimate(name, Mode(name, shape, sequence)) for shape in shapes]
        fastest = min(options, key=lambda option: (option.step_time, not option.is_default))
        estimates += [each for each in options if all_shapes or each.is_default or each is fastest]
    return sorted(estimates, key=lambda each: each.step_time)


def _shapes(ranks: int, axes: int) -> Iterator[tuple[int, ...]]:
    if axes == 1:
        yield (ranks,)
        return
    for first in range(1, ranks + 1):
        if ranks % first == 0:
            yield from ((first, *rest) for rest in _shapes(ranks // first, axes - 1))
