"""Shards an evaluation set over DDP ranks, without padding."""

from __future__ import annotations

from collections.abc import Iterator, Sized

import torch.distributed as dist
from torch.utils.data import DistributedSampler

from pentad.metrics._core import _inputs


class EvalSampler(DistributedSampler[int]):
    """Gives each sample to exactly one rank, where `DistributedSampler` pads by repeating some.

    Ranks may get different numbers of batches, so the evaluation loop must hold no collective:
    call the unwrapped model, not its DDP (`DistributedDataParallel`) wrapper.

    Args:
        dataset: anything with a length.
        num_replicas: the number of ranks; by default the world's size when it is iterated, or 1.
        rank: this rank. Give both or neither.

    Examples:
        >>> from pentad.metrics import EvalSampler
        >>> [list(EvalSampler(range(5), 3, rank)) for rank in range(3)]
        [[0, 3], [1, 4], [2]]
    """

    # It is a DistributedSampler only so that Lightning does not wrap it in one.
    def __init__(
        self, dataset: Sized, num_replicas: int | None = None, rank: int | None = None
    ) -> None:
        self._sized, self._place = dataset, None
        self.shuffle = self.drop_last = False
        if num_replicas is not None or rank is not None:
            self._place = (
                _inputs.integer("rank", rank, 0),
                _inputs.integer("num_replicas", num_replicas, 1),
            )
            if self._place[0] >= self._place[1]:
                raise ValueError(f"rank={rank} is not below num_replicas={num_replicas}")

    def _shard(self) -> range:
        distributed = dist.is_available() and dist.is_initialized()
        rank, ranks = self._place or (
            (dist.get_rank(), dist.get_world_size()) if distributed else (0, 1)
        )
        return range(rank, len(self._sized), ranks)

    def __iter__(self) -> Iterator[int]:
        return iter(self._shard())

    def __len__(self) -> int:
        return len(self._shard())
