"""Searches the tensor-, data- and pipeline-parallel sizes of a training job."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import torch

from .. import _checks
from ._fake_model import blocks_of, model_from
from ._job_costs import Parallelism, Precision, Stage, weights_of
from ._trace import trace_step

# The tensors of a parameter's size that each optimizer keeps.
OPTIMIZER_STATES = {"adamw": 2, "adam": 2, "momentum": 1, "sgd": 0}


@dataclass(frozen=True)
class JobEstimate:
    """One way to run a training step, as predicted. Bytes are those of the fullest rank.

    Attributes:
        tensor_parallel: The ranks of each 1D grid.
        data_parallel: The number of replicas.
        pipeline_parallel: The number of stages.
        fsdp: Whether the replicas shard parameters, gradients and optimizer state, or each holds
            them whole, as in DDP.
        sequence_parallel: As for `Grid`.
        microbatches: The forward and backward passes that a replica makes for one step.
        parameter_bytes: Of the stored parameters.
        gradient_bytes: Of their gradients.
        optimizer_bytes: Of the optimizer's state.
        activation_bytes: Of what is saved for backward, for all microbatches under way.
        peak_memory: The most that tensors hold at any moment of the step, temporaries included.
        fits: Whether that is within `memory_limit`.
        bytes_sent: In one step, by the rank that sends most.
        step_time: Seconds: matmuls, bytes, latencies and the pipeline's bubble, with no overlap.
    """

    tensor_parallel: int
    data_parallel: int
    pipeline_parallel: int
    fsdp: bool
    sequence_parallel: bool
    microbatches: int
    parameter_bytes: int
    gradient_bytes: int
    optimizer_bytes: int
    activation_bytes: int
    peak_memory: int
    fits: bool
    bytes_sent: int
    step_time: float


class _Link(NamedTuple):
    bandwidth: float
    latency: float

    def seconds(self, sent: float, exchanges: float) -> float:
        return sent / self.bandwidth + exchanges * self.latency


def plan_job(
    model: Any,
    world_size: int,
    *,
    batch_size: int,
    seq_len: int,
    micro_batch_size: int = 1,
    dtype: torch.dtype = torch.bfloat16,
    mixed_precision: bool = True,
    optimizer: str = "adamw",
    activation_checkpointing: bool = False,
    memory_limit: float | None = None,
    ranks_per_node: int = 8,
    intra_node_bandwidth: float = 300e9,
    intra_node_latency: float = 5e-6,
    inter_node_bandwidth: float = 50e9,
    inter_node_latency: float = 10e-6,
    flops: float = 400e12,
    inputs: torch.Tensor | Mapping[str, torch.Tensor] | None = None,
) -> list[JobEstimate]:
    """Compare the ways to train a model on some ranks, with no ranks and no weights.

    It tries all tensor-, data- and pipeline-parallel sizes whose product is `world_size`, with
    DDP and FSDP, and with and without sequence parallelism. The model's own code is traced on fake
    tensors, and scaled as `parallelize` would shard it in 1D with `gather_logits=False`. The ranks
    are ordered as a mesh of shape (pipeline, data, tensor). `pentad-plan --config` prints the same.

    Args:
        model: A module on any device, a Transformers configuration, or the path of a `config.json`
            or its folder. Parameters that need no gradient get no optimizer state.
        world_size: The number of ranks.
        batch_size: The sequences in one optimizer step, over all replicas.
        seq_len: The tokens in a sequence.
        micro_batch_size: The sequences in one forward pass.
        dtype: What matmuls compute in.
        mixed_precision: Keep parameters, gradients and optimizer state in float32, and not in
            `dtype`. That stands for autocast, and under FSDP for its `MixedPrecisionPolicy`.
        optimizer: `"adamw"`, `"adam"`, `"sgd"`, or `"momentum"` for SGD with momentum.
        activation_checkpointing: Recompute each block in backward.
        memory_limit: The bytes that one rank may use.
        ranks_per_node: The ranks that share the faster link.
        intra_node_bandwidth: Bytes per second that a rank sends within its node.
        intra_node_latency: Seconds that each such exchange takes besides.
        inter_node_bandwidth: Bytes per second that a rank sends in a group that spans nodes.
        inter_node_latency: Seconds that each such exchange takes besides.
        flops: Floating-point operations per second that one rank sustains.
        inputs: An example batch of any size, for a model that takes something other than token
            ids: its one argument, or its keyword arguments. Its shapes replace `seq_len`.

    Returns:
        The estimates that fit, fastest first, and then the others, smallest first.

    Examples:
        >>> import pentad.parallel_layers as pl
        >>> from torch import nn
        >>> model = nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64))
        >>> for job in pl.plan_job(model, 2, batch_size=1, seq_len=8, optimizer="sgd")[:1]:
        ...     print(job.tensor_parallel, job.parameter_bytes, job.optimizer_bytes)
        2 66304 0
    """
    counts = {"world_size": world_size, "batch_size": batch_size, "seq_len": seq_len}
    counts |= {"micro_batch_size": micro_batch_size, "ranks_per_node": ranks_per_node}
    world_size, batch_size, seq_len, micro_batch_size, ranks_per_node = itertools.starmap(
        _checks.positive_int, counts.items()
    )
    if batch_size % micro_batch_size:
        raise ValueError(
            f"batch_size={batch_size} is not a multiple of micro_batch_size={micro_batch_size}"
        )
    _checks.floating_dtype("dtype", dtype)
    _checks.one_of("optimizer", optimizer, list(OPTIMIZER_STATES))
    limit = float("inf") if memory_limit is None else _checks.positive("memory_limit", memory_limit)
    flops = _checks.positive("flops", flops)
    inside = _Link(
        _checks.positive("intra_node_bandwidth", intra_node_bandwidth),
        _checks.not_negative("intra_node_latency", intra_node_latency),
    )
    between = _Link(
        _checks.positive("inter_node_bandwidth", inter_node_bandwidth),
        _checks.not_negative("inter_node_latency", inter_node_latency),
    )
    model = model_from(model)
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise ValueError("the model has no parameter that needs a gradient; pass one that trains")

    mixed = mixed_precision and dtype.itemsize < 4
    stored = 4 if mixed else dtype.itemsize
    precision = Precision(stored, dtype.itemsize, OPTIMIZER_STATES[optimizer] * stored)
    step = partial(
        trace_step, model, seq_len, inputs, dtype, checkpointing=activation_checkpointing
    )
    trace_for, weights_for, groups = (
        cache(step),
        cache(partial(weights_of, model)),
        _head_groups(model),
    )

    def link(ranks: int) -> _Link:
        """For groups that lie within each run of this many ranks."""
        return inside if world_size <= ranks_per_node or ranks_per_node % ranks == 0 else between

    def estimate(split: Parallelism) -> JobEstimate:
        microbatches = batch_size // (split.data * micro_batch_size)
        trace = trace_for(mixed and not split.fsdp)
        weights = weights_for(split.tensor, split.pipeline > 1)
        stages = [
            Stage(at, split, trace, weights, precision, groups) for at in range(split.pipeline)
        ]
        passes, reductions, sent = [], [], []
        for stage in stages:
            (tensor, collectives), (passed, sends) = (
                stage.tensor_traffic(),
                stage.pipeline_traffic(),
            )
            data = stage.data_traffic(microbatches)
            passes.append(
                micro_batch_size * stage.operations() / flops
                + link(split.tensor).seconds(micro_batch_size * tensor, collectives)
                + link(world_size).seconds(micro_batch_size * passed, sends)
            )
            reductions.append(link(split.tensor * split.data).seconds(*data))
            sent.append(microbatches * micro_batch_size * (tensor + passed) + data[0])
        seconds = float(sum(passes) + (microbatches - 1) * max(passes) + max(reductions))
        memory = max(stage.memory(micro_batch_size, microbatches) for stage in stages)
        return JobEstimate(
            *split,
            microbatches,
            parameter_bytes=memory.parameters,
            gradient_bytes=memory.gradients,
            optimizer_bytes=memory.optimizer,
            activation_bytes=memory.activations,
            peak_memory=memory.peak,
            fits=memory.peak <= limit,
            bytes_sent=round(max(sent)),
            step_time=seconds,
        )

    stacks = blocks_of(model)
    most_stages = len(stacks[0]) if len(stacks) == 1 else 1
    estimates = map(estimate, _splits(world_size, batch_size // micro_batch_size, most_stages))
    return sorted(estimates, key=lambda e: (not e.fits, e.step_time if e.fits else e.peak_memory))


def _splits(ranks: int, microbatches: int, most_stages: int) -> Iterator[Parallelism]:
    divisors = [number for number in range(1, ranks + 1) if ranks % number == 0]
    for data, pipeline in itertools.product(divisors, divisors):
        tensor, rest = divmod(ranks, data * pipeline)
        # 1F1B needs a microbatch for each stage.
        if (
            not rest
            and not microbatches % data
            and pipeline <= min(most_stages, microbatches // data)
        ):
            for fsdp, sequence in itertools.product({False, data > 1}, {False, tensor > 1}):
                yield Parallelism(tensor, data, pipeline, fsdp, sequence)


def _head_groups(model: Any) -> int | None:
    config = getattr(model, "config", None)
    names = "num_key_value_heads", "num_attention_heads"
    return next(filter(None, (getattr(config, name, None) for name in names)), None)
