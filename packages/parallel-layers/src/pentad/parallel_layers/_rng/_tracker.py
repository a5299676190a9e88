"""Derives every key of a model from one seed."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from .._torch_compat import in_backward
from ._call_counter import Call, CallCounter
from ._counter_based import derive_key


@dataclass(eq=False)
class RNGTracker:
    """The random state of a grid, which is the same on every rank.

    Each dropout layer, and each parallelized model, owns a stream of keys.

    Attributes:
        seed: The root of all keys.
        parameters: The number of parameters that have been given a key.
        streams: The number of streams in use.
        counters: The calls of each stream. A restored state may hold more than are in use yet.
        stage: The pipeline stage, which all keys depend on if there is one.
    """

    seed: int
    parameters: int = 0
    streams: int = 0
    counters: list[CallCounter] = field(default_factory=list)
    stage: int | None = None

    def key(self, *labels: object) -> int:
        """The key of what `labels` name."""
        stage = () if self.stage is None else ("stage", self.stage)
        return derive_key(self.seed, *stage, *labels)

    @property
    def counts(self) -> list[int]:
        """The number of calls of each stream."""
        return [counter.count for counter in self.counters]

    def restore(self, seed: int, counts: Sequence[int]) -> None:
        """Continue from a saved seed and `counts`. Streams beyond those start again."""
        self.seed = seed
        self.counters = [
            CallCounter(count) for count in (*counts, *[0] * (self.streams - len(counts)))
        ]

    def parameter_key(self) -> int:
        """The key of the next parameter's initial value."""
        self.parameters += 1
        return self.key("parameter", self.parameters)

    def new_stream(self) -> int:
        """The number of a new stream."""
        self.streams += 1
        if len(self.counters) < self.streams:
            self.counters.append(CallCounter())
        return self.streams - 1

    def mask_key(self, stream: int) -> tuple[int, Call]:
        """The key of a dropout layer's mask, and the call that it is for."""
        call = self.counters[stream].next()
        return self.key("mask", stream, call.count), call

    def forward_key(self, stream: int) -> int | None:
        """The key that seeds a parallelized model's training pass.

        None when a checkpointed block is recomputed, since torch has put the generators back.
        """
        counter = self.counters[stream]
        call = counter.recomputed() if in_backward() else counter.next()
        return None if call is None else self.key("forward", stream, call.count)
