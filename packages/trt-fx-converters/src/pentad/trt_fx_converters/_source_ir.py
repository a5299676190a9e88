"""The dialects that a graph node can come from."""

import enum


class SourceIR(enum.Enum):
    """The dialect of the node that a layer was made from. It goes into the layer's name."""

    NN = "nn"
    ACC = "acc"
    ATEN = "aten"
    PRIM = "prim"
    UNKNOWN = "unknown"

    def __str__(self) -> str:
        return self.value
