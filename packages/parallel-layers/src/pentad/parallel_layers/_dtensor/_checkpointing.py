"""Tells `torch.distributed.checkpoint` about a shard that is several blocks of the whole."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from .._sharding import Box, MeshPosition
from .._torch_compat import local_tensor
from ._placements import with_layout


def chunks(tensor: DTensor, position: MeshPosition) -> list[Any]:
    """The offsets and sizes of this rank's blocks."""
    from torch.distributed.checkpoint.metadata import ChunkStorageMetadata  # slow to import

    return [
        ChunkStorageMetadata(_offsets(box), local_tensor(tensor)[box.local].shape)
        for box in position.boxes(with_layout(tensor)[1])
    ]


def write_items(tensor: DTensor, position: MeshPosition, name: str) -> list[Any]:
    """A request to save each of this rank's blocks."""
    from torch.distributed.checkpoint import metadata, planner

    properties = metadata.TensorProperties.create_from_tensor(local_tensor(tensor))
    return [
        planner.WriteItem(
            metadata.MetadataIndex(name, chunk.offsets),
            planner.WriteItemType.SHARD,
            tensor_data=planner.TensorWriteData(chunk, properties, tensor.shape),
        )
        for chunk in chunks(tensor, position)
    ]


def block_at(tensor: DTensor, position: MeshPosition, offsets: Sequence[int]) -> torch.Tensor:
    """The memory of the block that starts at `offsets`."""
    (box,) = (box for box in position.boxes(with_layout(tensor)[1]) if _offsets(box) == offsets)
    return local_tensor(tensor)[box.local]


def _offsets(box: Box) -> torch.Size:
    return torch.Size(part.start for part in box.whole)
