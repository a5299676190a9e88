"""Those of a table's arguments that come in torch's types, and the initializer's pool."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch

from .._core import checks
from .._core.c_interface import Array
from .._core.config import POOL_ROWS, VALUE_DTYPES, Config, read_config
from ._table_optimizers import SGD, Adagrad, Adam, Ftrl, RowwiseAdagrad

TableOptimizer = SGD | Adagrad | RowwiseAdagrad | Adam | Ftrl
Initializer = Callable[[torch.Tensor], torch.Tensor | None]

_TENSORFLOW_ONLY = {"device_vocabulary_size": None, "enable_merge": False, "padding_keys_len": None}


def read_arguments(given: Mapping[str, Any]) -> Config[TableOptimizer]:
    optimizer = Adagrad(0.05) if given["optimizer"] is None else given["optimizer"]
    if not isinstance(optimizer, TableOptimizer):
        raise TypeError(
            f"optimizer={optimizer!r} is not a table's optimizer: use the SGD, Adagrad, "
            "RowwiseAdagrad, Adam or Ftrl of pentad.sparse_embedding.torch"
        )
    if callable(optimizer.learning_rate) or torch.is_tensor(optimizer.learning_rate):
        raise TypeError(
            f"learning_rate={optimizer.learning_rate!r} is not a number. To change it over time, "
            "give the Optimizer to a scheduler of torch.optim.lr_scheduler"
        )
    value_dtype = str(given["value_dtype"]).removeprefix("torch.")
    name, padding = given["name"], given["padding_keys"]
    ready = {
        "name": "embedding" if name is None else name,
        "padding_keys": padding.tolist() if torch.is_tensor(padding) else padding,
    }
    return read_config(
        {**given, **_TENSORFLOW_ONLY, **ready},
        key_dtype="int64",
        dim=given["dim"],
        value_dtype=checks.choice("value_dtype", value_dtype, VALUE_DTYPES),
        optimizer=optimizer,
        device=None,
    )


def check_group(group: Any) -> None:
    distributed = torch.distributed.is_available()
    if not (
        group is None
        or group is False
        or (distributed and isinstance(group, torch.distributed.ProcessGroup))
    ):
        raise TypeError(f"process_group={group!r} is not a group of this rank, None or False")


def draw_pool(initializer: Initializer | None, seed: Any, dim: int) -> tuple[Array, int]:
    """The pool, and the seed that was used. Without one, torch's generator gives it."""
    initializer = torch.nn.init.normal_ if initializer is None else initializer
    if not callable(initializer):
        raise TypeError(f"initializer={initializer!r} is not a function, such as nn.init.normal_")
    seed = checks.optional_integer("seed", seed, -(2**63))
    if seed is None:
        seed = int(torch.randint(checks.INT64_MAX, (), device="cpu"))
    blank = torch.full((POOL_ROWS, dim), torch.nan, dtype=torch.float32, device="cpu")
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(seed)
        drawn = initializer(blank)
    pool = blank if drawn is None else torch.as_tensor(drawn).to(blank)
    if pool.shape != (POOL_ROWS, dim):
        raise ValueError(
            f"initializer gave the shape {tuple(pool.shape)} for {(POOL_ROWS, dim)}. Give "
            "pretrained rows to table.assign(ids, rows)"
        )
    if not pool.isfinite().all():
        raise ValueError("initializer left values unset, or gave some that are not finite")
    return pool.detach().contiguous().numpy(), seed
