"""A table's optimizers. The C++ core runs them, so they are the same as in TensorFlow."""

from __future__ import annotations

import dataclasses

from .._core import optimizers as core


@dataclasses.dataclass(frozen=True)
class SGD(core.SGDSettings):
    """`row -= learning_rate * g`.

    Attributes:
        learning_rate: in every optimizer, a number. It is the first `lr` of the table's parameter
            group in `Optimizer`, which a scheduler may change.
    """


@dataclasses.dataclass(frozen=True)
class Adagrad(core.AdagradSettings):
    """Divides each value's step by `sqrt(sum + epsilon)`, where `sum` adds up `g**2`."""


@dataclasses.dataclass(frozen=True)
class RowwiseAdagrad(core.RowwiseAdagradSettings):
    """Adagrad with one sum for a whole row, of `mean(g**2)`, as in FBGEMM."""


@dataclasses.dataclass(frozen=True)
class Adam(core.AdamSettings):
    """Lazy Adam, as `torch.optim.SparseAdam` is: the moments of idle rows do not decay."""


@dataclasses.dataclass(frozen=True)
class Ftrl(core.FtrlSettings):
    """FTRL-Proximal, on the rows that a step touches."""
