"""Scales a trace to one rank of one pipeline stage of a job."""

import math
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
from torch import nn

from .._parallelize import sharding_plan
from .._sharding import MeshPosition, Mode, replicated
from ._fake_model import blocks_of
from ._trace import Split, StepTrace


class Parallelism(NamedTuple):
    """One way to spread a job over its ranks."""

    tensor: int
    data: int
    pipeline: int
    fsdp: bool
    sequence: bool


class Weights(NamedTuple):
    """The elements of parameters that the first rank of a grid holds, by unit of the trace."""

    held: npt.NDArray[np.int64]
    trained: npt.NDArray[np.int64]
    largest: npt.NDArray[np.int64]  # of those that are trained


class Memory(NamedTuple):
    """A rank's bytes. `peak` is no sum of the others, since they are not all held at once."""

    peak: int
    parameters: int
    gradients: int
    optimizer: int
    activations: int


class Precision(NamedTuple):
    """Bytes for each parameter: as stored and reduced, as computed with, and in the optimizer."""

    stored: int
    computed: int
    optimizer: int


def weights_of(model: nn.Module, ranks: int, staged: bool) -> Weights:
    """If `staged`, the first and last unit each hold a weight that they share."""
    layouts, position = (
        sharding_plan(model, Mode("1d", (ranks,))).layouts,
        MeshPosition((ranks,), (0,)),
    )
    blocks = [block for stack in blocks_of(model) for block in stack]
    units = {part: unit for unit, block in enumerate(blocks, 1) for part in block.modules()}
    weights = Weights(*np.zeros((3, len(blocks) + 2), np.int64))
    seen, outside = set(), 0
    for module in model.modules():
        outside = len(blocks) + 1 if module in units else outside
        unit = units.get(module, outside)
        for parameter in module.parameters(recurse=False):
            if (key := (id(parameter), staged and unit > len(blocks))) not in seen:
                seen.add(key)
                layout = layouts.get(id(parameter)) or replicated(parameter.shape)
                elements = math.prod(position.local_shape(layout))
                weights.held[unit] += elements
                weights.trained[unit] += elements * parameter.requires_grad
                weights.largest[unit] = max(
                    weights.largest[unit], elements * parameter.requires_grad
                )
    return weights


