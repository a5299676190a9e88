"""The table, as a module."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from .._core.config import DIVIDE
from .._core.errors import DamagedError, FullError
from .._core.features import Policy
from .._core.native_table import Records
from .._storage.scan import BATCH_SIZE, joined
from . import _inputs, _ticket, _torch_compat
from ._arguments import Initializer, TableOptimizer, check_group, draw_pool, read_arguments
from ._gradient import PendingGradient
from ._ranks import is_distributed
from ._store import Store

Folder = str | os.PathLike[str]
# The parameter counts steps through these values, which bfloat16 holds exactly. They are large and
# negative, so that a constraint on all parameters changes them.
_MARKS = [-16 - step / 8 for step in range(128)]
_PICKLE_VERSION = 1


class Table(torch.nn.Module):
    """Rows by id, on the host. `Embedding` and `EmbeddingBag` each make one, as their `table`.

    Its one parameter, `anchor`, holds no rows: it stands for them in autograd and in `Optimizer`.
    Once `torch.distributed` has started, all ranks must make each call, except `stats`.

    Args:
        dim: the length of a row, 1 to 8192.
        name: its name in checkpoints: 1 to 100 letters, digits, `_`, `.`, `/` or `-`. By default,
            the layer's path in the model.
        optimizer: the table's own optimizer; `Adagrad(0.05)` by default.
        initializer: fills a tensor of the shape `(4096, dim)`, from which every id's initial row
            is picked; `torch.nn.init.normal_` by default.
        seed: decides the initial rows. By default, torch's generator draws it.
        access_threshold: the count at which an id gets a row.
        eviction_threshold: the idle time from which `evict()` drops an id.
        faae_coefficient: what each occurrence adds to an id's count.
        host_vocabulary_size: the rows of the memory tier. With neither size, the table grows.
        ssd_vocabulary_size: the rows of the disk tier.
        ssd_data_path: the folder, or folders, for the disk tier's scratch files.
        value_dtype: how rows are stored: float32; or bfloat16 or float16, with stochastic rounding.
        padding_keys: ids that pooling leaves out and that are never evicted.
        padding_keys_mask: whether the padding keys' rows never change.
        is_save: whether checkpoints and `state_dict` hold the rows.
        process_group: the ranks that share the table: by default all, and with False this alone.
        is_dp: whether every rank holds the whole table, instead of a shard of the ids.
        all2all_gradients_op: by default the ranks' gradients are averaged, as DDP does;
            `"sum_gradients"` adds them.
        shard_num: the partitions of the hash index that threads work on, 1 to 8192.
        fusion_optimizer_var: whether optimizer state lies beside its row, or apart.
        hashtable_threshold: ids from 0 to below this are indexed directly, without hashing.
    """

    def __init__(
        self,
        dim: int,
        *,
        name: str | None = None,
        optimizer: TableOptimizer | None = None,
        initializer: Initializer | None = None,
        seed: int | None = None,
        access_threshold: int | None = None,
        eviction_threshold: int | None = None,
        faae_coefficient: int | None = None,
        host_vocabulary_size: int = 0,
        ssd_vocabulary_size: int = 0,
        ssd_data_path: Folder | Sequence[Folder] | None = None,
        value_dtype: torch.dtype = torch.float32,
        padding_keys: int | Sequence[int] | None = None,
        padding_keys_mask: bool = False,
        is_save: bool = True,
        process_group: Any = None,
        is_dp: bool = False,
        all2all_gradients_op: str = DIVIDE,
        shard_num: int | None = None,
        fusion_optimizer_var: bool = True,
        hashtable_threshold: int = 0,
    ) -> None:
        left_out = ("self", "__class__", "initializer", "process_group")
        self._made_with = {key: value for key, value in locals().items() if key not in left_out}
        super().__init__()
        config = read_arguments(self._made_with)
        policy = Policy(access_threshold, eviction_threshold, faae_coefficient)
        check_group(process_group)
        self._open(Store(config, process_group, *draw_pool(initializer, seed, config.dim)), policy)
        self.anchor = torch.nn.Parameter(torch.full((_ticket.SIZE,), _MARKS[0]))
        self._mark: float | None = None if self.anchor.is_meta else _MARKS[0]

    def _open(self, store: Store, policy: Policy) -> None:
        store.declare(policy)
        self._store, self._pending = store, PendingGradient(store)
        self._param_group: dict[str, Any] | None = None

    @property
    def dim(self) -> int:
        """The length of a row."""
        return self._store.config.dim

    @property
    def table_name(self) -> str | None:
        """The name that it was made with."""
        return self._made_with["name"]

    def size(self) -> int:
        """The number of rows over all ranks."""
        self._store.join()
        return int(self._store.of_shards("size()", self.stats()["rows"]).sum())

    def items(self) -> tuple[torch.Tensor, torch.Tensor]:
        """A copy of all the ids, in ascending order, and of their rows, on the CPU."""
        store, none = self._store, np.empty(0, np.int64)
        store.join()
        empty = Records(none, np.empty((0, self.dim), np.float32), none, none)
        own = joined([empty, *store.native.scan(BATCH_SIZE)])
        keys, rows = store.gather("items()", own.ids, own.rows)
        order = np.argsort(keys)
        return torch.from_numpy(keys[order]), torch.from_numpy(rows[order])

    def assign(self, keys: Any, rows: Any) -> None:
        """Sets rows, of the shape `keys.shape + (dim,)`, adding those that are missing.

        An existing row keeps its optimizer state. Of several rows for one id the last wins, and
        among ranks that of the highest.
        """
        ids, values = _inputs.integers("keys", keys), _inputs.as_tensor("rows", rows)
        if values.shape != (*ids.shape, self.dim):
            raise ValueError(
                f"rows has the shape {tuple(values.shape)}, but keys {ids.shape} and "
                f"dim={self.dim} need {(*ids.shape, self.dim)}"
            )
        values = values.detach().to("cpu", torch.float32).reshape(-1, self.dim).contiguous()
        self._store.assign(ids.ravel(), values.numpy())

    def remove(self, keys: Any) -> None:
        """Drops ids with their rows, optimizer state, counts and pending gradients."""
        ids, store = _inputs.integers("keys", keys).ravel(), self._store
        [ids] = store.join().gather(store.describe("remove()"), ids)
        store.native.call("remove", ids)
        self._pending.forget(self.anchor.grad, ids)

    def evict(self) -> int:
        """Drops the ids that have been idle for `eviction_threshold` or longer.

        Returns:
            The number of rows dropped over all ranks.
        """
        self._store.join()
        self._pending.forget(self.anchor.grad, keys := self._store.native.evict())
        return int(self._store.of_shards("evict()", len(keys)).sum())

    def set_thresholds(
        self,
        *,
        access_threshold: int | None = None,
        eviction_threshold: int | None = None,
        faae_coefficient: int | None = None,
    ) -> None:
        """Changes those that are given. A threshold of -1 is off."""
        self._store.declare(Policy(access_threshold, eviction_threshold, faae_coefficient))

    def stats(self) -> dict[str, int]:
        """Counts and settings of this rank's shard. The manual's reference lists the keys."""
        stats = self._store.native.stats()
        del stats["last_save"]
        return stats | {"pending_gradients": len(self._pending)}

    def _note_step(self) -> None:
        """Moves the parameter on, so that copying or averaging it in place of the rows shows."""
        self._mark = _MARKS[self.stats()["step"] % len(_MARKS)]
        self.anchor.data.fill_(self._mark)

    def _check_anchor(self) -> None:
        if type(self.anchor) is not torch.nn.Parameter or self.anchor.shape != (_ticket.SIZE,):
            raise RuntimeError(
                f"the parameter of the table {self._store.label!r} has been replaced. Use "
                "DistributedDataParallel in place of DataParallel or torch.func, and give FSDP "
                "the table's parameter in ignored_params"
            )
        value = self.anchor.tolist()[0]
        # DDP copies rank 0's parameter to the others, and their first lookup then its rows.
        follows = not self._store.joined and is_distributed() and torch.distributed.get_rank() > 0
        if self._mark not in (None, value) and not follows:
            raise RuntimeError(
                f"the parameter of the table {self._store.label!r} was initialized, copied, "
                "averaged or constrained by hand, which does not reach its rows. Leave it out, and "
                "use initializer=, table.assign() or load_state_dict(). To go on with the rows as "
                "they are, call model.load_state_dict(model.state_dict())"
            )
        self._mark = value

    # What follows is torch's protocol for printing, saving and copying.

    def extra_repr(self) -> str:
        return f"{self.dim}, name={self.table_name!r}, optimizer={self._store.config.optimizer}"

    def get_extra_state(self) -> torch.Tensor:
        saved = self._store.config.saved
        return torch.from_numpy(self._store.serialize() if saved else np.empty(0, np.uint8))

    def set_extra_state(self, state: Any) -> None:
        self._mark = None
        if not self._store.config.saved:
            return
        if not torch.is_tensor(state) or state.dtype != torch.uint8 or not state.numel():
            raise ValueError(
                f"state_dict holds no rows for the table {self._store.label!r}: they are a "
                "uint8 tensor, which must not be cast or averaged"
            )
        self._store.deserialize(state.cpu().contiguous().numpy().ravel())
        self._pending.forget(self.anchor.grad, None)

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        try:
            super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
        except (ValueError, DamagedError, FullError) as error:
            # The core knows an unnamed table by a stand-in, and not by its path.
            name = _name_at(self, tuple(prefix.split(".")[:-1]))
            known = f"table {self._store.config.name!r}"
            raise type(error)(str(error).replace(known, f"table {name!r}")) from None

    def __getstate__(self) -> dict[str, Any]:
        live = ("_store", "_pending", "_param_group")
        state = {k: v for k, v in super().__getstate__().items() if k not in live}
        store = self._store
        return state | {
            "_format": _PICKLE_VERSION,
            "_group": _Group(store.group),
            "_policy": vars(store.policy),
            "_rows": torch.from_numpy(store.serialize()),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        version, group, policy, rows = map(state.pop, ("_format", "_group", "_policy", "_rows"))
        if version > _PICKLE_VERSION:
            raise ValueError("this table was pickled by a newer pentad-sparse-embedding")
        super().__setstate__(state)
        self._open(Store(read_arguments(self._made_with), group[0]), Policy(**policy))
        self._store.deserialize(rows.cpu().numpy())


class _Group(list[Any]):
    """A copy shares its process group. A pickle cannot, and gets the default one."""

    def __init__(self, group: Any) -> None:
        super().__init__([group])

    def __deepcopy__(self, memo: Any) -> _Group:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return list, ([False if self[0] is False else None],)


def tables_in(holder: Any) -> dict[Table, str]:
    """The tables of a module, or of a list or dict of them, each with its name in checkpoints."""
    found: dict[Table, str] = {}
    for table, path in _walk(holder, ()):
        found.setdefault(table, _name_at(table, path))
    return found


def _name_at(table: Table, path: tuple[str, ...]) -> str:
    path = path[:-1] if path[-1:] == ("table",) else path
    return table.table_name or ".".join(path) or table._store.config.name


def _walk(holder: Any, path: tuple[str, ...]) -> Iterator[tuple[Table, tuple[str, ...]]]:
    if isinstance(holder, Table):
        yield holder, path
        return
    if isinstance(holder, torch.nn.Module):
        if (inner := _torch_compat.wrapped_module(holder)) is not None:
            yield from _walk(inner, path)
            return
        holder = dict(holder.named_children())
    if not isinstance(holder, Mapping | list | tuple):
        raise TypeError(
            f"{holder!r} is not a model, a layer or a table, or a list or dict that holds tables"
        )
    for key, child in holder.items() if isinstance(holder, Mapping) else enumerate(holder):
        yield from _walk(child, (*path, str(key)))
