"""Trains with and without `fuse_lm_loss` under DDP and FSDP2, and compares the gradients."""

import os
import sys

import torch
import torch.distributed as dist
from causal_models import batch, build
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

from pentad.ipu_losses import fuse_lm_loss


def shard(model):
    mesh = init_device_mesh("cpu", (2,))
    untied = not model.config.tie_word_embeddings
    for module in (*model.model.layers, *[model.lm_head] * untied, model):
        fully_shard(module, mesh=mesh, reshard_after_forward=True)
    return model


def gradients(model, fused):
    for step in range(2):
        output = model(**batch(seed=2 * step + dist.get_rank()))
        assert (output.logits is None) == fused
        output.loss.backward()
    found = [each.grad for each in model.parameters()]
    return [each.full_tensor() if hasattr(each, "full_tensor") else each for each in found]


def compare(rank, store):
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    for wrap in (DistributedDataParallel, shard):
        for name in ("llama", "phi"):
            expected = gradients(wrap(build(name)), fused=False)
            for model in (wrap(fuse_lm_loss(build(name))), fuse_lm_loss(wrap(build(name)))):
                torch.testing.assert_close(gradients(model, True), expected, rtol=1e-4, atol=1e-4)
    dist.barrier()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.multiprocessing.start_processes(compare, (sys.argv[1],), nprocs=2, start_method="fork")
