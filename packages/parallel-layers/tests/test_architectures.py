"""Architectures that `parallelize` has no code for equal the dense model, and send little."""

import copy

import pytest
import torch
from support.architectures import (
    ARCHITECTURES,
    EVEN,
    MIXTURES,
    UNEVEN,
    Architecture,
    build,
    call,
    described,
    equals_dense,
    layer_bytes,
    llama_bytes,
    step_bytes,
)
from support.existing_models import perturbed, same_results
from support.oracle import ALONE, Setup, close, deep, randn
from support.processes import on_processes
from torch import nn

import pentad.parallel_layers as pl

pytestmark = pytest.mark.usefixtures("transformers")

PAIR, FOUR = Setup("1d", (2,), transport="shm"), Setup("1d", (4,), transport="shm")
SEQUENCE = Setup("1d", (2,), True, "shm")
OTHERS = [
    SEQUENCE,
    FOUR,
    Setup("2d", (2, 2), transport="shm"),
    Setup("3d", (2, 2, 1), transport="shm"),
]
# Fused projections, one key-value head, ALiBi, norms across heads, relative biases, torch's own.
SAMPLE = ["Phi-3", "Falcon", "Bloom", "OLMo 2", "T5", "nn.Transformer"]


@pytest.mark.parametrize("name", [n if n in SAMPLE else deep(n) for n in ARCHITECTURES])
def test_a_block_sends_little_more_than_llamas_and_is_sharded(name):
    results = on_processes(2, layer_bytes, PAIR, name)
    assert max(sent for sent, _ in results) <= 1.25 * llama_bytes(ARCHITECTURES[name].pairs)
    assert results[0][1] >= 0.9


def check(setup, name, *sizes):
    equals_dense(setup, name, *sizes)


@pytest.mark.parametrize(
    ("name", "setup"),
    [
        (name, setup) if name in SAMPLE and SAMPLE.index(name) % 4 == turn else deep(name, setup)
        for name in ARCHITECTURES
        for turn, setup in enumerate(OTHERS)
    ],
    ids=str,
)
def test_outputs_and_gradients_are_the_dense_ones_where_nothing_divides(name, setup):
    on_processes(setup.world_size, check, setup, name)


@pytest.mark.parametrize(
    ("name", "setup"),
    [
        (name, setup) if index == turn else deep(name, setup)
        for index, name in enumerate(MIXTURES)
        for turn, setup in enumerate(OTHERS)
    ],
    ids=str,
)
def test_experts_equal_the_dense_ones_where_the_ranks_do_not_divide_them(name, setup):
    on_processes(setup.world_size, check, setup, name)  # five on four ranks leave one with none


def route_to_two_experts(name):
    dense = perturbed(build(name, UNEVEN._replace(hidden=64)))
    for layer in dense.model.layers:
        layer.mlp.experts.register_forward_pre_hook(
            lambda _, a: (a[0], a[1] * 0 + torch.arange(2), a[2])
        )
    model = pl.parallelize(copy.deepcopy(dense), PAIR.grid())
    model.gradient_checkpointing_enable()
    for each in (model, dense):
        call(each.train()).square().mean().backward()
    for ours, theirs in zip(model.parameters(), dense.parameters(), strict=True):
        close(ours.grad, theirs.grad, tolerance=1e-4)
    return described(model).sharded_fraction


@pytest.mark.parametrize("name", ["GPT-OSS", *map(deep, list(MIXTURES)[:3])])
def test_a_rank_whose_experts_get_no_token_takes_part(name):
    assert on_processes(2, route_to_two_experts, name)[0] >= 0.9


def load_slices(name, folder):
    with torch.device("meta"):
        model = build(name, UNEVEN._replace(hidden=64))
    output = call(pl.parallelize(model, PAIR.grid(), weights=folder / "stock")).detach()
    pl.save_pretrained(model, folder / "ours")
    return output


@pytest.mark.filterwarnings("error::UserWarning:pentad")
@pytest.mark.parametrize("name", ["Mixtral", "Phi-3", *map(deep, list(MIXTURES)[1:])])
def test_fused_weights_load_in_slices_and_save_for_transformers(name, tmp_path):
    dense = perturbed(build(name, UNEVEN._replace(hidden=64)))
    dense.save_pretrained(tmp_path / "stock", max_shard_size="50KB")
    close(on_processes(2, load_slices, name, tmp_path)[1], call(dense), tolerance=1e-4)
    close(call(type(dense).from_pretrained(tmp_path / "ours")), call(dense), tolerance=1e-6)


def test_a_checkpoint_that_lacks_an_expert_is_refused(tmp_path):
    build("Mixtral", EVEN._replace(experts=3)).save_pretrained(tmp_path)
    from safetensors.torch import load_file, save_file

    saved = load_file(file := tmp_path / "model.safetensors")
    save_file({name: value for name, value in saved.items() if "experts.1." not in name}, file)
    with pytest.raises(ValueError, match=r"holds only .* of model.layers.0.mlp.experts"):
        pl.parallelize(build("Mixtral", EVEN._replace(experts=3)), pl.Grid(), weights=tmp_path)


