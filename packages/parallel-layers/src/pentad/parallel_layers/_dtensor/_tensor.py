"""The class of the DTensors that a grid makes. `_functions` gives it the meaning of a dense tensor.

A view of a sharded tensor may lie on other ranks than its base, so the two cannot share memory.
A view remembers how it was made instead: a write to it is applied to the base too, and after a
write to the base it is made again when it is next read.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch.distributed.tensor import DTensor

from .._torch_compat import (
    DTensorSpec,
    dtensor_from_spec,
    in_state_dict_broadcast,
    local_tensor,
    spec_of,
    without_subclass_functions,
)
from . import _checkpointing
from ._placements import in_sections

if TYPE_CHECKING:
    from ._converter import DTensorConverter


@dataclass(slots=True)
class Writes:
    """Counts the writes to a tensor and its aliases. Unlike torch's version, it sees `.data`."""

    count: int = 0


@dataclass(slots=True)
class ViewOf:
    """How a view was made.

    Attributes:
        base: What it is a view of.
        replay: Takes the same view of any tensor that is shaped like `base`.
        differentiable: Whether autograd was recording.
        seen: The count of writes that its values reflect.
    """

    base: "GridTensor"
    replay: Callable[[torch.Tensor], torch.Tensor]
    differentiable: bool
    seen: int


class GridTensor(DTensor):
    """A DTensor on which every torch function gives the answer of the whole tensor."""

    __slots__ = ()

    converter: "DTensorConverter"
    view_of: ViewOf | None = None
    has_views = False

    @staticmethod
    def of(local: torch.Tensor, spec: DTensorSpec, converter: "DTensorConverter") -> "GridTensor":
        """Wrap a shard, outside autograd."""
        tensor = dtensor_from_spec(local, spec, GridTensor)
        tensor.converter = converter
        return tensor

    @property
    def root(self) -> "GridTensor":
        """The tensor at the end of the chain of views."""
        return self if self.view_of is None else self.view_of.base.root

    @property
    def writes(self) -> Writes:
        """The counter that this tensor shares with its views and aliases."""
        writes: Writes = vars(self.root).setdefault("_writes", Writes())
        return writes

    def share_writes(self, other: "GridTensor") -> None:
        """Note that this tensor has the memory of `other`."""
        vars(self)["_writes"] = other.writes

    def to_local(self, **options: Any) -> torch.Tensor:
        """This rank's shard."""
        self.converter.refresh(self)
        if in_sections(self) and in_state_dict_broadcast():
            return self  # whose `copy_` takes this rank's sections of the whole
        with without_subclass_functions():
            return super().to_local(**options)

    def redistribute(self, *args: Any, **options: Any) -> "GridTensor":
        """The same values with other placements."""
        self.converter.refresh(self)
        if in_sections(self):  # which torch cannot read
            blocks: GridTensor = self.converter.in_blocks(self)
            return blocks.redistribute(*args, **options)
        with without_subclass_functions():
            return self.converter.adopt(super().redistribute(*args, **options))

    def __create_write_items__(self, fqn: str, object: Any) -> Any:
        if in_sections(self):
            return _checkpointing.write_items(self, self.converter.transport.position, fqn)
        return super().__create_write_items__(fqn, object)

    def __create_chunk_list__(self) -> Any:
        if in_sections(self):
            return _checkpointing.chunks(self, self.converter.transport.position)
        return super().__create_chunk_list__()  # type: ignore[no-untyped-call]

    def __get_tensor_shard__(self, index: Any) -> Any:
        if in_sections(self):
            return _checkpointing.block_at(self, self.converter.transport.position, index.offset)
        return super().__get_tensor_shard__(index)  # type: ignore[no-untyped-call]

    def __reduce_ex__(self, protocol: Any) -> Any:
        # Pickles hold torch's own classes, which `torch.load` trusts: a plain tensor where this
        # rank has all values, so that it is right anywhere, else a DTensor, which records the rank.
        self.converter.refresh(self)
        saved = local_tensor(self).detach()
        if not spec_of(self).is_replicated():
            saved = dtensor_from_spec(saved, spec_of(self), DTensor)
        elif isinstance(self, torch.nn.Parameter):
            saved = torch.nn.Parameter(saved, self.requires_grad)
        vars(saved).update(user_attributes(self))
        return saved.requires_grad_(self.requires_grad).__reduce_ex__(protocol)


def user_attributes(tensor: torch.Tensor) -> dict[str, Any]:
    """What others have stored on a tensor, which a copy of it should have too."""
    ours = "converter", "view_of", "has_views", "_writes"
    return {name: value for name, value in vars(tensor).items() if name not in ours}
