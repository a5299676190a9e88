"""Mistakes around a model on a grid raise an error that says what to write, or come out right."""

import copy
import gc
import os

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from support.existing_models import inputs_for, needs_transformers, perturbed, transformer
from support.oracle import F64, Setup, close, randint, randn
from support.processes import on_processes
from torch import nn
from torch.autograd import forward_ad

import pentad.parallel_layers as pl

PAIR = Setup("1d", (2,), transport="shm")


def mlp():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 7), nn.ReLU(), nn.Linear(7, 3), nn.LayerNorm(3)).double()


def load_one_ranks_file(folder):
    model, rank = pl.parallelize(mlp(), PAIR.grid()), dist.get_rank()
    torch.save(model.state_dict(), folder / f"{rank}.pt")
    dist.barrier()
    for grid in (PAIR.grid(), pl.Grid("2d")):
        other = pl.parallelize(perturbed(mlp()), grid)
        with pytest.raises(ValueError, match="full_state_dict"):
            other.load_state_dict(torch.load(folder / "0.pt"))
        other.load_state_dict(torch.load(folder / f"{rank}.pt"))
        close(other(randn(2, 4)), mlp()(randn(2, 4)))


def test_one_ranks_shards_are_refused_on_all_ranks_and_each_ranks_own_load(tmp_path):
    on_processes(2, load_one_ranks_file, tmp_path)
    with pytest.raises(ValueError, match="full_state_dict"):
        pl.parallelize(mlp(), pl.Grid()).load_state_dict(torch.load(tmp_path / "0.pt"))


def feed_different_values():
    grid, rank = PAIR.grid(), dist.get_rank()
    model, layer = pl.parallelize(mlp(), grid), pl.Linear(4, 7, grid=grid, **F64)
    same, ids = randn(6, 4), randint(7, 6)
    for _ in range(3):
        model(same * (1 + rank * 2e-16))  # as a nondeterministic kernel might leave it
    for call in (
        lambda: model(randn(6, 4, seed=rank)),
        lambda: model(same.roll(rank, 0)),
        lambda: model(same * (1 + rank)),
        lambda: layer(randn(6, 4, seed=rank)),
        lambda: pl.Embedding(7, 2, grid=grid)(ids.roll(rank)),
        lambda: pl.CrossEntropyLoss()(layer(same), ids.roll(rank)),
        lambda: F.mse_loss(layer(same), randn(6, 7, seed=rank)),
        lambda: grid.distribute(same + rank),
        lambda: [layer(same + rank * (step > 100)) for step in range(170)],
    ):
        with pytest.raises(ValueError, match=r"different values.*hf\.Trainer.*check_inputs"):
            call()
    pl.parallelize(mlp(), pl.Grid("1d", check_inputs=False))(same + rank)


def test_ranks_that_feed_different_values_are_all_told():
    on_processes(2, feed_different_values)


def prepare_too_early():
    model, seen = mlp(), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    handle = model[0].weight.register_hook(lambda grad: grad * (torch.arange(4) > 1))
    model[2].bias.register_post_accumulate_grad_hook(seen.append)
    model[2].bias.no_decay = True
    pl.parallelize(model, PAIR.grid())
    for hooked in (True, False):
        model.zero_grad()
        model(randn(2, 4))[:, 0].sum().backward()
        assert bool(model[0].weight.grad[:, :2].any()) != hooked
        handle.remove()
    assert [parameter is model[2].bias for parameter in seen] == [True, True]
    assert model[2].bias.no_decay
    with pytest.raises(RuntimeError, match="build the optimizer after"):
        optimizer.step()


def test_an_early_optimizer_raises_and_hooks_on_parameters_stay():
    on_processes(2, prepare_too_early)


