"""A Llama in two pipeline stages, each tensor parallel, trains as one process does.

    torchrun --nproc-per-node 4 pipeline.py

The schedule is torch's own 1F1B.
"""

import torch
import torch.distributed as dist
from _small_llama import batch, build, compare, optimizer_for
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.pipelining import PipelineStage, Schedule1F1B

import pentad.parallel_layers as pl


class Stage(nn.Module):
    """A share of a Llama's blocks. The first stage also embeds, and the last returns the loss."""

    def __init__(self, llama, index, count):
        super().__init__()
        self.llama, self.is_first, self.is_last = llama, index == 0, index == count - 1
        decoder, depth = llama.model, len(llama.model.layers)
        own = [layer for at, layer in enumerate(decoder.layers) if at * count // depth == index]
        decoder.layers = nn.ModuleList(own)
        if not self.is_first:
            decoder.embed_tokens = None
        if not self.is_last:
            decoder.norm, llama.lm_head = nn.Identity(), None

    def forward(self, x, labels):
        inputs = {"input_ids" if self.is_first else "inputs_embeds": x}
        if self.is_last:  # so that the logits stay sharded
            return self.llama(**inputs, labels=labels).loss
        return self.llama.model(**inputs).last_hidden_state


def pipeline(module, mesh, device, microbatches):
    """A function that runs a batch forward and backward, and returns the last stage's losses."""
    index, count = mesh.get_local_rank(), mesh.size()
    stage = PipelineStage(module, index, count, device, group=mesh.get_group())
    schedule = Schedule1F1B(stage, microbatches, loss_fn=lambda loss, _: loss)

    def run(ids):
        inputs, losses = [ids] if module.is_first else [], []
        schedule.step(*inputs, labels=ids, target=ids, losses=losses, return_outputs=False)
        return losses

    return run


def train(steps, device):
    shape = 2, dist.get_world_size() // 2
    mesh = init_device_mesh(device, shape, mesh_dim_names=("pipeline", "tensor"))
    index = mesh["pipeline"].get_local_rank()
    grid = pl.Grid("1d", mesh=mesh["tensor"], stage=index)
    module = pl.parallelize(Stage(build(), index, 2), grid)
    run = pipeline(module, mesh["pipeline"], grid.device, microbatches=4)
    optimizer, curve = optimizer_for(module), []
    for step in range(steps):
        if losses := run(batch(step).to(grid.device)):
            curve.append(torch.stack(losses).mean().item())
        optimizer.step()
        optimizer.zero_grad()
    return curve


if __name__ == "__main__":
    compare({"1F1B": train})
