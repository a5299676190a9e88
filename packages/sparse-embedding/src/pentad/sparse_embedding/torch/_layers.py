"""`Embedding` and `EmbeddingBag`."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from .._core import checks
from .._core.config import read_padding
from . import _inputs
from ._inputs import Ids
from ._lookup import look_up
from ._table import Table


class _Layer(torch.nn.Module):
    def __init__(
        self, dim: int, padding_idx: int | None, default: Any, options: dict[str, Any]
    ) -> None:
        super().__init__()
        self._padding_idx = checks.optional_integer("padding_idx", padding_idx, -(2**63))
        if padding_idx is not None:
            if read_padding(options.get("padding_keys"), "int64"):
                raise ValueError("padding_idx and padding_keys are both given. Give one")
            options |= {"padding_keys": padding_idx, "padding_keys_mask": True}
        self._default = None
        if default is not None:
            value = _inputs.as_tensor("serving_default_value", default)
            if value.shape not in ((), (1,), (dim,)):
                raise ValueError(
                    f"serving_default_value has the shape {tuple(value.shape)}, and must be a "
                    f"number or a row of {dim}"
                )
            self._default = value.detach().to("cpu", torch.float32, copy=True)
        self.table = Table(dim, **options)
        if padding_idx is not None:
            zeros = np.zeros(dim, np.float32)
            self.table._store.native.call("assign", np.array([padding_idx], np.int64), zeros)

    @property
    def embedding_dim(self) -> int:
        """The length of a row."""
        return self.table.dim

    @property
    def padding_idx(self) -> int | None:
        """The id that it was made with as padding."""
        return self._padding_idx

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight":
            raise AttributeError(
                "this layer has no weight. Set rows with table.assign(ids, rows), and tie two "
                "layers with a.table = b.table"
            )
        super().__setattr__(name, value)

    def _look_up(self, ids: Ids, mode: str | None) -> torch.Tensor:
        default = None if self._default is None else self._default.cpu()
        return look_up(self.table, ids, self.training, mode, default)


class Embedding(_Layer):
    """`torch.nn.Embedding` without `num_embeddings`: every int64 has a row. Train with `Optimizer`.

    In `train()` mode a call counts its ids and adds their rows. In `eval()` mode, or after
    `requires_grad_(False)`, it changes nothing.

    Args:
        dim: the length of a row.
        padding_idx: an id whose row is zeros, and never trains.
        serving_default_value: what an id without a row reads, in place of its initial row.
        **options: those of `Table`.

    Attributes:
        table: the layer's `Table`.

    Examples:
        >>> import pentad.sparse_embedding.torch as se
        >>> items = se.Embedding(8, optimizer=se.Adam())
        >>> items(torch.tensor([[3, -1], [3, 2**62]])).shape, items.table.size()
        (torch.Size([2, 2, 8]), 3)
    """

    def __init__(
        self,
        dim: int,
        *,
        padding_idx: int | None = None,
        serving_default_value: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(dim, padding_idx, serving_default_value, options)

    @torch.compiler.disable
    def forward(self, input: torch.Tensor, *, timestamp: Any = None) -> torch.Tensor:
        """Rows of the shape `input.shape + (dim,)`, on the device of `input`.

        Args:
            input: integer ids of any shape, or a jagged nested tensor of them.
            timestamp: for eviction: one integer, or one for each example or each id.
        """
        tensor, offsets, splits = _inputs.as_tensor("input", input), None, None
        if _inputs.is_jagged(tensor):
            tensor, offsets = _inputs.jagged_parts("input", tensor)
            splits = _inputs.integers("input", offsets)
        keys = _inputs.integers("input", tensor)
        times = _inputs.read_times(timestamp, keys.shape, splits)
        rows = self._look_up(Ids(keys.ravel(), tensor.device, times=times), None)
        if offsets is not None:
            return torch.nested.nested_tensor_from_jagged(rows, offsets)
        return rows.view(*keys.shape, self.table.dim)


class EmbeddingBag(_Layer):
    """`torch.nn.EmbeddingBag` without `num_embeddings`: `Embedding`, fused with pooling.

    Args:
        dim: the length of a row.
        mode: `"sum"`, `"mean"` or `"max"`. An empty bag is zeros.
        include_last_offset: whether `offsets` ends with the number of ids.
        padding_idx: an id that bags leave out.
        serving_default_value: what an id without a row reads, in place of its initial row.
        **options: those of `Table`.

    Attributes:
        table: the layer's `Table`.

    Examples:
        >>> import pentad.sparse_embedding.torch as se
        >>> tags = se.EmbeddingBag(1, "sum", initializer=torch.nn.init.ones_)
        >>> tags(torch.tensor([7, 2**40, 7]), offsets=torch.tensor([0, 0, 1])).tolist()
        [[0.0], [1.0], [2.0]]
    """

    def __init__(
        self,
        dim: int,
        mode: str = "mean",
        *,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        serving_default_value: Any = None,
        **options: Any,
    ) -> None:
        _check_mode(mode)
        checks.flag("include_last_offset", include_last_offset)
        super().__init__(dim, padding_idx, serving_default_value, options)
        self.mode, self.include_last_offset = mode, include_last_offset

    @torch.compiler.disable
    def forward(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
        *,
        timestamp: Any = None,
    ) -> torch.Tensor:
        """A row for each bag, on the device of `input`.

        Args:
            input: integer ids: of the shape `(bags, length)`, jagged, or flat with `offsets`.
            offsets: where each bag starts.
            per_sample_weights: with `mode="sum"`, a factor for each id. It has a gradient.
            timestamp: for eviction: one integer, or one for each id, or else for each bag.
        """
        if per_sample_weights is not None and _check_mode(self.mode) != "sum":
            raise ValueError(f"per_sample_weights needs mode='sum', but mode={self.mode!r}")
        tensor, has_last = _inputs.as_tensor("input", input), self.include_last_offset
        if _inputs.is_jagged(tensor) and offsets is None:
            (tensor, offsets), has_last = _inputs.jagged_parts("input", tensor), True
        keys = _inputs.integers("input", tensor)
        splits = _inputs.read_splits(keys.shape, offsets, has_last)
        weights = _inputs.read_weights(per_sample_weights, keys.shape)
        times = _inputs.read_times(timestamp, keys.shape, splits)
        ids = Ids(keys.ravel(), tensor.device, splits, weights, times)
        return self._look_up(ids.without(self.table._store.config.padding), _check_mode(self.mode))

    def extra_repr(self) -> str:
        return f"mode={self.mode!r}"


def _check_mode(mode: Any) -> str:
    return checks.choice("mode", mode, ("sum", "mean", "max"))