class OwnExperts(nn.Module):
    """Has the arguments of Transformers' experts, but is no weighted sum of them."""

    def __init__(self):
        super().__init__()
        self.up, self.down = (nn.Parameter(randn(3, 4, 4, seed=seed)) for seed in (1, 2))

    def forward(self, x, chosen, weights):
        first = sum((x @ self.up[e]) * (chosen == e).any(1, keepdim=True) for e in range(3))
        return torch.bmm(first.expand(3, -1, -1).tanh(), self.down).sum(0) / weights.sum()


def check_own_experts():
    inputs = randn(5, 4), torch.arange(10).view(5, 2) % 3, randn(5, 2)
    model = same_results(OwnExperts(), PAIR.grid(), lambda model: model(*inputs))
    assert described(model).sharded_fraction == 1


def test_experts_of_another_kind_are_sharded_and_right():
    on_processes(2, check_own_experts)


def use_plans():
    grid, mlp = (
        PAIR.grid(),
        {"layers.*.mlp.gate_up_proj": "packed_colwise", "*.*.*.down_proj": "rowwise"},
    )
    attention = {"model.layers.*.self_attn.qkv_proj": "colwise", "*.*.*.*.o_proj": "rowwise"}
    dense, sent = perturbed(build("Phi-3")), []
    for plan in (None, mlp | attention, mlp, {"lm_head": "replicate"}, dense.tp_plan):
        model = pl.parallelize(copy.deepcopy(dense), grid, tp_plan=plan)
        close(call(model), call(dense), tolerance=1e-4)
        sent.append((step_bytes(model, grid), described(model)))
    return sent


def test_a_plan_in_transformers_words_is_followed():
    found, full, half, empty, own = on_processes(2, use_plans)[0]
    assert found[0] == full[0] < half[0] < own[0]
    assert found[1].gathers == {}
    assert half[1].plan["model.layers.0.mlp.gate_up_proj"] == "colwise"
    assert half[1].gathers["model.layers.0.self_attn.o_proj"] == "tp_plan does not pair it"
    assert empty[1].plan["lm_head"] == "replicate"
    assert empty[1].sharded_fraction < full[1].sharded_fraction


@pytest.mark.parametrize(
    ("plan", "error", "message"),
    [
        ({"layers.*.mlp.up_proj": "columnwise"}, ValueError, "'columnwise'.*use one of"),
        ({"layers.*.mlp.fc1": "colwise"}, ValueError, "matches no module.*q_proj"),
        ({"layers.*.mlp": "colwise"}, ValueError, "which is a LlamaMLP"),
        (["colwise"], TypeError, "tp_plan is a list"),
    ],
)
def test_a_plan_that_cannot_be_followed_is_refused(plan, error, message):
    with pytest.raises(error, match=message):
        pl.parallelize(build("Llama"), pl.Grid(), tp_plan=plan)


def test_models_that_share_an_activation_module_are_sharded_apart():
    first, second = (build(Architecture("xlm", "AutoModel", options={"emb_dim": 64})) for _ in "ab")
    assert first.ffns[0].act is second.ffns[0].act
    close(*(call(pl.parallelize(model, pl.Grid())) for model in (first, second)))


def describe_changed_model():
    model = pl.parallelize(build("Llama", UNEVEN, layers=2), FOUR.grid())
    model.model.layers[0].mlp.act_fn = nn.Softmax(-1)
    model.model.layers[1].self_attn.q_proj.register_forward_hook(lambda *_: None)
    call(model)
    return described(model), sum(p.to_local().nbytes for p in model.parameters())


def test_describe_gives_each_ranks_bytes_and_why_a_block_gathers():
    descriptions, held = zip(*on_processes(4, describe_changed_model), strict=True)
    assert descriptions[0].bytes_per_rank == held
    assert descriptions[0].gathers == {
        "model.layers.0.mlp": "softmax has no sharded form for these operands",
        "model.layers.1.self_attn": "a Linear in it has a hook",
    }
    assert "| model.layers.*.mlp.down_proj " in str(descriptions[0])


def trained_gradients(setup, name, reentrant):
    model = pl.parallelize(perturbed(build(name, UNEVEN).double()).train(), setup.grid())
    for module in model.modules():
        vars(module).update({k: 0.2 for k in ("activation_dropout", "p") if k in vars(module)})
    if reentrant is not None and name != "nn.Transformer":
        model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    call(model).square().mean().backward()
    return [pl.gather(p.grad) for p in model.parameters() if p.grad is not None]


@pytest.mark.parametrize(
    ("name", "reentrant"),
    [
        ("BART", True),
        ("nn.Transformer", None),
        *(deep(n, r) for n in ARCHITECTURES if n != "CLIP" for r in (False, True)),
    ],
)
def test_dropout_is_the_same_with_sequence_parallelism_and_recomputation(name, reentrant):
    actual = on_processes(2, trained_gradients, SEQUENCE, name, reentrant)[1]
    torch.testing.assert_close(actual, trained_gradients(ALONE, name, None), rtol=1e-4, atol=1e-5)
