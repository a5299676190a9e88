"""Ordinary torch code on our outputs and parameters gives what it gives on one process."""

import copy
import io

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from support.oracle import ALONE, EVERY_MODE, F64, SMALL_CUBES, Setup, close, deep, randint, randn
from support.processes import on_processes
from torch import nn
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.utils.flop_counter import FlopCounterMode

import pentad.parallel_layers as pl

LINE = Setup("1d", (3,), transport="shm")
GRIDS = [LINE, *map(deep, [*EVERY_MODE[1:], *SMALL_CUBES])]
T = randn(5, 4, 7, seed=3)


def write_through_a_view(y):
    y[:, 1, 2:5].mul_(y[:, 0, :3].detach().clone())
    y.mT[0].relu_()
    return y


def read_a_view_after_a_write(y):
    column, rows = y[..., 6], y[1:3]
    y.mul_(T)
    rows.add_(1)
    return column.sum() * rows


def write_to_copies(y):
    y.mT.contiguous().zero_(), y.mT.reshape(-1).zero_(), y[[0, 1]].zero_(), y.flip(0).zero_()
    return y


def set_items(y):
    y[0, :, 3] = 2
    y[y > 0.5] = 0
    y[..., :2] += T[..., :2]
    plain = torch.zeros(5, 4, 9, **F64)
    plain[..., 1:8] = y
    plain[..., :7] += y
    return plain


def seeded(function):
    def run(y):
        torch.manual_seed(dist.get_rank() if isinstance(y, DTensor) else 0)
        return function(y)

    return run


# With y of shape [5, 4, 7]. In 1D, these send none of y, and at most a few numbers for each row.
SHARDED = {
    "activations": lambda y: F.gelu(y).tanh() + F.silu(y) * y.sigmoid() - F.relu(y * 1, True),
    "residual": lambda y: y + y.square(),
    "plain operand": lambda y: (T * y - T[0, 0]).where(T > 0, 1 / (y + 9)).clamp(max=0.3),
    "casts": lambda y: y.float().double() + torch.ones_like(y),
    "sum and mean": lambda y: y.sum() + y.mean(-1) + y.mean((0, 2)) + y.sum(0).sum(-1),
    "extremes with ties": lambda y: y.clamp(max=0.2).amax(-1) + y.min() + y.amin((1, 2))[0],
    "norms": lambda y: y.norm() + y.norm(1, -1) + torch.linalg.vector_norm(y, torch.inf),
    "moments": lambda y: y.var(-1) + y.std(unbiased=False),
    "logsumexp": lambda y: y.masked_fill(torch.arange(7) < 4, -torch.inf).logsumexp(-1),
    "softmax": lambda y: y.softmax(-1) + F.log_softmax(y, -1) + y.softmax(1),
    "views": lambda y: y.transpose(0, 1)[1:, None].flatten(0, 1).reshape(15, 7).T.unsqueeze(0),
    "joins": lambda y: torch.stack([torch.cat(y.chunk(2, 1)[::-1], 1), T]),
}
OTHERS = {
    "mse": lambda y: F.mse_loss(y, T),
    "huber": lambda y: F.huber_loss(y, T, delta=0.3) + F.smooth_l1_loss(y, T),
    "bce": lambda y: F.binary_cross_entropy_with_logits(y, T.sigmoid()),
    "cross entropy": lambda y: F.cross_entropy(y.flatten(0, 1), randint(7, 20)),
    "scans": lambda y: y.cumsum(-1) + y.logcumsumexp(-1) + y.cumsum(0),
    "numbers": lambda y: y * y.max().item() * float(y.detach().norm()) + bool((y > 1).any()),
    "torch.nn": lambda y: nn.LayerNorm(7, **F64)(y),
    "chunk": lambda y: y.chunk(2, -1)[1] * y.split([3, 4], -1)[0],
    "indices": lambda y: y.sort(-1).values * y.argmax(-1, True) + y.max(-1, True).values,
    "matmul": lambda y: (y @ y.mT) @ y + T[0, :, :4] @ y,
    "strides": lambda y: (y.permute(2, 0, 1) * 2).permute(1, 2, 0).view(-1),
    "iteration": lambda y: sum(row * index for index, row in enumerate(y.mT[0])),
    "out": lambda y: y * torch.add(y.detach(), 1, out=torch.empty_like(y.detach())),
    "view write": write_through_a_view,
    "view read": read_a_view_after_a_write,
    "copies": write_to_copies,
    "set items": set_items,
    "dropout": seeded(lambda y: nn.Dropout()(y) + F.dropout1d(y) + nn.Dropout(0.3, True)(y * 1)),
    "draws": seeded(lambda y: y * torch.randn_like(y) + y.sigmoid().bernoulli().detach()),
    "draws in Python": seeded(F.gumbel_softmax),
}


def results(setup):
    grid, found = setup.grid(), {}
    layer = pl.Linear(3, 7, grid=grid, **F64)
    for name, function in (SHARDED | OTHERS).items():
        x = randn(5, 4, 3).requires_grad_()
        layer.zero_grad()
        y = layer(x)
        before = grid.bytes_sent
        result = function(y)
        sent = grid.bytes_sent - before
        assert isinstance(result, DTensor) == (setup.mode is not None and name != "set items"), name
        result.backward(randn(*result.shape, seed=1))
        values = [pl.gather(t).detach() for t in (result, x.grad, layer.weight.grad)]
        found[name] = values, sent
    return found


