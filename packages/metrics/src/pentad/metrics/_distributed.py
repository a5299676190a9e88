"""Brings every rank's statistics to every rank."""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist

from pentad.metrics import _tree


class Gathered(list[Any]):
    """One entry per rank."""


class Group:
    """Holds a process group, which can be shared within a process but not sent to another."""

    def __init__(self, handle: Any = None, lost: bool = False) -> None:
        self.handle, self.lost = handle, lost

    def __deepcopy__(self, memo: dict[int, Any]) -> Group:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        is_world = self.handle is None or self.handle is dist.group.WORLD
        return Group, (None, self.lost or not is_world)

    def is_distributed(self) -> bool:
        if not (dist.is_available() and dist.is_initialized()):
            return False
        if self.lost:
            raise RuntimeError(
                "this metric was pickled with a reduce_group, which cannot travel with it: "
                "set metric.reduce_group again (None for all ranks)"
            )
        return dist.get_world_size(self.handle) > 1

    def gather(self, signature: str, statistics: Any, device: torch.device) -> Gathered:
        """Two collectives, the sizes and then the bytes, so the ranks' shapes may differ."""
        found: list[Any] = [None] * dist.get_world_size(self.handle)
        sent = _tree.map_leaves(_on_host, statistics)
        # Outside inference mode, since gloo's own threads write to the buffers.
        with torch.inference_mode(False):
            dist.all_gather_object(found, (signature, sent), group=self.handle)
        for rank, (other, _) in enumerate(found):
            if other != found[0][0]:
                raise RuntimeError(
                    f"rank 0 is reading {found[0][0]}, but rank {rank} is reading {other}: "
                    "all ranks must read the same metrics, in the same order"
                )
        return Gathered(_tree.move(each, device) for _, each in found)


def _on_host(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return (value.detach() if value.requires_grad else value).cpu()
    return value
