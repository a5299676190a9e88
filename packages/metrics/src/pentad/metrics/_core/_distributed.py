"""The cross-rank read under DDP: an all-gather of every rank's statistics.

An all-reduce would not do. Statistics differ in shape between ranks, a rank may have none, and
not every merge is a sum.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from pentad.metrics._core import _pytree
from pentad.metrics._core._running_total import Parts
from pentad.metrics._core._undefined import warn


class AllGathered(list[Any]):
    """One entry per rank."""


class CrossRankReader:
    """Reads over a process group, which can be shared within a process but not pickled.

    Args:
        process_group: the ranks that a read covers; None for all.
        lost: there was a group, and a pickle has left it behind.
    """

    def __init__(self, process_group: Any = None, lost: bool = False) -> None:
        self.process_group, self.lost = process_group, lost

    def __deepcopy__(self, memo: dict[int, Any]) -> CrossRankReader:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        is_world = self.process_group is None or self.process_group is dist.group.WORLD
        return CrossRankReader, (None, self.lost or not is_world)

    def is_distributed(self) -> bool:
        if not (dist.is_available() and dist.is_initialized()):
            return False
        if self.lost:
            raise RuntimeError(
                "this metric was pickled with a reduce_group, which cannot travel with it: "
                "set metric.reduce_group again (None for all ranks)"
            )
        return dist.get_world_size(self.process_group) > 1

    def read(
        self, parts: Parts, ddp_sync: Callable[[Any], Any], aggregate: Callable[..., Any] | None
    ) -> Parts:
        """The parts of all ranks, from this rank's.

        With `aggregate`, `ddp_sync` is a subclass's own, which expects statistics and not parts.
        It gets a copy, which it may all-reduce in place, or None from a rank without batches.
        """
        if not self.is_distributed():
            return parts
        if aggregate is None:
            ranks = ddp_sync(parts)
            _warn_of_copies(ranks)
            return [part for rank in ranks for part in rank]
        own = aggregate(*_pytree.snapshot(parts)) if parts else None
        return [part for part in per_rank(ddp_sync(own), own) if part is not None]

    def all_gather(self, signature: str, statistics: Any, device: torch.device) -> AllGathered:
        """Two collectives, the sizes and then the bytes, so the ranks' shapes may differ."""
        found: list[Any] = [None] * dist.get_world_size(self.process_group)
        sent = _pytree.map_leaves(_on_host, statistics)
        # Outside inference mode, since gloo's own threads write to the buffers.
        with torch.inference_mode(False), _as_current(device):
            dist.all_gather_object(found, (signature, sent), group=self.process_group)
        signatures, gathered = zip(*found, strict=True)
        for rank, other in enumerate(signatures):
            if other != signatures[0]:
                raise RuntimeError(
                    f"rank 0 is reading {signatures[0]}, but rank {rank} is reading {other}: "
                    "all ranks must read the same metrics, in the same order"
                )
        return AllGathered(_pytree.move(each, device) for each in gathered)


def _as_current(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    """NCCL sends objects through the current GPU, which need not be the metric's."""
    return torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext()


def _warn_of_copies(ranks: list[Parts]) -> None:
    if all(_pytree.equal(ranks[0], other) for other in ranks[1:]) and _pytree.leaves(ranks[0]):
        warn(
            f"all {len(ranks)} ranks hold identical statistics, so each sample may be counted "
            "once a rank. After gather_for_metrics, pass sync_on_compute=False; under tensor "
            "parallelism, pass the data-parallel group as reduce_group",
            UserWarning,
        )


def per_rank(synced: Any, own: Any) -> list[Any]:
    """What `ddp_sync` made of `own`, as a list: an all-gather's entries, or the one result."""
    is_list = isinstance(synced, list) and not isinstance(own, list)
    return synced if is_list or isinstance(synced, AllGathered) else [synced]


def _on_host(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return (value.detach() if value.requires_grad else value).cpu()
    return value