def change_sequential():
    for change in (
        lambda model: model.__setitem__(1, nn.Softmax(-1)),
        lambda model: model.insert(1, nn.Softmax(-1)),
        lambda model: setattr(model[1], "forward", lambda x: x.flip(-1)),
        lambda model: model.__setitem__(2, nn.Identity()) or model.pop(3),
    ):
        dense, model = mlp(), pl.parallelize(mlp(), PAIR.grid())
        change(dense), change(model)
        close(model(randn(5, 4)), dense(randn(5, 4)))


def test_a_change_to_a_sequential_takes_effect():
    on_processes(2, change_sequential)


def add_unseeded_values():
    grid, rank = PAIR.grid(), dist.get_rank()
    dense, model = mlp(), pl.parallelize(mlp(), grid)
    model.append(head := nn.Linear(3, 2, bias=False, **F64))
    head.weight.data = randn(2, 3, seed=rank)
    with pytest.raises(ValueError, match="different values to a new module's parameters"):
        model(randn(5, 4))
    head.weight.data = randn(2, 3)
    with pytest.raises(ValueError, match=r"different values to the \.data"):
        model[0].weight.data = randn(7, 4, seed=rank)  # as resize_token_embeddings does
    close(model(randn(5, 4)), head(dense(randn(5, 4))))
    model.insert(0, first := nn.Linear(4, 4, bias=False, **F64))  # which torch reports to no hook
    for layer in first, model[1]:
        shape = layer.weight.shape
        layer.weight = nn.Parameter(randn(*shape, seed=rank))
        with pytest.raises(ValueError, match="different values to a new module's parameters"):
            model(randn(5, 4))
        layer.weight.data = randn(*shape)
    dense[0].weight.data = randn(*shape)
    close(model(randn(5, 4)), head(dense(first(randn(5, 4)))))


def test_values_that_are_added_after_parallelize_must_be_the_same_on_all_ranks():
    on_processes(2, add_unseeded_values)


def transform_a_model():
    x = randn(3, 4)
    for model in (pl.parallelize(mlp(), PAIR.grid()), pl.Dropout(grid=PAIR.grid())):
        with pytest.raises(RuntimeError, match=r"torch\.func.*mode None"):
            torch.func.vmap(model)(x)
        with forward_ad.dual_level(), pytest.raises(RuntimeError, match="forward-mode"):
            model(forward_ad.make_dual(x, x))


def test_function_transforms_are_refused():
    on_processes(2, transform_a_model)


def change_activation(name, path, attribute):
    for activation in (nn.Softmax(-1), lambda x: x.cumsum(-1), nn.Tanh()):
        for early in (False, True):
            dense = perturbed(transformer(name))
            model = copy.deepcopy(dense)
            model = model if early else pl.parallelize(model, PAIR.grid())
            for each in (dense, model):
                delattr(each.get_submodule(path), attribute)
                setattr(each.get_submodule(path), attribute, activation)
            model = pl.parallelize(model, PAIR.grid()) if early else model
            close(model(**inputs_for(name)).logits, dense(**inputs_for(name)).logits, name, 1e-5)
            vars(activation).pop("forward", None)


@needs_transformers
@pytest.mark.parametrize(
    "place",
    [
        ("LlamaForCausalLM", "model.layers.0.mlp", "act_fn"),
        ("GPT2LMHeadModel", "transformer.h.0.mlp", "act"),
        ("BertForMaskedLM", "bert.encoder.layer.0.intermediate", "intermediate_act_fn"),
    ],
)
def test_another_activation_takes_effect_before_or_after_parallelize(place):
    on_processes(2, change_activation, *place)


def use_caches(kv_heads):
    dense = transformer(
        "LlamaForCausalLM", num_key_value_heads=kv_heads, attn_implementation="eager"
    )
    model = pl.parallelize(copy.deepcopy(perturbed(dense)), PAIR.grid())
    ids, found = randint(22, 2, 7) + 1, []
    for each in (model, dense):
        first = each(ids[:, :5], use_cache=True)
        (name,) = (key for key, value in first.items() if hasattr(value, "layers"))
        second = each(ids[:, 5:6], output_attentions=True, **{name: first[name]})
        third = each(ids[:, 6:], **{name: first[name]})
        options = {"cache_implementation": "static", "prefill_chunk_size": 3, "do_sample": False}
        tokens = each.generate(ids, max_new_tokens=3, **options)
        found.append([second.logits, second.attentions[0], third.logits, tokens])
    torch.testing.assert_close(*found, rtol=0, atol=1e-5)


