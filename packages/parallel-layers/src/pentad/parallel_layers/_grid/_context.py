"""The parts of a grid, which layers and `parallelize` work with."""

from dataclasses import dataclass, field
from typing import Self

import torch
from torch.distributed.device_mesh import DeviceMesh

from .._dtensor import DTensorConverter
from .._rng import RNGTracker
from .._sharding import Mode
from .._transport import SingleProcessTransport, Transport
from ._consistency import ConsistencyCheck


@dataclass(eq=False)
class GridContext:
    """What lies behind a `Grid`.

    Attributes:
        mode: Chooses the layouts.
        converter: Turns the mesh's DTensors into local shards and back.
        rng: Hands out the keys of initial weights and dropout masks.
        next_split: What the next `Linear` takes if it is given no `split`.
        transport: Runs the collectives.
        consistency: Compares what the ranks have built.
    """

    mode: Mode
    converter: DTensorConverter
    rng: RNGTracker
    next_split: str = "column"
    transport: Transport = field(init=False)
    consistency: ConsistencyCheck = field(init=False)

    def __post_init__(self) -> None:
        self.transport = self.converter.transport
        self.consistency = ConsistencyCheck(None if self.mesh is None else self.transport)

    @classmethod
    def single_process(cls, rng: RNGTracker, next_split: str) -> Self:
        """A context in mode None."""
        return cls(
            Mode(None, ()), DTensorConverter(None, SingleProcessTransport()), rng, next_split
        )

    @property
    def mesh(self) -> DeviceMesh | None:
        """The mesh of the DTensors; None in mode None."""
        return self.converter.mesh

    @property
    def device(self) -> torch.device:
        """The mesh's device, else torch's default."""
        return torch.get_default_device() if self.mesh is None else self.transport.device
