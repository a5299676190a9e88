"""Records the tensors, operations and exchanges of one forward and backward pass on fake tensors.

The model's own code runs once, unsharded. The roles that `parallelize` would give its layers say
how each tensor would be sharded, so one trace serves any number of ranks and any batch size.
"""

import bisect
import math
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import flop_registry

from .._functions import map_tensors, tensors_in
from .._ops import autocast_operand
from .._parallelize import Role, sharding_plan
from .._sharding import Mode
from .._torch_compat import (
    FakeTensor,
    FakeTensorMode,
    TorchDispatchMode,
    in_backward,
    next_node_number,
    operator_name,
    running_node_number,
    storage_id,
)
from ._fake_model import balanced_experts, blocks_of, fake_copy, one_example, prime_batch_size

# Positions and masks up to this many elements are computed, since models branch on their values.
_REAL_ELEMENTS = 1 << 22
_ALLOCATION = np.dtype(
    [
        *((name, np.int64) for name in ("start", "stop", "size", "unit", "split")),
        ("per_example", np.bool_),
        ("is_gradient", np.bool_),
    ]
)


class Split(IntEnum):
    """What tensor parallelism divides a tensor by."""

    NOTHING = 0
    TOKENS = 1  # under sequence parallelism
    FEATURES = 2
    HEADS = 3


@dataclass(frozen=True)
class StepTrace:
    """One pass. Time counts operators. Units are the stem, each block, and the head.

    Attributes:
        allocations: Each tensor's lifetime and bytes, which may be those for one example.
        unit_at: The unit that runs at each time.
        backward_start: The time at which the backward pass begins.
        operations: Floating-point operations for one example, by unit and `Split`.
        sent: By unit, and without and with sequence parallelism: the bytes for one example of the
            tensors that are all-gathered or reduce-scattered. An all-reduce counts as both.
        exchanges: The number of collectives, by unit.
        block_output: The bytes for one example that a pipeline stage passes on.
    """

    allocations: npt.NDArray[Any]
    unit_at: npt.NDArray[np.int64]
    backward_start: int
    operations: npt.NDArray[np.float64]
    sent: npt.NDArray[np.float64]
    exchanges: npt.NDArray[np.float64]
    block_output: int


class _Place(NamedTuple):
    unit: int
    split: Split


def trace_step(
    model: nn.Module,
    seq_len: int,
    inputs: Any,
    dtype: torch.dtype,
    autocast: bool,
    checkpointing: bool,
) -> StepTrace:
    """Trace a copy of `model` that computes in `dtype`; under autocast, its weights are float32."""
    fake_mode = FakeTensorMode(allow_non_fake_inputs=True)
    stored = torch.float32 if autocast else dtype
    twin = fake_copy(model, stored, fake_mode)
    example = one_example(twin, seq_len, inputs)
    recorder = _Recorder(twin, fake_mode, prime_batch_size(twin, example), checkpointing)
    batch = {
        name: (value.to(stored) if value.is_floating_point() else value)
        .cpu()
        .expand(recorder.batch, *value.shape[1:])
        .contiguous()
        for name, value in example.items()
    }
    args = [batch.pop(None)] if None in batch else []
    with torch.random.fork_rng(devices=[]), torch.enable_grad(), torch.device("cpu"), recorder:
        try:
            with torch.autocast("cpu", dtype if autocast else None, enabled=autocast):
                loss = _loss(twin(*args, **batch))
            recorder.backward_start = len(recorder.unit_at)
            loss.backward()
        except (RuntimeError, TypeError) as error:
            raise ValueError(
                f"a training step of the {type(model).__name__} cannot be traced without values "
                f"({type(error).__name__}: {error}); pass an example batch as inputs=, or give its "
                "sizes to plan"
            ) from error
    return recorder.finish(twin)


def _loss(output: Any) -> torch.Tensor:
    values = list(output.values()) if isinstance(output, Mapping) else output
    first: torch.Tensor = next(tensors_in(values))
    return first.sum()


