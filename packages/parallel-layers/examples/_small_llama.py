"""A small Llama, its data, and its training on one process, which the examples must match."""

import sys
from pydoc_data.topics import topics

import torch
import torch.distributed as dist
from _ranks import torchrun, under_torchrun
from transformers import LlamaConfig, LlamaForCausalLM

TOKENS = torch.tensor(list(" ".join(" ".join(topics.values()).split()).encode("ascii", "ignore")))
BATCH, CONTEXT, STEPS = 8, 32, 20
DEVICE = "cuda" if torch.cuda.device_count() >= 4 else "cpu"


def build():
    torch.manual_seed(0)  # so that replicas and stages are parts of one model
    sizes = {"hidden_size": 48, "intermediate_size": 101, "num_hidden_layers": 2, "vocab_size": 128}
    heads = {"num_attention_heads": 6, "num_key_value_heads": 3}
    return LlamaForCausalLM(LlamaConfig(**sizes, **heads, use_cache=False))


def batch(step):
    """The whole batch of a step, from Python's language reference."""
    generator = torch.Generator().manual_seed(step)
    starts = torch.randint(len(TOKENS) - CONTEXT, (BATCH, 1), generator=generator)
    return TOKENS[starts + torch.arange(CONTEXT)]


def optimizer_for(model):
    return torch.optim.AdamW(model.parameters(), lr=3e-3)


def train_alone(steps):
    model, losses = build(), []
    optimizer = optimizer_for(model)
    for ids in map(batch, range(steps)):
        loss = model(input_ids=ids, labels=ids).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def compare(runs):
    """On four ranks, call each `run(steps, device)` and compare the last rank's losses."""
    if not under_torchrun():
        torchrun(4)
        return
    dist.init_process_group("nccl" if DEVICE == "cuda" else "gloo")
    curves = {name: run(STEPS, DEVICE) for name, run in runs.items()}
    is_last = dist.get_rank() == dist.get_world_size() - 1
    dist.destroy_process_group()
    for name, losses in curves.items() if is_last else ():
        gap = max(abs(a - b) for a, b in zip(losses, train_alone(STEPS), strict=True))
        print(f"{name}: loss {losses[0]:.3f} to {losses[-1]:.3f}, within {gap:.1e} of one process")
        if gap > 1e-3:
            sys.exit("That is more than rounding explains.")
