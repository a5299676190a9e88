"""The input layer of a vision transformer."""

import math

import torch

from .. import _checks, init
from .._grid import Grid
from .._initializers import Initializer
from .._ops import LocalShard, Projection, broadcast_to, redistribute, sharded_matmul
from .._sharding import DimSharding, replicated
from ._base import Device, Fans, Layer, collective
from ._linear import BIAS_INITIALIZER, WEIGHT_INITIALIZER

_SMALL_NORMAL = init.normal_(std=0.02)


class PatchEmbedding(Layer):
    """Projects image patches to tokens, puts a class token first, and adds learned positions.

    From `[batch, in_channels, height, width]` to `[batch, 1 + patches, embedding_dim]`. `weight`
    and `bias` are those of an `nn.Conv2d` whose stride is its kernel size.

    Args:
        image_size: One side, or `(height, width)`.
        patch_size: One side, or `(height, width)`. It must divide the image.
        in_channels: The number of colour channels.
        embedding_dim: The size of each token.
        bias: Whether the projection learns a bias.
        dtype: Of the parameters.
        weight_initializer: Fills `weight`, of shape `[embedding_dim, in_channels, *patch_size]`.
        bias_initializer: Fills `bias`.
        position_initializer: Fills `positions`, of shape `[1, tokens, embedding_dim]`.
        class_token: Whether to learn `class_token`, which starts as zeros.
        gather_output: Return the whole output as a plain tensor.
        device: Of the parameters; by default the grid's.
        grid: By default the enclosing `with grid:`, else none.

    Examples:
        >>> import torch, pentad.parallel_layers as pl
        >>> pl.PatchEmbedding(8, 4, 3, 16)(torch.ones(2, 3, 8, 8)).shape
        torch.Size([2, 5, 16])
    """

    def __init__(
        self,
        image_size: int | tuple[int, int],
        patch_size: int | tuple[int, int],
        in_channels: int,
        embedding_dim: int,
        bias: bool = True,
        dtype: torch.dtype | None = None,
        weight_initializer: Initializer = WEIGHT_INITIALIZER,
        bias_initializer: Initializer = BIAS_INITIALIZER,
        position_initializer: Initializer = _SMALL_NORMAL,
        *,
        class_token: bool = True,
        gather_output: bool = False,
        device: Device = None,
        grid: Grid | None = None,
    ) -> None:
        super().__init__(grid)
        self.image_size = _sides("image_size", image_size)
        self.patch_size = _sides("patch_size", patch_size)
        self.in_channels = _checks.positive_int("in_channels", in_channels)
        width = self.embedding_dim = _checks.positive_int("embedding_dim", embedding_dim)
        self.gather_output = gather_output
        if any(a % b for a, b in zip(self.image_size, self.patch_size, strict=True)):
            raise ValueError(
                f"image_size={image_size} is not a multiple of patch_size={patch_size}"
            )
        tokens = math.prod(self.image_size) // math.prod(self.patch_size) + bool(class_token)

        mode, patch = self._context.mode, (self.in_channels, *self.patch_size)
        fan_in, features = math.prod(patch), DimSharding(width, mode.axes("column").features_out)
        layout = (DimSharding(width, mode.axes("heads").features_out), *replicated(patch))
        self.weight = self._new_parameter(
            "weight", layout, weight_initializer, Fans(fan_in, width), dtype, device
        )
        self.bias = self._new_bias(bias, features, bias_initializer, fan_in, dtype, device)
        self.register_parameter("class_token", None)
        if class_token:
            self.class_token = self._new_parameter(
                "class_token",
                (DimSharding(1), DimSharding(1), features),
                init.zeros_(),
                Fans(1, width),
                dtype,
                device,
            )
        layout = (DimSharding(1), DimSharding(tokens), features)
        self.positions = self._new_parameter(
            "positions", layout, position_initializer, Fans(tokens, width), dtype, device
        )
        self._finish()

    @collective
    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """Return the tokens, with patches in row-major order."""
        _checks.tensor("the input", images)
        expected = [self.in_channels, *self.image_size]
        if list(images.shape[1:]) != expected:
            raise ValueError(
                f"the input has shape {list(images.shape)}, but [in_channels, *image_size] is "
                f"{expected}; pass a batch of such images"
            )
        mode, transport = self._context.mode, self._context.transport
        (height, width), weight = self.patch_size, self._local(self.weight)
        patches = (
            self._context.converter.full_tensor(images)
            .unfold(2, height, height)
            .unfold(3, width, width)
        )
        patches = patches.permute(0, 2, 3, 1, 4, 5).flatten(3).flatten(1, 2)
        weight = redistribute(
            transport, weight, (weight.layout[0], *replicated(self.weight.shape[1:]))
        )
        matrix = LocalShard(
            weight.local.flatten(1), (weight.layout[0], DimSharding(patches.shape[-1]))
        )
        projection = Projection(matrix, self._optional_local(self.bias))
        (y,) = sharded_matmul(
            mode, transport, "column", LocalShard(patches, replicated(patches.shape)), [projection]
        )

        tokens, (batch, _, features) = y
        layout = (batch, DimSharding(self.positions.shape[1]), features)
        if self.class_token is not None:
            first = broadcast_to(
                transport, self._local(self.class_token), (batch, DimSharding(1), features)
            )
            tokens = torch.cat([first.expand(tokens.shape[0], -1, -1), tokens], 1)
        y = LocalShard(
            tokens + broadcast_to(transport, self._local(self.positions), layout), layout
        )
        if not self.gather_output:
            y = redistribute(transport, y, mode.activation([sharding.size for sharding in layout]))
        return self._output(y, self.gather_output)

    def extra_repr(self) -> str:
        """The sizes and options."""
        sizes = "image_size", "patch_size", "in_channels", "embedding_dim"
        return self._describe(*sizes, "bias", "class_token", "gather_output")


def _sides(name: str, value: int | tuple[int, int]) -> tuple[int, int]:
    sides = tuple(value) if isinstance(value, tuple | list) else (value, value)
    if len(sides) != 2:
        raise ValueError(f"{name}={value} has {len(sides)} sides; pass one int or (height, width)")
    return _checks.positive_int(name, sides[0]), _checks.positive_int(name, sides[1])
