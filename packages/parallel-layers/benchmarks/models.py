"""A training step of whole models on two CPU ranks with one thread each, beside torch's own API.

`parallelize` gets no plan. torch's `parallelize_module` gets a hand-written one, with the logits
sharded under `loss_parallel`. A step is forward, backward and fused AdamW in float32.
Losses are compared first. The sides then take turns, and a sample is the slower rank's time.
"""

import copy
import itertools
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
import transformers
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    RowwiseParallel,
    loss_parallel,
    parallelize_module,
)

import pentad.parallel_layers as pl
from devtools.bench import Suite, interleave

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.memory import PeakMemory
from support.processes import preload

ROUNDS, BATCH, TOKENS = 7, 2, 64
TRANSPORTS = {"shm": "shared memory", "torch": "gloo"}


def smollm():
    """SmolLM2-135M's sizes. torch cannot split its 9 heads in two, so attention gathers."""
    config = transformers.LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=30,
        num_attention_heads=9,
        num_key_value_heads=3,
        tie_word_embeddings=True,
    )
    return config, {
        "model.embed_tokens": RowwiseParallel(input_layouts=Replicate()),
        "model.layers.*.self_attn.[qkv]_proj": ColwiseParallel(output_layouts=Replicate()),
        "model.layers.*.self_attn.o_proj": RowwiseParallel(input_layouts=Replicate()),
        "model.layers.*.mlp.gate_proj": ColwiseParallel(),
        "model.layers.*.mlp.up_proj": ColwiseParallel(),
        "model.layers.*.mlp.down_proj": RowwiseParallel(),
    }


def pythia():
    """Pythia-70M's sizes: a GPT-NeoX, with a fused QKV projection and parallel residuals."""
    config = transformers.GPTNeoXConfig(
        vocab_size=50304,
        hidden_size=512,
        intermediate_size=2048,
        num_hidden_layers=6,
        num_attention_heads=8,
    )
    return config, {
        "gpt_neox.embed_in": RowwiseParallel(input_layouts=Replicate()),
        "gpt_neox.layers.*.attention.query_key_value": ColwiseParallel(),
        "gpt_neox.layers.*.attention.dense": RowwiseParallel(),
        "gpt_neox.layers.*.mlp.dense_h_to_4h": ColwiseParallel(),
        "gpt_neox.layers.*.mlp.dense_4h_to_h": RowwiseParallel(),
    }


MODELS = {"SmolLM2-135M": smollm, "Pythia-70M": pythia}


class Side:
    def __init__(self, model, ids):
        self.model, self.ids = model.train(), ids
        groups = {}  # the peer's norms stay plain tensors, and a fused step takes no mix
        for parameter in model.parameters():
            groups.setdefault(isinstance(parameter, DTensor), []).append(parameter)
        groups = [{"params": group} for group in groups.values()]
        self.optimizer = torch.optim.AdamW(groups, lr=1e-4, fused=True)

    def backward(self):
        loss = self.model(input_ids=self.ids, labels=self.ids, use_cache=False).loss
        loss.backward()
        return loss

    def __call__(self):
        loss = self.backward().item()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss

    def peak_memory(self):
        with PeakMemory(*self.model.parameters(), *self.optimizer.state.values()) as memory:
            self()
        return memory.peak


class TorchSide(Side):
    def __init__(self, model, ids, mesh, plan):
        head = model.get_output_embeddings()
        parallelize_module(model, mesh, plan)
        logits = ColwiseParallel(output_layouts=Shard(-1), use_local_output=False)
        parallelize_module(head, mesh, logits)
        if model.config.tie_word_embeddings:
            head.weight = model.get_input_embeddings().weight
        super().__init__(model, ids)

    def backward(self):
        labels = F.pad(self.ids[:, 1:], (0, 1), value=-100).flatten()
        with loss_parallel():
            logits = self.model(input_ids=self.ids, use_cache=False).logits
            loss = F.cross_entropy(logits.flatten(0, 1), labels)
            del logits
            loss.backward()
        return loss.full_tensor()


def measure(name, transport):
    """The samples of each side's time, and its peak memory; ours first."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    config, plan = MODELS[name]()
    dense = transformers.AutoModelForCausalLM.from_config(config)
    ids, grid = (
        torch.randint(config.vocab_size, (BATCH, TOKENS)),
        pl.Grid("1d", transport=transport),
    )
    ours = Side(pl.parallelize(copy.deepcopy(dense), grid, gather_logits=False), ids)
    sides = [ours, TorchSide(dense, ids, grid.mesh, plan)]
    for _ in range(2):  # the second loss shows that the gradients agreed
        torch.testing.assert_close(*(side() for side in sides), rtol=1e-3, atol=0)
    peaks = torch.tensor([side.peak_memory() for side in sides])
    times = torch.tensor(interleave(sides, ROUNDS, warmup=0), dtype=torch.float64)
    for each in (peaks, times):
        dist.all_reduce(each, dist.ReduceOp.MAX)
    return times.tolist(), peaks.tolist()


def main():
    peer = "torch parallelize_module"
    preload(["transformers.models.llama.modeling_llama"])
    with Suite(peers=["torch", "transformers"], threads=1) as suite:
        for name, transport in itertools.product(sys.argv[1:] or MODELS, TRANSPORTS):
            times, (ours, theirs) = pl.launch(measure, 2, name, transport)[0]
            label = f"{name}, {TRANSPORTS[transport]}"
            suite.speedup(label, *times, peer=peer, target=1.1)
            suite.figure(f"{label}, peak memory", ours / theirs, "x", at_most=1, peer=peer)


if __name__ == "__main__":
    main()
