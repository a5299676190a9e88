"""The self-attention block."""

from functools import partial

import torch

from .. import _checks
from .._grid import Grid
from .._initializers import Initializer
from .._ops import LocalShard, apply_rope, attend, broadcast_to, rope_angles
from .._sharding import DimSharding
from ._base import Device, Layer, collective
from ._dropout import Dropout
from ._linear import BIAS_INITIALIZER, WEIGHT_INITIALIZER, Linear
from ._sublayers import call_on_shard, must_be_called, project


class Attention(Layer):
    """Multi-head, grouped-query (GQA) or multi-query self-attention on `[..., sequence, dim]`.

    `output(softmax(query(x) @ key(x).T / sqrt(head_dim) + mask) @ value(x))`, where the four are
    `Linear` layers. Each key-value head stays on one rank, with the query heads that use it.

    Args:
        dim: The size of the last axis of the input and the output.
        num_heads: The number of query heads.
        num_kv_heads: The number of key-value heads, a divisor of `num_heads`; by default equal.
        causal: Whether a token sees only itself and those before it.
        bias: Whether the layers learn biases.
        dtype: Of the parameters.
        weight_initializer: Fills each weight.
        bias_initializer: Fills each bias.
        head_dim: The size of a head; by default `dim / num_heads`.
        dropout: The probability of dropping an attention weight in training.
        rotary_base: Turns on rotary position embeddings (RoPE) with this base, commonly 10000.
            Feature `i` of a head is paired with `i + head_dim / 2`, as in Transformers' Llama.
        gather_output: Return the whole output as a plain tensor.
        device: Of the parameters; by default the grid's.
        grid: By default the enclosing `with grid:`, else none.

    Examples:
        >>> import torch, pentad.parallel_layers as pl
        >>> layer = pl.Attention(18, 9, num_kv_heads=3, causal=True, rotary_base=10000)
        >>> is_token = torch.tensor([[True, True, False], [True, True, True]])
        >>> layer(torch.ones(2, 3, 18), mask=is_token[:, None, None, :]).shape
        torch.Size([2, 3, 18])
    """

    def __init__(
        self,
        dim: int,
        num_heads: int,
        num_kv_heads: int | None = None,
        causal: bool = False,
        bias: bool = True,
        dtype: torch.dtype | None = None,
        weight_initializer: Initializer = WEIGHT_INITIALIZER,
        bias_initializer: Initializer = BIAS_INITIALIZER,
        *,
        head_dim: int | None = None,
        dropout: float = 0.0,
        rotary_base: float | None = None,
        gather_output: bool = False,
        device: Device = None,
        grid: Grid | None = None,
    ) -> None:
        super().__init__(grid)
        self.dim = _checks.positive_int("dim", dim)
        self.num_heads, self.num_kv_heads, self.head_dim = _checks.heads(
            dim, num_heads, num_kv_heads, head_dim
        )
        if rotary_base is not None:
            _checks.positive("rotary_base", rotary_base)
            if self.head_dim % 2:
                raise ValueError(f"head_dim={self.head_dim} is odd, but RoPE rotates pairs")
        self.causal = causal
        self.rotary_base = rotary_base
        self.gather_output = gather_output
        options = bias, dtype, weight_initializer, bias_initializer
        linear = partial(Linear, device=device, grid=self._grid)
        queries, keys = self.num_heads * self.head_dim, self.num_kv_heads * self.head_dim
        self.query = linear(dim, queries, *options, split="column")
        self.key = linear(dim, keys, *options, split="column")
        self.value = linear(dim, keys, *options, split="column")
        self.output = linear(queries, dim, *options, split="row")
        self.dropout = Dropout(_checks.probability("dropout", dropout), grid=self._grid)
        self._finish()

    @collective
    def forward(
        self,
        x: torch.Tensor,
        mask: torch.Tensor | None = None,
        positions: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Return a tensor of the same shape.

        Args:
            x: `[..., sequence, dim]`.
            mask: Broadcasts to `[..., num_heads, sequence, sequence]`. True lets a query see a key;
                floats are added to the scores. It combines with `causal`.
            positions: For RoPE; broadcasts to `[..., sequence]`. By default 0, 1, 2...
        """
        self._check_inputs(x, mask, positions)
        context = self._context
        mode, transport, converter = context.mode, context.transport, context.converter
        inputs = self._local(x)
        if x.ndim == 2:  # a batch of one, so that the sequence is not sharded in its place
            inputs = inputs.with_batch()
        group, size, length = self.num_heads // self.num_kv_heads, self.head_dim, x.shape[-2]
        queries = DimSharding(self.num_heads * size, unit=group * size)
        keys = DimSharding(self.num_kv_heads * size, unit=size)
        columns = self.query, self.key, self.value
        projected = project(context, "column", inputs, columns, (queries, keys, keys))
        query, key, value = (
            local.unflatten(-1, (local.shape[-1] // size, size)).transpose(-3, -2)
            for local, _ in projected
        )

        *batch, sequence, features = projected[0].layout
        if self.rotary_base is not None:
            if positions is None:
                positions = torch.arange(length, device=query.device)
            held = broadcast_to(transport, converter.to_local(positions), (*batch, sequence))
            held = torch.atleast_1d(held).unsqueeze(-2)
            cos, sin = rope_angles(held, size, self.rotary_base, query.dtype)
            query, key = apply_rope(query, cos, sin), apply_rope(key, cos, sin)
        scores = (*batch, mode.shard(self.num_heads, features.axes, group), sequence, sequence)
        if mask is not None:
            mask = torch.atleast_2d(broadcast_to(transport, converter.to_local(mask), scores))

        called = must_be_called(self.dropout, Dropout)

        def drop(weights: torch.Tensor) -> torch.Tensor:
            shard = LocalShard(weights, scores)
            if called:
                return call_on_shard(context, self.dropout, shard, scores).local
            return self.dropout._drop(shard).local

        drops = called or self.dropout._active
        mixed = attend(query, key, value, mask, self.causal, drop if drops else None)
        merged = LocalShard(mixed.transpose(-3, -2).flatten(-2), projected[0].layout)
        (y,) = project(context, "row", merged, [self.output], [DimSharding(self.dim)], queries.unit)
        return self._output(y.without_batch() if x.ndim == 2 else y, self.gather_output)

    def extra_repr(self) -> str:
        """The sizes and options."""
        sizes = "dim", "num_heads", "num_kv_heads", "head_dim"
        return self._describe(*sizes, "causal", "rotary_base", "gather_output")

    def _check_inputs(
        self, x: torch.Tensor, mask: torch.Tensor | None, positions: torch.Tensor | None
    ) -> None:
        _checks.features(x, "dim", self.dim)
        if x.ndim < 2:
            raise ValueError(
                f"the input has shape {list(x.shape)}; pass [..., sequence, {self.dim}]"
            )
        *batch, length, _ = x.shape
        if mask is not None:
            advice = "give a padding mask the shape [batch, 1, 1, sequence]"
            _checks.broadcasts("mask", mask, (*batch, self.num_heads, length, length), advice)
            if mask.dtype != torch.bool and not mask.is_floating_point():
                raise TypeError(
                    f"mask is {mask.dtype}; pass torch.bool, or floats to add to scores"
                )
        if positions is not None:
            if self.rotary_base is None:
                raise ValueError("positions was given, but rotary_base=None; set one, or drop it")
            _checks.broadcasts("positions", positions, (*batch, length), "pass one for each token")
