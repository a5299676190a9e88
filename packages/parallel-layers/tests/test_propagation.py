"""Whatever a model does between a pair's layers gives the dense values and gradients."""

import copy
import pickle

import pytest
import torch
import torch.distributed.checkpoint as dcp
import torch.nn.functional as F
from support.existing_models import perturbed, same_results
from support.oracle import ALONE, Setup, close, randint, randn
from support.processes import on_processes
from torch import nn
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_model_state_dict,
    get_state_dict,
    set_model_state_dict,
    set_state_dict,
)
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.utils.checkpoint import checkpoint

import pentad.parallel_layers as pl

PAIR, THREE = Setup("1d", (2,), transport="shm"), Setup("1d", (3,), True, "shm")
SQUARE = Setup("2d", (2, 2), transport="shm")


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, grad):
        return 3 * ctx.saved_tensors[0] ** 2 * grad


def heads(h, count=5):
    return h.unflatten(-1, (count, -1)).transpose(1, 2)


def merged(h):
    return h.transpose(1, 2).flatten(2)


def write_through_views(h):
    by_head, flat = heads(h), h.view(-1)
    by_head[:, 1].mul_(2)
    h[..., 3:9] = h[..., 11:17] * 3
    flat[7] = 1
    h[..., [0, 19]] = 0.5
    h.diagonal(0, 1, 2).add_(1)
    return h + merged(by_head) + flat.view(h.shape)


def write_in_place(h):
    h += 1
    plain = torch.ones(h.shape, dtype=h.dtype)
    plain *= h.clone()
    return Cube.apply(F.relu(h, inplace=True)) + plain


def fill_new(h):
    new = h.new_zeros(*h.shape)
    new[:, 1:] = h[:, :-1]
    return new


def hooked(h):
    h.register_hook(lambda grad: grad.flip(-1))
    return h * h


def attention(h, groups, **options):
    keys = heads(h, 10)[:, :groups]
    return merged(F.scaled_dot_product_attention(heads(h, 10), keys, keys.cos(), **options))


# Each takes and gives [2, 3, 20]. These send no hidden features on ranks that divide the heads.
SHARDED = {
    "elementwise": lambda h: torch.where(h > 0, h * randn(20), 1 - h) / randn(3, 1),
    "custom function": lambda h: Cube.apply(h) + Cube.apply(h.sin()),
    "reentrant checkpoint": lambda h: checkpoint(torch.tanh, h * 2, use_reentrant=True),
    "norms": lambda h: F.layer_norm(h, (20,), randn(20)) + F.rms_norm(h, (20,), eps=1e-6),
    "mean": lambda h: h - h.mean(-1, keepdim=True) + h.sum(1, keepdim=True),
    "rotation": lambda h: merged(torch.cat(heads(h, 10).chunk(2, -1)[::-1], -1).softmax(-1)),
    "interleaved": lambda h: torch.stack([-h[..., 1::2], h[..., ::2]], -1).flatten(-2),
    "heads in the batch": lambda h: merged(
        torch.bmm(q := heads(h, 10).reshape(20, 3, 2), q.mT).bmm(q).view(2, 10, 3, 2)
    ),
    "einsum": lambda h: merged(torch.einsum("bhtd,ts->bhsd", heads(h, 10), randn(3, 3))),
    "attention": lambda h: attention(h, 10, attn_mask=randn(10, 3, 3)),
    "padding": lambda h: F.pad(h, (0, 0, 1, -1)).cumsum(1).index_select(0, torch.tensor([1, 1])),
    "new tensor": fill_new,
    "complex": lambda h: torch.view_as_real(
        torch.view_as_complex(h.view(2, 3, 10, 2)) * 1j
    ).flatten(2),
}
OTHERS = {
    "softmax": lambda h: h.softmax(-1) + h.flip(-1) + h.sort().values,
    "numbers": lambda h: h * h.max().item() * len(h[0].tolist()) + h[0, 0, 19] + h[..., ::3].sum(),
    "mixed heads": lambda h: merged(heads(h).roll(1, 1) + heads(h).mean(1, keepdim=True)),
    "other head counts": lambda h: merged(heads(h, 4)) * merged(heads(h, 1)) * merged(heads(h, 20)),
    "one head at a time": lambda h: merged(torch.stack([x * x[:1] for x in heads(h).unbind(1)], 1)),
    "grouped queries": lambda h: (
        attention(h, 2, enable_gqa=True) + attention(h, 1, enable_gqa=True)
    ),
    "repeated heads": lambda h: merged(
        heads(h)[:, 4:, None].expand(-1, -1, 5, -1, -1).reshape(2, 5, 3, 4)
        + heads(h, 10)[:, :5].repeat_interleave(2, 1).reshape(2, 5, 3, 4)
    ),
    "joined with plain": lambda h: torch.cat([h[..., 5:], randn(2, 3, 5)], -1),
    "transposed reshape": lambda h: h.mT.reshape(2, 3, 20) + h.reshape(4, 30).view(2, 3, 20),
    "cross entropy": lambda h: (
        h * F.cross_entropy(h.mT, randint(20, 2, 3), label_smoothing=0.1, ignore_index=4)
    ),
    "writes through views": write_through_views,
    "writes in place": write_in_place,
    "gradient hook": hooked,
    "copies": lambda h: h + copy.deepcopy(h.detach()) + pickle.loads(pickle.dumps(h.detach())),
    "TorchScript": lambda h: torch.jit.trace(lambda x: x.sin().flip(-1) * x, torch.ones(2))(h),
}