@needs_transformers
@pytest.mark.parametrize("kv_heads", [1, 3])
def test_a_kv_cache_serves_sharded_and_whole_attention_in_turn(kv_heads):
    on_processes(2, use_caches, kv_heads)


def stage_draws(mode, stage):
    with pl.Grid(mode, seed=0, stage=stage) as grid:
        ours = nn.Sequential(pl.Linear(4, 6), pl.Dropout())
    theirs = pl.materialize(pl.parallelize(nn.Linear(4, 6, device="meta"), grid))
    drawn = ours[0].weight, ours[1](torch.ones(64)), theirs.weight
    return [pl.gather(tensor).detach() for tensor in drawn]


def test_pipeline_stages_with_one_seed_draw_differently_and_alike_in_every_mode():
    first, second = stage_draws(None, 0), stage_draws(None, 1)
    assert not any(map(torch.equal, first, second))
    torch.testing.assert_close(on_processes(2, stage_draws, "1d", 1)[1], second)


def call_alone(folder):
    model = pl.parallelize(mlp(), PAIR.grid())
    if dist.get_rank() == 0:
        with pytest.raises(RuntimeError, match=r"save_pretrained is a collective.*rank 0 alone"):
            pl.save_pretrained(model, folder, timeout=0.1)
        with pytest.raises(RuntimeError, match=r"full_state_dict is a collective.*rank 0 alone"):
            pl.full_state_dict(model, timeout=0.1)
    dist.barrier()
    torch.testing.assert_close(pl.full_state_dict(model), mlp().state_dict())


def test_saving_on_rank_zero_alone_raises_and_leaves_the_ranks_usable(tmp_path):
    on_processes(2, call_alone, tmp_path)


def gather_alone():
    layer = pl.Linear(4, 7, grid=pl.Grid("1d"))
    y = layer(torch.ones(4))
    if dist.get_rank() == 0:
        y.max().item()
    layer(torch.ones(4))


def test_a_function_that_one_rank_calls_alone_raises():
    with pytest.raises(RuntimeError, match="never on rank 0 alone"):
        pl.launch(gather_alone, 2)


def resources_of_new_grids():
    def use():
        pl.Linear(2, 2, grid=pl.Grid("2d"))(torch.ones(2)).sum()
        gc.collect()
        return [len(os.listdir(f"/proc/self/{kind}")) for kind in ("fd", "task")]

    return [use() for _ in range(4)]


def test_grids_leave_no_file_descriptors_or_threads():
    for counts in on_processes(2, resources_of_new_grids):
        assert counts == counts[:1] * 4


class Nondeterministic(nn.Module):
    def forward(self, x):
        x = x * 1
        x.register_hook(lambda grad: grad * (1 + 1e-9 * dist.get_rank()))
        return x


def replicated_gradients():
    grid = PAIR.grid()
    theirs = pl.parallelize(mlp().append(Nondeterministic()), grid)
    ours = nn.Sequential(
        pl.LayerNorm(4, grid=grid, **F64), nn.LayerNorm(4, **F64), Nondeterministic()
    )
    for model in (theirs, ours):
        model(randn(5, 4)).sin().sum().backward()
    copies = theirs[2].bias, theirs[3].weight, *ours.parameters()
    return [pl.gather(parameter.grad) for parameter in copies]


def test_replicated_parameters_get_the_same_gradient_to_the_bit():
    torch.testing.assert_close(*on_processes(2, replicated_gradients), rtol=0, atol=0)