class _Recorder(TorchDispatchMode):
    """Hooks keep track of the place in the model, and each operator is noted under that place."""

    def __init__(self, model: nn.Module, fake_mode: Any, batch: int, checkpointing: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.batch, self.backward_start = batch, 0
        self.unit_at: list[int] = []
        self._fake_mode, self._block_output = fake_mode, 0
        self._rows: list[list[int]] = []
        self._live = dict.fromkeys(map(storage_id, (*model.parameters(), *model.buffers())), -1)
        self._weight_sizes = {p.numel() for p in model.parameters() if p.ndim > 1}
        self._place = _Place(0, Split.NOTHING)
        self._first_nodes, self._backward_places = [0], [self._place]
        self._shared: tuple[torch.Tensor, torch.Tensor] | None = None

        blocks = [block for stack in blocks_of(model) for block in stack]
        self._units = len(blocks) + 2
        self._operations = np.zeros((self._units, len(Split)))
        self._sent, self._exchanges = np.zeros((self._units, 2)), np.zeros(self._units)
        plan = sharding_plan(model, Mode("1d", (2,)))
        pairs = [pair for own in plan.pairs.values() for pair in own if pair.is_attention]
        heads = {layer for pair in pairs for layer in (*pair.columns, pair.row)}
        for module, role in plan.roles.items():
            body = partial(balanced_experts, module) if role.style == "experts" else module.forward
            split = Split.HEADS if module in heads else Split.FEATURES
            module.forward = partial(self._layer, body, role, split)
        for unit, block in enumerate(blocks, 1):
            block.forward = partial(self._block, block.forward, unit)
            if checkpointing:
                block.forward = partial(checkpoint, block.forward, use_reentrant=False)

    def _move(self, forward: Split, backward: Split | None = None, unit: int | None = None) -> None:
        """Say how new tensors are sharded from here on, and those of this code's backward."""
        self._place = _Place(self._place.unit if unit is None else unit, forward)
        self._first_nodes.append(next_node_number())
        self._backward_places.append(
            _Place(self._place.unit, forward if backward is None else backward)
        )

    def _block(self, body: Callable[..., Any], unit: int, *args: Any, **kwargs: Any) -> Any:
        self._move(Split.TOKENS if unit > 1 else Split.NOTHING, unit=unit)
        try:
            output = body(*args, **kwargs)
        finally:
            self._shared = None
        self._block_output = next(tensors_in(output)).nbytes // self.batch
        self._move(Split.TOKENS, unit=unit + 1)
        return output

    def _layer(
        self, body: Callable[..., Any], role: Role, split: Split, *args: Any, **kwargs: Any
    ) -> Any:
        if not args or role.style in ("replicate", "lora_A", "lora_B"):
            return body(*args, **kwargs)
        x, *rest = args
        outer, is_column = self._place.split, role.output == "sharded"
        if is_column and x.is_floating_point():  # columns with one input cast and reduce it once
            if self._shared is None or self._shared[0] is not x:
                self._move(Split.TOKENS)
                self._shared = x, autocast_operand(x)
                self._count(self._shared[1], backward=(2, 3))
            x = self._shared[1]
            self._move(split, Split.NOTHING)
        elif role.ends and not role.starts:
            self._shared = None
            self._move(Split.TOKENS, split)
        elif role.output == "residual":
            self._count(x, backward=(2, 2))
            self._move(split)
        elif x.is_floating_point():
            self._count(x, backward=(2, 2))
        output = body(x, *rest, **kwargs)
        if not is_column:
            summed = role.output == "residual" or "rowwise" in role.style
            self._count(
                next(tensors_in(output)),
                forward=(2, 1 + (role.output == "whole")) if summed else (1, 1),
            )
            if role.output == "residual":
                self._count(next(tensors_in(output)), backward=(0, 1))
        self._move(split if is_column else Split.TOKENS if role.output == "residual" else outer)
        return output

    def _count(
        self,
        tensor: torch.Tensor,
        forward: Sequence[int] = (0, 0),
        backward: Sequence[int] = (0, 0),
    ) -> None:
        """Note how often a tensor travels, without and with sequence parallelism."""
        times = np.add(forward, np.multiply(backward, tensor.requires_grad and not in_backward()))
        self._sent[self._place.unit] += times * tensor.nbytes / self.batch
        self._exchanges[self._place.unit] += bool(times[0])

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result, place = self._run(func, args, kwargs or {}), self._place
        outputs = list(tensors_in(result))
        if not outputs:
            return result
        if not torch.is_grad_enabled() and (node := running_node_number()) is not None:
            place = self._backward_places[bisect.bisect(self._first_nodes, node) - 1]
        operands = set(map(storage_id, tensors_in((args, kwargs))))
        for tensor in outputs:
            if (key := storage_id(tensor)) not in self._live and key not in operands:
                self._allocate(tensor, place)
        if operations := _operations(func, args, kwargs or {}, result):
            split = Split.HEADS if place.split == Split.HEADS else Split.FEATURES
            self._operations[place.unit, split] += operations / self.batch
        self.unit_at.append(place.unit)
        return result

    def _run(self, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if any(isinstance(tensor, FakeTensor) for tensor in tensors_in((args, kwargs))):
            return func(*args, **kwargs)
        if torch.Tag.pointwise in func.tags or not list(tensors_in((args, kwargs))):
            with self._fake_mode:
                fake_args, fake_kwargs = map_tensors(self._fake_mode.from_tensor, (args, kwargs))
                fake = func(*fake_args, **fake_kwargs)
            if any(tensor.numel() > _REAL_ELEMENTS for tensor in tensors_in(fake)):
                return fake
        return func(*args, **kwargs)

    def _allocate(self, tensor: torch.Tensor, place: _Place) -> None:
        storage, key, index = tensor.untyped_storage(), storage_id(tensor), len(self._rows)
        size, split = storage.nbytes(), place.split
        if per_example := size % self.batch == 0:
            size //= self.batch
        else:
            split = Split.FEATURES if tensor.numel() in self._weight_sizes else Split.NOTHING
        self._rows.append([len(self.unit_at), -1, size, place.unit, split, per_example, False])
        self._live[key] = index
        weakref.finalize(storage, self._free, key, index).atexit = False

    def _free(self, key: int | None, index: int) -> None:
        del self._live[key]
        self._rows[index][1] = len(self.unit_at)

    def finish(self, model: nn.Module) -> StepTrace:
        """The trace, once backward has run."""
        rows = np.array([tuple(row) for row in self._rows], _ALLOCATION)
        rows["stop"][rows["stop"] < 0] = len(self.unit_at)
        for parameter in model.parameters():
            if parameter.grad is not None:
                rows["is_gradient"][self._live[storage_id(parameter.grad)]] = True
        totals = self._operations, self._sent, self._exchanges, self._block_output
        return StepTrace(rows, np.array(self.unit_at), self.backward_start, *totals)


def _operations(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> float:
    name = operator_name(func) or ""
    if name.startswith("_scaled_dot_product"):  # torch has no formula for the CPU's kernel
        is_backward = name.endswith("backward")
        query, key = args[is_backward : is_backward + 2]
        return float((8 if is_backward else 4) * math.prod(query.shape) * key.shape[-2])
    formula = flop_registry.get(getattr(func, "overloadpacket", None))
    return float(formula(*args, **kwargs, out_val=result)) if formula else 0.0
