"""Two replicas of a tensor-parallel Llama train as one process does, under DDP and under FSDP2.

torchrun --nproc-per-node 4 data_parallel.py
"""

from functools import partial

import torch.distributed as dist
from _small_llama import batch, build, compare, optimizer_for
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import pentad.parallel_layers as pl


def train(kind, steps, device):
    shape = 2, dist.get_world_size() // 2
    mesh = init_device_mesh(device, shape, mesh_dim_names=("data", "tensor"))
    model = pl.parallelize(build(), pl.Grid("1d", mesh=mesh["tensor"]), gather_logits=False)
    replicas = mesh["data"].get_group()
    if kind == "FSDP":
        for module in (*model.model.layers, model):
            fully_shard(module, mesh=mesh["data"])
    elif kind == "DDP":
        model = DistributedDataParallel(model, process_group=replicas)
    optimizer, losses = optimizer_for(model), []
    for step in range(steps):
        # The ranks of a grid share a batch, and each replica takes its own.
        ids = batch(step).chunk(replicas.size())[replicas.rank()].to(device)
        loss = model(input_ids=ids, labels=ids).loss
        loss.backward()
        if kind == "all-reduce":  # what DDP does, on the shards and without its buckets
            for parameter in model.parameters():
                dist.all_reduce(parameter.grad.to_local().div_(replicas.size()), group=replicas)
        optimizer.step()
        optimizer.zero_grad()
        dist.all_reduce(mean := loss.detach() / replicas.size(), group=replicas)
        losses.append(mean.item())
    return losses


RUNS = {kind: partial(train, kind) for kind in ("FSDP", "all-reduce", "DDP")}

if __name__ == "__main__":
    compare(RUNS)
