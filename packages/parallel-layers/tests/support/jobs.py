"""Really runs the jobs that `plan_job` predicts."""

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

import pentad.parallel_layers as pl
from support.architectures import ARCHITECTURES, MIXTURES, Sizes, configuration
from support.memory import PeakMemory
from support.oracle import randint

SIZES, LAYERS, VOCABULARY, TOKENS = Sizes(128, 8, 8, 384, 8), 4, 1024, 64


def config_of(name):
    architecture = (ARCHITECTURES | MIXTURES)[name]
    return configuration(
        architecture,
        SIZES,
        LAYERS,
        vocab_size=VOCABULARY,
        use_cache=False,
        **({"n_positions": TOKENS} if name == "GPT-2" else {}),
    )


def planned(name, shape, fsdp=False, sequence=False, microbatches=1, examples=4, **options):
    """The estimate for a mesh of `shape` (pipeline, data, tensor)."""
    stages, replicas, ranks = shape
    estimates = pl.plan_job(
        config_of(name),
        stages * replicas * ranks,
        batch_size=replicas * microbatches * examples,
        seq_len=TOKENS,
        micro_batch_size=examples,
        **{"dtype": torch.float32} | options,
    )
    (found,) = (
        e
        for e in estimates
        if (e.pipeline_parallel, e.data_parallel, e.tensor_parallel) == shape
        and (e.fsdp, e.sequence_parallel) == (fsdp, sequence)
    )
    return found


def measured(
    name,
    shape,
    fsdp=False,
    sequence=False,
    microbatches=1,
    examples=4,
    dtype=torch.float32,
    activation_checkpointing=False,
):
    """This rank's peak bytes in a step with AdamW after the first, and what its grid sent in it."""
    import transformers
    from pipeline import Stage, pipeline

    mesh = init_device_mesh("cpu", shape, mesh_dim_names=("pipeline", "data", "tensor"))
    grid = pl.Grid("1d", mesh=mesh["tensor"], sequence_parallel=sequence)
    ids, mixed = randint(VOCABULARY, microbatches * examples, TOKENS), dtype != torch.float32
    model = transformers.AutoModelForCausalLM.from_config(config_of(name))
    if activation_checkpointing:
        model.activation_checkpointing_enable()
    if shape[0] > 1:
        model = Stage(model, mesh["pipeline"].get_local_rank(), shape[0])
    pl.parallelize(model, grid, gather_logits=shape[0] > 1)
    blocks = [m for m in model.modules() if isinstance(m, transformers.GradientCheckpointingLayer)]
    policy = MixedPrecisionPolicy(dtype, torch.float32)
    options = {"reshard_after_forward": False} if shape[0] > 1 else {}
    for module in (*blocks, model) if fsdp else ():
        fully_shard(module, mesh=mesh["data"], mp_policy=policy, **options)
    optimizer = torch.optim.AdamW(model.parameters())

    def accumulate(ids):
        for part in ids.chunk(microbatches):
            with torch.autocast("cpu", enabled=mixed and not fsdp):
                loss = model(input_ids=part, labels=part).loss
            loss.backward()

    run = (
        pipeline(model, mesh["pipeline"], grid.device, microbatches) if shape[0] > 1 else accumulate
    )
    with PeakMemory(*model.parameters(), *model.buffers()) as memory:
        for _ in range(2):
            memory.peak, before = 0, grid.bytes_sent
            run(ids)
            for parameter in () if fsdp or shape[1] == 1 else model.parameters():
                dist.all_reduce(parameter.grad.to_local(), group=mesh["data"].get_group())
            optimizer.step()
            optimizer.zero_grad()
    return memory.peak, grid.bytes_sent - before


# Each is a model, the mesh's shape, and the options of `planned` and `measured`.
JOBS = {
    "tensor 8": ("Llama", (1, 1, 8), {}),
    "tensor 8, sequence parallel": ("Llama", (1, 1, 8), {"sequence": True}),
    "tensor 4, DDP 2, autocast, accumulation": (
        "Llama",
        (1, 2, 4),
        {"dtype": torch.bfloat16, "microbatches": 2},
    ),
    "tensor 4, DDP 2, checkpointing": ("Llama", (1, 2, 4), {"activation_checkpointing": True}),
    "tensor 2, FSDP 4": ("Llama", (1, 4, 2), {"fsdp": True}),
    "FSDP 8, mixed precision, checkpointing": (
        "Llama",
        (1, 8, 1),
        {"fsdp": True, "dtype": torch.bfloat16, "activation_checkpointing": True, "examples": 1},
    ),
    "tensor 2, DDP 2, pipeline 2": ("Llama", (2, 2, 2), {"microbatches": 4, "examples": 2}),
    "tensor 2, FSDP 2, pipeline 2": (
        "Llama",
        (2, 2, 2),
        {"fsdp": True, "microbatches": 2, "examples": 1},
    ),
    "tensor 2, pipeline 4, sequence parallel": (
        "Llama",
        (4, 1, 2),
        {"sequence": True, "microbatches": 4, "examples": 2},
    ),
    "GPT-2, tensor 4, DDP 2": ("GPT-2", (1, 2, 4), {}),
    "Phi-3, tensor 8, checkpointing": ("Phi-3", (1, 1, 8), {"activation_checkpointing": True}),
    "Mixtral, tensor 4, DDP 2": ("Mixtral", (1, 2, 4), {}),
}


def measure_job(label):
    name, shape, options = JOBS[label]
    return measured(name, shape, **options)


def plan_for_job(label):
    name, shape, options = JOBS[label]
    return planned(name, shape, **options)
