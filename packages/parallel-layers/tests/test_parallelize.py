"""A parallelized model equals the model that it was made from."""

import copy
import itertools

import pytest
import torch
import torch.distributed as dist
from support.existing_models import (
    TRANSFORMERS,
    Zoo,
    inputs_for,
    needs_transformers,
    perturbed,
    same_results,
    transformer,
)
from support.oracle import (
    ALONE,
    EVERY_MODE,
    SMALL_CUBES,
    SMALL_GRIDS,
    Setup,
    close,
    deep,
    randint,
    randn,
)
from support.processes import on_processes
from torch import nn

import pentad.parallel_layers as pl

MAIN = ["GPT2LMHeadModel", "LlamaForCausalLM", "BertForMaskedLM", "ViTForImageClassification"]
FOUR = [Setup("1d", (4,)), Setup("2d", (2, 2)), *SMALL_CUBES]
SIZES = [(3, 7), (1, 2)]  # more tokens than features, and fewer


def run(setup, fn, *args):
    if setup.mode is None:
        return fn(setup, *args)
    return on_processes(setup.world_size, fn, setup._replace(transport="auto"), *args)[-1]


def tolerance(name):
    """These compute their norms in float32 whatever the model's dtype."""
    return 1e-10 if name.startswith(("GPT2", "Bert", "Roberta", "ViT")) else 2e-4


def check_transformers(setup, names, options, sizes=SIZES):
    for name in names:
        for size in sizes:
            dense, inputs = perturbed(transformer(name, **options)), inputs_for(name, *size)
            same_results(dense, setup.grid(), lambda m, i=inputs: m(**i).logits, tolerance(name))


@pytest.mark.parametrize(
    "setup", [ALONE, FOUR[0], *map(deep, [*SMALL_CUBES, *EVERY_MODE[1:]])], ids=str
)
@needs_transformers
def test_gpt2_llama_bert_and_vit_on_few_and_many_tokens(setup):
    run(setup, check_transformers, MAIN, {})


@needs_transformers
@pytest.mark.parametrize("setup", FOUR[1:], ids=str)
def test_gpt2_llama_bert_and_vit_on_more_mesh_axes(setup):
    for index, name in enumerate(MAIN, FOUR.index(setup)):
        run(setup, check_transformers, [name], {}, [SIZES[index % 2]])


@needs_transformers
@pytest.mark.parametrize("turn", [0, deep(1)])
def test_other_families_and_a_model_that_is_not_recognised(turn):
    for index, name in enumerate((name for name in TRANSFORMERS if name not in MAIN), turn):
        run(FOUR[0], check_transformers, [name], {}, [SIZES[index % 2]])


@needs_transformers
@pytest.mark.deep  # by default, the test of attention weights below runs it
def test_eager_attention():
    run(FOUR[0], check_transformers, MAIN, {"attn_implementation": "eager"})


def check_zoo(setup):
    torch.manual_seed(0)
    same_results(perturbed(Zoo().double()), setup.grid(), lambda model: model(randint(11, 3, 4)))


@pytest.mark.parametrize("setup", [ALONE, *SMALL_GRIDS], ids=str)
def test_any_use_of_a_parameter_comes_out_right(setup):
    run(setup, check_zoo)


def block_traffic(setup, name, path, options):
    grid = setup.grid()
    model, sent = pl.parallelize(transformer(name, **options), grid), []
    block = model.get_submodule(path)
    block.register_forward_pre_hook(lambda *_: sent.append(grid.bytes_sent))
    block.register_forward_hook(lambda *_: sent.append(grid.bytes_sent))
    model(**inputs_for(name, 4, 5))
    return sent[1] - sent[0], model.config.hidden_size