@pytest.mark.parametrize("setup", [Setup("2d", (2, 2), transport="shm"), *GRIDS], ids=str)
def test_values_and_gradients_are_the_dense_ones_on_every_rank(setup):
    expected = results(ALONE)
    for found in on_processes(setup.world_size, results, setup):
        for name, (values, _) in found.items():
            for actual, wanted in zip(values, expected[name][0], strict=True):
                close(actual, wanted, name)


def traffic():
    grid = Setup("1d", (2,), transport="shm").grid()
    y, sent = pl.Linear(3, 1001, grid=grid, **F64)(randn(4, 3)), []
    for function in (
        lambda: F.gelu(y) * randn(4, 1001) + y,
        lambda: F.dropout(y).T[:, 1:].float(),
        lambda: y.sum(0),
        lambda: y.sum(),
        lambda: y.mean(-1),
        lambda: y.amax(-1),
        lambda: y.softmax(-1),
        lambda: y.cumsum(-1),
    ):
        before = grid.bytes_sent
        placement = function().placements[0]
        sent.append(((grid.bytes_sent - before) // 8, placement.is_shard()))
    return sent


def test_common_functions_send_a_few_numbers_and_others_gather():
    assert on_processes(2, traffic)[0] == [
        *[(0, True)] * 3,
        *[(1, False), (4, False), (4, False), (8, True)],
        (4 * 501, False),
    ]


def edited_parameters(setup):
    with setup.grid():
        table, layer = pl.Embedding(7, 5, **F64), pl.Linear(5, 4, **F64)
    states = []

    def note():
        states.append(pl.gather(layer(table(torch.arange(7)))).detach())

    torch.manual_seed(dist.get_rank() if setup.mode else 0)
    for initializer in (nn.init.normal_, nn.init.orthogonal_, nn.init.eye_, pl.init.normal_()):
        initializer(layer.weight)
        note()
    nn.init.trunc_normal_(table.weight), nn.init.uniform_(layer.bias)
    table.weight.data[2, 1:].fill_(3)
    table.weight.detach().T[0].neg_()
    with torch.no_grad():
        table.weight[5].zero_()
        layer.weight[1:3] *= 2
        layer.bias.view(2, 2).diagonal().add_(1)
    note()
    F.embedding(torch.tensor([2]), table.weight, max_norm=0.5)
    note()
    kept, layer.weight.data = layer.weight.data, randn(4, 5)
    note()
    layer.weight.data = kept
    note()
    with torch.inference_mode():
        y = layer(table(torch.arange(7)))
        y[2].zero_(), y.mul_(2)
        states.append(pl.gather(y))
    with pytest.raises(RuntimeError, match="leaf Variable"):
        table.weight[5].fill_(9)
    twin = copy.deepcopy(layer).float()
    layer.weight.data = layer.weight.data.float()
    close(twin.weight, pl.gather(layer.weight), tolerance=0)
    return [*states, pl.gather(table.weight).detach()]


@pytest.mark.parametrize("setup", GRIDS, ids=str)
def test_writes_and_draws_reach_the_parameters(setup):
    expected = edited_parameters(ALONE)
    for states in on_processes(setup.world_size, edited_parameters, setup):
        torch.testing.assert_close(states, expected, rtol=0, atol=1e-10)


def check_python_values():
    grid = LINE.grid()
    y = pl.Linear(3, 7, grid=grid, **F64)(randn(2, 3))
    whole, loss = pl.gather(y).detach(), y.sum()
    assert y.tolist() == np.asarray(y.detach()).tolist() == whole.tolist()
    with pytest.raises(ValueError, match="read-only"):
        y.detach().numpy()[0] = 0
    with pytest.raises(RuntimeError, match="would change the shape"):
        y.detach().resize_(3)
    if grid.rank == 0:  # none of these needs the other ranks
        assert f"{loss / 2:.6f}" == f"{whole.sum() / 2:.6f}"
        assert "DTensor" in f"{y}"
    buffer = io.BytesIO()
    torch.save(loss.detach(), buffer)
    close(torch.load(io.BytesIO(buffer.getvalue())), whole.sum())
    theirs = distribute_tensor(whole, grid.mesh, [Shard(1)])
    close(y + theirs, 2 * whole)
    assert type(theirs * 2) is DTensor
    assert theirs.sum().placements != (Replicate(),)
    with pytest.raises(RuntimeError, match="mixed"):
        theirs * whole


def test_python_values_files_and_other_peoples_dtensors():
    on_processes(3, check_python_values)


def check_gradients_own_their_memory():
    grid = LINE.grid()
    first, second = (pl.Linear(3, 7, split="column", grid=grid, **F64).weight for _ in "ab")
    (first + second).mul(2).sum().backward()
    first.grad.zero_()
    close(second.grad, torch.full((7, 3), 2.0, **F64))
    y = first * 1
    z = y.T * second.T
    y.add_(1)
    with pytest.raises(RuntimeError, match=r"modified (by an )?inplace"):
        z.sum().backward()


def test_aliases_never_corrupt_a_gradient():
    on_processes(3, check_gradients_own_their_memory)


def gradient_under_a_dispatch_mode():
    layer = pl.Linear(4, 6, grid=pl.Grid("1d"))
    with FlopCounterMode(display=False):
        layer(torch.ones(3, 4)).sum().backward()
    return layer.weight.grad.to_local().shape


def test_gradients_stay_sharded_under_a_dispatch_mode():
    assert on_processes(2, gradient_under_a_dispatch_mode) == [(3, 4)] * 2
