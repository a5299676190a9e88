"""What one step of a transformer sends and keeps, measured and planned."""

import torch

import pentad.parallel_layers as pl
from support.models import transformer
from support.oracle import randint
from support.threads import on_threads


def step(setup, batch_size, seq_len, model, residual=True):
    """The bytes sent, and the bytes of weights, gradients and saved activations."""
    grid, storages = setup.grid(), {}
    with grid:
        network, criterion = transformer(**model, residual=residual), pl.CrossEntropyLoss()

    def note(tensor):
        storage = getattr(tensor, "_local_tensor", tensor).untyped_storage()
        storages[storage.data_ptr()] = storage
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        if model.get("vocab_size"):
            ids = randint(model["vocab_size"], batch_size, seq_len)
            y = criterion(network(ids), ids)
        else:
            x = torch.ones(batch_size, seq_len, model["dim"], dtype=model["dtype"])
            y = network(grid.distribute(x).requires_grad_())
    y.backward(y.detach())
    for parameter in network.parameters():
        note(parameter), note(parameter.grad)
    return grid.bytes_sent, sum(storage.nbytes() for storage in storages.values())


def measured_and_planned(setup, batch_size, seq_len, model, residual=True):
    results = on_threads(setup.world_size, step, setup, batch_size, seq_len, model, residual)
    estimates = pl.plan(
        setup.world_size, batch_size=batch_size, seq_len=seq_len, all_shapes=True, **model
    )
    (estimate,) = (e for e in estimates if (e.mode, e.shape, e.sequence_parallel) == setup[:3])
    return *map(max, zip(*results, strict=True)), estimate