@pytest.mark.parametrize(
    ("name", "path", "options", "sums"),
    [
        (MAIN[0], "transformer.h.0.mlp", {}, 1),
        (
            MAIN[1],
            "model.layers.0",
            {"num_attention_heads": 8, "num_key_value_heads": 4, "hidden_size": 16},
            2,
        ),
        (MAIN[2], "bert.encoder.layer.0", {"num_attention_heads": 4}, 2),
        (MAIN[3], "vit.layers.0", {"num_attention_heads": 4}, 2),
    ],
)
@needs_transformers
def test_a_recognised_pair_sends_one_all_reduce(name, path, options, sums):
    sent, width = run(FOUR[0], block_traffic, name, path, options)
    assert sent == sums * (2 * 3 * 20 * width * 8 // 4)


def check_generation(setup, name):
    dense = perturbed(transformer(name))
    model = pl.parallelize(copy.deepcopy(dense), setup.grid())
    for options in ({"do_sample": False}, {"do_sample": True}, {"num_beams": 2}):
        options |= {"input_ids": randint(22, 2, 3) + 1, "max_new_tokens": 4, "pad_token_id": 0}
        torch.manual_seed(0)
        expected = dense.generate(**options)
        torch.manual_seed(dist.get_rank())
        assert model.generate(**options).tolist() == expected.tolist()


@pytest.mark.parametrize("name", MAIN[:2])
@needs_transformers
def test_generation_with_a_cache_follows_rank_zero(name):
    run(FOUR[0], check_generation, name)


def check_inspection(setup, name):
    def attention_weights(model):
        return model(**inputs_for(name), output_attentions=True).attentions[-1]

    def hooked(model):
        seen = []
        for module in model.modules():
            if isinstance(module, nn.Linear) or type(module).__name__ == "Conv1D":
                module.register_forward_hook(lambda _, __, output: seen.append(output.flatten()))
        model(**inputs_for(name))
        return torch.cat(seen)

    def masked_by_head(model):
        mask = randn(3, model.config.num_attention_heads, *[5 if "ViT" in name else 7] * 2)
        return model(**inputs_for(name) | {"attention_mask": mask}).logits

    for call in (attention_weights, hooked, masked_by_head):
        dense = perturbed(transformer(name, attn_implementation="eager"))
        same_results(dense, setup.grid(), call, tolerance(name))


@pytest.mark.parametrize("name", MAIN)
@needs_transformers
def test_attention_weights_hooks_and_head_masks_see_whole_tensors(name):
    run(FOUR[0], check_inspection, name)


def training_gradients(setup, name, recompute):
    options = {"attention_dropout": 0.2} if name == MAIN[1] else {}
    model = pl.parallelize(perturbed(transformer(name, **options)).train(), setup.grid())
    if recompute is not None:
        model.gradient_checkpointing_enable({"use_reentrant": recompute})
    torch.seed()
    logits = [model(**inputs_for(name), use_cache=False).logits for _ in range(2)]
    assert not torch.allclose(*logits)
    (logits[0] * logits[1]).sum().backward()
    return [pl.gather(parameter.grad) for parameter in model.parameters()]


@pytest.mark.parametrize(
    ("name", "runs"),
    [
        *(
            (name, [(FOUR[0], True), (setup, False)])
            for name, setup in zip(MAIN[:3], FOUR[1:], strict=True)
        ),
        *(deep(name, list(itertools.product(FOUR, (None, False, True)))) for name in MAIN[:3]),
    ],
)
@needs_transformers
def test_a_models_own_dropout_is_the_same_in_every_mode_and_when_recomputed(name, runs):
    expected, limit = run(ALONE, training_gradients, name, None), tolerance(name)
    for setup, recompute in runs:
        actual = run(setup, training_gradients, name, recompute)
        torch.testing.assert_close(actual, expected, rtol=limit, atol=limit)


def sequential_with_dropout(setup):
    torch.manual_seed(0 if setup.mode is None else dist.get_rank())
    layers = nn.Linear(3, 9), nn.Dropout(), nn.Linear(9, 4), nn.Dropout()
    model = pl.parallelize(nn.Sequential(*layers).double(), setup.grid())
    x = randn(5, 3).requires_grad_()
    torch.utils.checkpoint.checkpoint(model, x, use_reentrant=False).square().sum().backward()
    return x.grad, copy.deepcopy(model).eval()(x).detach()


@pytest.mark.parametrize("setup", SMALL_GRIDS, ids=str)
def test_ranks_that_were_seeded_differently_run_rank_zeros_model(setup):
    torch.testing.assert_close(run(setup, sequential_with_dropout), sequential_with_dropout(ALONE))


def check_mixed(setup):
    grid = setup.grid()
    ours = pl.Linear(3, 5, dtype=torch.float64, grid=grid)
    model = pl.parallelize(nn.Sequential(ours, nn.Linear(5, 2).double()), grid)
    w = {name: pl.gather(value) for name, value in model.state_dict().items()}
    hidden = randn(4, 3) @ w["0.weight"].T + w["0.bias"]
    close(model(randn(4, 3)), hidden @ w["1.weight"].T + w["1.bias"])


def test_a_model_may_hold_layers_of_this_package():
    run(FOUR[1], check_mixed)


@pytest.mark.parametrize(
    ("model", "options", "error", "message"),
    [
        ("gpt2", {}, TypeError, "model is a str"),
        (nn.LazyLinear(2), {}, ValueError, "weight has no shape yet"),
        (nn.ReLU(), {"strict": False}, ValueError, "strict=False needs weights"),
        (nn.ReLU(), {"weights": {}}, TypeError, "weights is a dict"),
        (pl.parallelize(nn.ReLU(), pl.Grid()), {}, ValueError, "parallelized already"),
    ],
)
def test_what_cannot_be_parallelized_is_refused(model, options, error, message):
    with pytest.raises(error, match=message):
        pl.parallelize(model, pl.Grid(), **options)