class Stage:
    """One pipeline stage, with an even share of the blocks, under the 1F1B schedule."""

    def __init__(
        self,
        index: int,
        split: Parallelism,
        trace: StepTrace,
        weights: Weights,
        precision: Precision,
        head_groups: int | None,
    ) -> None:
        self._index, self._split, self._trace, self._precision = index, split, trace, precision
        count, ranks = len(weights.held), split.tensor
        self._is_block = np.isin(np.arange(count), (0, count - 1), invert=True)
        stages = np.arange(count - 2) * split.pipeline // max(count - 2, 1)
        self._own = np.array([0, *stages, split.pipeline - 1]) == index
        self._weights = Weights(*(each * self._own for each in weights))
        self._shares = np.ones(len(Split))
        self._shares[Split.TOKENS] = 1 / ranks if split.sequence else 1
        self._shares[[Split.FEATURES, Split.HEADS]] = 1 / ranks
        if head_groups is not None and head_groups > 1:  # a key-value head stays on one rank
            self._shares[Split.HEADS] = math.ceil(head_groups / ranks) / head_groups

    def operations(self) -> float:
        """For one example."""
        return float((self._trace.operations[self._own] @ self._shares).sum())

    def tensor_traffic(self) -> tuple[float, float]:
        """The bytes that a rank sends within its grid for one example, and the collectives."""
        ranks, sequence = self._split.tensor, self._split.sequence
        sent = self._trace.sent[self._own, int(sequence)].sum() * (ranks - 1) / ranks
        return sent, self._trace.exchanges[self._own].sum() * (1 + sequence) * (ranks > 1)

    def pipeline_traffic(self) -> tuple[float, float]:
        """The same for the activations and gradients that go to the neighbouring stages."""
        neighbours = (self._index > 0) + (self._index < self._split.pipeline - 1)
        return neighbours * self._trace.block_output, neighbours

    def data_traffic(self, microbatches: int) -> tuple[float, float]:
        """The same between replicas, for a whole step."""
        split, (held, trained, _), sizes = self._split, self._weights, self._precision
        reduced, units = trained.sum() * sizes.stored, self._own.sum() * (split.data > 1)
        share = (split.data - 1) / split.data
        if not split.fsdp:
            return 2 * reduced * share, units
        if split.pipeline > 1:  # whose stages keep their parameters through a step
            return (held.sum() * sizes.computed + reduced) * share, 2 * units
        gathered = (held.sum() + held[self._is_block].sum()) * sizes.computed
        return microbatches * (gathered + reduced) * share, 3 * units * microbatches

    def memory(self, examples: int, microbatches: int) -> Memory:
        """With `examples` in each of the microbatches of a step."""
        split, trace, (held, trained, largest) = self._split, self._trace, self._weights
        sizes, shards = self._precision, split.data if split.fsdp else 1
        parameters = held.sum() * sizes.stored / shards
        gradients = trained.sum() * sizes.stored / shards
        optimizer = trained.sum() * sizes.optimizer / shards

        rows = trace.allocations[self._own[trace.allocations["unit"]]]
        live = self._live(rows[~rows["is_gradient"]], examples)
        in_flight = min(split.pipeline - self._index, microbatches)
        activations = in_flight * live[trace.backward_start]
        live += activations - live[trace.backward_start]
        live += self._gradients(rows[rows["is_gradient"]], gradients, microbatches)
        if split.fsdp:
            live += self._unsharded()
        # torch's stages keep a receive buffer for each microbatch.
        buffers = self.pipeline_traffic()[0] * examples * microbatches
        in_step = gradients + 2 * largest.max() * min(sizes.optimizer, sizes.stored) / shards
        peak = parameters + optimizer + buffers + max(live.max(), in_step)
        return Memory(*map(round, (peak, parameters, gradients, optimizer, activations)))

    def _live(self, rows: npt.NDArray[np.void], examples: int) -> npt.NDArray[np.float64]:
        """The bytes of these allocations at each time."""
        size = (
            rows["size"] * np.where(rows["per_example"], examples, 1) * self._shares[rows["split"]]
        )
        length = len(self._trace.unit_at) + 1
        changes = np.bincount(rows["start"], size, length) - np.bincount(rows["stop"], size, length)
        return changes.cumsum(dtype=np.float64)[:-1]

    def _gradients(
        self, rows: npt.NDArray[np.void], total: float, microbatches: int
    ) -> npt.NDArray[np.float64]:
        """The bytes of gradients at each time: fresh ones, and those that are being accumulated."""
        split, trace, rows = self._split, self._trace, rows.copy()
        if split.fsdp and split.pipeline == 1:  # a block's are reduce-scattered at its end
            ends = np.zeros(len(self._own), np.int64)
            ends[trace.unit_at] = np.arange(1, len(trace.unit_at) + 1)
            ends[~self._is_block] = len(trace.unit_at)
            rows["stop"] = ends[rows["unit"]]
            done = (np.arange(len(trace.unit_at))[:, None] >= ends) @ self._weights.trained
            share = 1 if microbatches > 1 else done / max(self._weights.trained.sum(), 1)
            return self._live(rows, 1) + total * share
        if microbatches == 1:
            return self._live(rows, 1)
        rows["stop"] = rows["start"] + 1
        return self._live(rows, 1) + total * (split.data if split.fsdp else 1)

    def _unsharded(self) -> npt.NDArray[np.float64]:
        """The bytes of FSDP's all-gathered parameters and of its buffers, at each time."""
        trace, (held, trained, _), sizes = self._trace, self._weights, self._precision
        gathered, reduced = held * float(sizes.computed), trained * float(sizes.stored)
        if self._split.pipeline > 1:
            return np.full(len(trace.unit_at), gathered.sum())
        block, block_gradient = (
            each[self._is_block].max(initial=0) for each in (gathered, reduced)
        )
        root, root_gradient = (each[~self._is_block].sum() for each in (gathered, reduced))
        # A block's parameters, the next one's on their way, and the last one's reduce-scatter.
        live = root + block * (1 + self._is_block[trace.unit_at])
        backward = slice(trace.backward_start, None)
        live[backward] += block_gradient * (trace.unit_at[backward] < len(held) - 1)
        # The root's reduce-scatter: its input, the copy of that which gloo makes, and its output.
        live[-1] = block_gradient + root_gradient * (2 + 1 / self._split.data)
        return np.asarray(live)
