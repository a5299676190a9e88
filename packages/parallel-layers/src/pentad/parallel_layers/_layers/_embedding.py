"""The embedding table."""

import torch

from .. import _checks, init
from .._dtensor import local_data, local_index
from .._grid import Grid
from .._initializers import Initializer
from .._ops import sharded_embedding
from ._base import Device, Fans, Layer, collective

_STANDARD_NORMAL = init.normal_()


class Embedding(Layer):
    """`y = weight[ids]`, from indices `[...]` to `[..., embedding_dim]`.

    The table is sharded like the weight of a `Classifier` with sharded classes, so the two can
    share it at no cost.

    Args:
        num_embeddings: The number of rows.
        embedding_dim: The size of each row.
        padding_idx: A row that starts as zeros and gets no gradient from lookups.
        dtype: Of the table.
        weight_initializer: Fills `weight`, of shape `[num_embeddings, embedding_dim]`. Its fans
            are `num_embeddings` and `embedding_dim`.
        gather_output: Return the whole output as a plain tensor.
        device: Of the table; by default the grid's.
        grid: By default the enclosing `with grid:`, else none.

    Examples:
        >>> import torch, pentad.parallel_layers as pl
        >>> pl.Embedding(7, 2, padding_idx=0)(torch.tensor([0])).tolist()
        [[0.0, 0.0]]
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        dtype: torch.dtype | None = None,
        weight_initializer: Initializer = _STANDARD_NORMAL,
        *,
        gather_output: bool = False,
        device: Device = None,
        grid: Grid | None = None,
    ) -> None:
        super().__init__(grid)
        rows = self.num_embeddings = _checks.positive_int("num_embeddings", num_embeddings)
        width = self.embedding_dim = _checks.positive_int("embedding_dim", embedding_dim)
        if (
            padding_idx is not None
            and not -rows <= _checks.integer("padding_idx", padding_idx) < rows
        ):
            raise ValueError(
                f"padding_idx={padding_idx}, but num_embeddings={rows}; pass a value from "
                f"{-rows} to {rows - 1}"
            )
        self.padding_idx = None if padding_idx is None else int(padding_idx) % rows
        self.gather_output = gather_output
        layout = self._context.mode.weight(rows, width, "column")
        self.weight = self._new_parameter(
            "weight", layout, weight_initializer, Fans(rows, width), dtype, device
        )
        self._finish()

    def reset_parameters(self) -> None:
        """Give the table its initial values, which the grid's seed fixes."""
        super().reset_parameters()
        rows = local_index(self.weight)[0]
        if self.padding_idx is not None and rows.start <= self.padding_idx < rows.stop:
            local_data(self.weight)[self.padding_idx - rows.start] = 0

    @collective
    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        """Return the rows that `ids` name."""
        _checks.tensor("the input", ids)
        context, table = self._context, self._local(self.weight)
        target = context.mode.activation((*ids.shape, self.embedding_dim))
        rows = sharded_embedding(
            context.transport, context.converter.full_tensor(ids), table, self.padding_idx, target
        )
        return self._output(rows, self.gather_output)

    def extra_repr(self) -> str:
        """The sizes and options."""
        return self._describe("num_embeddings", "embedding_dim", "padding_idx", "gather_output")
