"""The optimizer that steps a model's tables, and hands the rest to a stock one."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from .._core import checks
from ._table import Table, tables_in
from ._table_optimizers import Ftrl
from ._ticket import Ticket

_REMEDY = (
    "Make optimizer = pentad.sparse_embedding.torch.Optimizer(model, dense), with a model that "
    "holds every table, and call its step() and zero_grad()"
)


class Optimizer(torch.optim.Optimizer):
    """Steps each table of `model` with the table's own optimizer, and then `dense`.

    Its parameter groups are those of `dense`, followed by one for each table, so a scheduler
    around it changes the `lr` of all. A table's optimizer state is saved with its rows.

    Args:
        model: a module that holds tables, or a list or dict of them.
        dense: the optimizer of all other parameters. It may have been made from
            `model.parameters()`: the tables' are taken out of it, with a warning if it would have
            decayed them.

    Examples:
        >>> import pentad.sparse_embedding.torch as se
        >>> items = se.Embedding(1, optimizer=se.SGD(0.5), initializer=torch.nn.init.zeros_)
        >>> optimizer = se.Optimizer(items)
        >>> items(torch.tensor([7, 7])).sum().backward()
        >>> optimizer.step()
        >>> items.table.items()
        (tensor([7]), tensor([[-1.]]))
    """

    param_groups: list[dict[str, Any]]

    def __init__(self, model: Any, dense: torch.optim.Optimizer | None = None) -> None:
        names = tables_in(model)
        self._tables = list(names)
        if not self._tables:
            raise ValueError(f"model is a {type(model).__name__} that holds no table")
        if isinstance(dense, Optimizer) or not isinstance(dense, torch.optim.Optimizer | None):
            raise TypeError(f"dense={dense!r} is not a stock optimizer, such as Adam(parameters)")
        for table, name in names.items():
            table._store.label = name
            for group in dense.param_groups if dense else ():
                if any(parameter is table.anchor for parameter in group["params"]):
                    _refuse_settings(table, group, ("maximize",))
                    if group.get("weight_decay"):  # as AdamW has, unasked
                        warnings.warn(_unreached(table, group, "weight_decay"), stacklevel=2)
        self.dense: torch.optim.Optimizer | None = None
        self._ready = self._stepping = False
        groups = [
            {"params": [table.anchor], "lr": float(table._store.config.optimizer.learning_rate)}
            for table in self._tables
        ]
        super().__init__(groups, {"lr": groups[0]["lr"]})
        self._table_groups, self.dense, self._ready = list(self.param_groups), dense, True
        if dense is not None:
            anchors = {table.anchor for table in self._tables}
            for group in dense.param_groups:
                _take_out(group, anchors)
            for anchor in anchors:
                dense.state.pop(anchor, None)
            self.defaults["lr"] = dense.defaults.get("lr", self.defaults["lr"])
        self._adopt()

    @torch.compiler.disable
    def step(self, closure: Callable[[], Any] | None = None) -> Any:  # type: ignore[override]
        """One update of everything that has a gradient. Returns what `closure` does."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        updates = []
        for table, group in zip(self._tables, self._table_groups, strict=True):
            table._check_anchor()
            if group["params"][0] is not table.anchor:
                raise RuntimeError(
                    "a table's parameter was replaced after the Optimizer was made. Make it anew"
                )
            _refuse_settings(table, group, ("weight_decay", "maximize", "momentum"))
            rate = checks.real("lr", float(group["lr"]))
            scale = table._pending.scale(table.anchor.grad)
            # A warm-up starts from zero, which FTRL would divide by.
            if scale != 0 and (rate or not isinstance(table._store.config.optimizer, Ftrl)):
                updates.append((table, rate, scale))
        for table, rate, scale in updates:
            table._pending.step(rate, scale)
            table._note_step()
        if self.dense is not None:
            vars(self.dense)["_pentad_wrapper"], self._stepping = self, True
            try:
                self.dense.step()
            finally:
                self._stepping = False
        return loss

    @torch.compiler.disable
    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clears the gradients of the tables and of all other parameters."""
        super().zero_grad(set_to_none)
        for table in self._tables:
            table._pending.scale(None)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Adds it to `dense`."""
        if not self._ready:
            return super().add_param_group(param_group)
        if self.dense is None:
            raise ValueError("add_param_group needs a dense optimizer, and this was given none")
        self.dense.add_param_group(param_group)
        self._follow_dense()

    def state_dict(self) -> dict[str, Any]:
        """That of `dense`, and each table's `lr`. The rest of a table's is in the model's."""
        packed = super().state_dict()
        # torch's distributed checkpoint wants some state for every parameter.
        for table, group in zip(self._tables[::-1], packed["param_groups"][::-1], strict=False):
            packed["state"][group["params"][0]] = {"step": torch.tensor(table.stats()["step"])}
        return packed

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_tables": self._tables, "dense": self.dense}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """`load_state_dict` comes this way too, with new groups and state."""
        super().__setstate__(state)
        count = len(self.param_groups) - len(self._tables)
        self._table_groups = self.param_groups[count:]
        for table, group in zip(self._tables, self._table_groups, strict=True):
            self.state.pop(group["params"][0], None)
            table._param_group = group
        if self.dense is not None:
            self.dense.__setstate__(
                {"state": self.state, "param_groups": self.param_groups[:count]}
            )
        if "_tables" in state:
            self._ready, self._stepping = True, False
            self._adopt()

    def _adopt(self) -> None:
        for table, group in zip(self._tables, self._table_groups, strict=True):
            table._param_group, table._pending.claimed = group, True
        if self.dense is not None:
            vars(self.dense)["_pentad_wrapper"] = self
            self.dense.register_load_state_dict_post_hook(_follow_loaded)
            self._follow_dense()

    def _follow_dense(self) -> None:
        assert self.dense is not None
        self.state = self.dense.state
        self.param_groups = [*self.dense.param_groups, *self._table_groups]


def _follow_loaded(dense: Any) -> None:
    dense._pentad_wrapper._follow_dense()


def _refuse_settings(table: Table, group: dict[str, Any], names: tuple[str, ...]) -> None:
    for name in filter(group.get, names):
        raise ValueError(_unreached(table, group, name))


def _unreached(table: Table, group: dict[str, Any], name: str) -> str:
    return (
        f"{name}={group[name]} cannot reach the rows of the table {table._store.label!r}. Give "
        "it to the other parameters alone: [p for name, p in model.named_parameters() if not "
        "name.endswith('anchor')]. To regularize rows, penalize those that are looked up"
    )


def _take_out(group: dict[str, Any], anchors: set[torch.nn.Parameter]) -> None:
    kept = [parameter not in anchors for parameter in group["params"]]
    for key in {"params", "param_names"} & group.keys():
        group[key][:] = [item for item, keep in zip(group[key], kept, strict=True) if keep]


@torch.compiler.disable
def _check(optimizer: Any, *_: Any) -> None:
    """No stock optimizer can step a table, and none would say so."""
    # Trainers put their own wrappers around an optimizer.
    if isinstance(optimizer, Optimizer) or hasattr(optimizer, "optimizer"):
        return
    wrapper = vars(optimizer).get("_pentad_wrapper")
    left_out = wrapper._tables if wrapper is not None and not wrapper._stepping else []
    if any(table.anchor.grad is not None for table in left_out):
        raise RuntimeError(f"stepping dense alone leaves its tables never stepped. {_REMEDY}")
    for group in optimizer.param_groups:
        if any(type(parameter.grad) is Ticket for parameter in group["params"]):
            raise RuntimeError(
                f"{type(optimizer).__name__} was given a table's parameter, and cannot step its "
                f"rows, so they are never stepped. {_REMEDY}"
            )


register_optimizer_step_pre_hook(_check)