class Between(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.first, self.second, self.function = nn.Linear(4, 20), nn.Linear(20, 4), function

    def forward(self, x):
        return self.second(self.function(self.first(x)))


def check_functions(setup, names):
    gathers = {}
    for name in names:
        torch.manual_seed(0)
        dense = Between((SHARDED | OTHERS)[name]).double()
        try:
            model = same_results(dense, setup.grid(), lambda model: model(randn(2, 3, 4)))
        except Exception as error:
            raise AssertionError(name) from error
        if reasons := pl.describe(model).gathers:
            gathers[name] = reasons
    return gathers


@pytest.mark.parametrize("setup", [PAIR, THREE, SQUARE], ids=str)
def test_any_function_of_the_hidden_features_is_right(setup):
    gathers = on_processes(setup.world_size, check_functions, setup, [*SHARDED, *OTHERS])[0]
    assert "softmax" in gathers
    assert setup != PAIR or gathers.keys().isdisjoint(SHARDED), gathers


class Checkpointed(Between):
    def forward(self, x):
        return checkpoint(self.inner, x, use_reentrant=self.function)

    def inner(self, x):
        return self.second(F.dropout(self.first(x)))


def recomputed(setup, reentrant):
    torch.manual_seed(0)
    model = pl.parallelize(Checkpointed(reentrant).double(), setup.grid())
    y = model(x := randn(2, 3, 4).requires_grad_())
    y.sum().backward()
    # The function is linear in this layer, so its gradient shows whether the mask was the same.
    close(sum((p * p.grad).sum() for p in model.second.parameters()), y.sum())
    return x.grad


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpointed_method_recomputes_the_same_dropout(reentrant):
    close(on_processes(2, recomputed, PAIR, reentrant)[1], recomputed(ALONE, reentrant))


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.fused, self.out = nn.Linear(4, 14), nn.Linear(7, 4)

    def forward(self, x):
        gate, up = self.fused(x).chunk(2, -1)
        return self.out(gate.tanh() * up)


def gated():
    torch.manual_seed(0)
    return Gated().double()


def train_fused(setup, folder, resume):
    model = pl.parallelize(gated(), setup.grid())
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
    if resume:
        weights, moments = get_state_dict(model, optimizer)
        dcp.load({"weights": weights, "moments": moments}, checkpoint_id=folder)
        set_state_dict(model, optimizer, model_state_dict=weights, optim_state_dict=moments)
    model(randn(5, 4)).square().sum().backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.1)
    optimizer.step()
    weights, moments = get_state_dict(model, optimizer)
    dcp.save({"weights": weights, "moments": moments}, checkpoint_id=folder)
    return pl.full_state_dict(model)


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled", "ignore:Detected an existing")
def test_a_checkpoint_of_a_fused_projection_continues_on_other_ranks(tmp_path):
    for resume, setup in enumerate([PAIR, THREE]):
        actual = on_processes(setup.world_size, train_fused, setup, tmp_path / "a", resume)[0]
        torch.testing.assert_close(actual, train_fused(ALONE, tmp_path / "b", resume))


def check_fused_weight(setup, folder):
    dense, grid = gated(), setup.grid()
    model = pl.parallelize(perturbed(gated()), grid)
    set_model_state_dict(model, dense.state_dict(), options=StateDictOptions(full_state_dict=True))
    torch.save(model.state_dict(), folder / f"{grid.rank}.pt")
    model.load_state_dict(torch.load(folder / f"{grid.rank}.pt"))
    for read in (lambda w: w.view(2, 7, 4), lambda w: w[3:9], lambda w: w.T.sum(0), torch.flatten):
        close(read(model.fused.weight), read(dense.fused.weight))
    close(model.fused.weight.full_tensor(), dense.fused.weight)
    options = StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
    state = perturbed(dense).state_dict()
    set_model_state_dict(model, {} if grid.rank else dict(state), options=options)
    options = StateDictOptions(full_state_dict=True)
    torch.testing.assert_close(get_model_state_dict(model, options=options), state)


@pytest.mark.parametrize("setup", [PAIR, SQUARE], ids=str)
def test_a_fused_weight_reads_and_loads_as_the_whole_tensor(setup, tmp_path):
    on_processes(setup.world_size, check_fused_weight, setup, tmp_path)


def check_fused_with_fsdp():
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))
    for tokens in (2, 9):  # fewer than the features, and more
        grid, x = pl.Grid("1d", mesh=mesh["tensor"]), randn(tokens, 4)
        model = same_results(gated(), grid, lambda model, x=x: model(x))
        close(fully_shard(model, mesh=mesh["data"])(x), gated()(x))


def test_a_fused_projection_composes_with_fsdp():
    on_processes(4, check_fused_with_fsdp)
