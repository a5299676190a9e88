"""Models on the meta device, and weights from safetensors."""

import json

import pytest
import torch
from support.existing_models import inputs_for, needs_transformers, perturbed, transformer
from support.models import transformer as our_transformer
from support.oracle import ALONE, EVERY_MODE, F64, Setup, close, randn
from support.processes import on_processes
from torch import nn

import pentad.parallel_layers as pl

NAMES = ["GPT2LMHeadModel", "LlamaForCausalLM", "BertForMaskedLM", "ViTForImageClassification"]
SQUARE = Setup("2d", (2, 2), transport="auto")


@pytest.fixture
def save_file():
    return pytest.importorskip("safetensors.torch").save_file


def whole_state(model):
    return {name: pl.gather(value) for name, value in model.state_dict().items()}


def materialized(setup, device):
    with torch.device(device), setup.grid():
        model = our_transformer(vocab_size=7, tied=True)
    assert all(parameter.device.type == device for parameter in model.parameters())
    assert pl.materialize(model, "cpu")[0].weight is model[-1].weight
    return whole_state(model)


@pytest.mark.parametrize("setup", EVERY_MODE, ids=str)
def test_a_meta_model_gets_the_values_of_a_real_one_and_keeps_its_ties(setup):
    state = on_processes(max(setup.world_size, 2), materialized, setup, "meta")[-1]
    torch.testing.assert_close(state, materialized(ALONE, "cpu"), rtol=0, atol=1e-15)


def check_whole_tensors(setup):
    dense = nn.Sequential(nn.Embedding(7, 5), nn.LayerNorm(5), nn.Linear(5, 8), nn.Linear(8, 3))
    with setup.grid():
        model = nn.Sequential(pl.Embedding(7, 5), pl.LayerNorm(5), pl.Linear(5, 8), pl.Linear(8, 3))
    state = {name: randn(*value.shape).float() for name, value in dense.state_dict().items()}
    model.load_state_dict(state)
    torch.testing.assert_close(whole_state(model), state, rtol=0, atol=0)


@pytest.mark.parametrize("setup", EVERY_MODE, ids=str)
def test_load_state_dict_takes_the_whole_tensors_of_a_torch_model(setup):
    on_processes(max(setup.world_size, 2), check_whole_tensors, setup)


def from_scratch(setup, name):
    with torch.device("meta"):
        model = transformer(name)
    model = pl.materialize(pl.parallelize(model, setup.grid()))
    return whole_state(model), model(**inputs_for(name)).logits.detach()


@pytest.mark.parametrize("name", NAMES)
@needs_transformers
def test_a_transformers_meta_model_is_initialized_its_own_way_and_alike_in_every_mode(name):
    state, logits = on_processes(4, from_scratch, SQUARE, name)[-1]
    torch.testing.assert_close((state, logits), from_scratch(ALONE, name), rtol=0, atol=1e-6)
    for key, expected in transformer(name).state_dict().items():
        assert state[key].std().item() == pytest.approx(expected.std().item(), rel=0.6), key


def test_tensors_that_already_have_values_keep_them():
    table = pl.Embedding(5, 3)
    model = nn.Sequential(table, nn.Linear(3, 3), nn.BatchNorm1d(3, device="meta"))
    model[1].bias = nn.Parameter(torch.empty(3, device="meta"))
    before = [table.weight.detach().fill_(7).clone(), model[1].weight.clone()]
    pl.materialize(model)
    torch.testing.assert_close([table.weight, model[1].weight], before)
    assert model[1].bias.all()
    assert model[2].running_var.tolist() == [1, 1, 1]


def test_a_tensor_that_nothing_initializes_is_named():
    model = nn.Sequential(pl.Linear(2, 2, device="meta"))
    model.gain = nn.Parameter(torch.ones(2, device="meta"))
    with pytest.raises(ValueError, match="nothing initializes gain"):
        pl.materialize(model)
    assert model.gain.is_meta


def loaded_logits(setup, name, folder):
    with torch.device("meta"):
        model = transformer(name)
    pl.parallelize(model, setup.grid(), weights=folder)
    if "ViT" not in name:
        assert model.get_input_embeddings().weight is model.get_output_embeddings().weight
    return model(**inputs_for(name)).logits.detach()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("name", "shard"), list(zip(NAMES, ["1GB", "2KB"] * 2, strict=True)))
@needs_transformers
def test_slices_load_from_what_transformers_saved(name, shard, tmp_path):
    dense = perturbed(transformer(name))
    dense.save_pretrained(tmp_path, max_shard_size=shard)
    expected = dense(**inputs_for(name)).logits
    for logits in (
        loaded_logits(ALONE, name, tmp_path),
        on_processes(4, loaded_logits, SQUARE, name, str(tmp_path))[-1],
    ):
        close(logits, expected, tolerance=1e-6)


@needs_transformers
def test_weights_of_a_base_model_load_beneath_a_new_head(tmp_path):
    dense = perturbed(transformer(NAMES[2]))
    dense.bert.save_pretrained(tmp_path)
    with torch.device("meta"):
        model = transformer(NAMES[2])
    with pytest.raises(ValueError, match=r"lacks cls\.predictions\.bias.*strict=False"):
        pl.parallelize(model, pl.Grid(), weights=tmp_path)
    pl.parallelize(model, pl.Grid(), weights=tmp_path, strict=False)
    torch.testing.assert_close(model.bert.state_dict(), dense.bert.state_dict())
    assert model.cls.predictions.transform.LayerNorm.weight.tolist() == [1] * 12


def test_loose_files_of_another_dtype_load_and_a_spare_tensor_is_reported(save_file, tmp_path):
    save_file({"weight": randn(2, 3).half()}, tmp_path / "a.safetensors")
    save_file({"bias": randn(2), "spare": randn(1)}, tmp_path / "b.safetensors")
    with pytest.warns(UserWarning, match="does not use spare"):
        layer = pl.parallelize(nn.Linear(3, 2, **F64), pl.Grid(), weights=tmp_path)
    close(layer.weight, randn(2, 3).half().double())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_index_that_an_editor_saved_again_loads(encoding, save_file, tmp_path):
    save_file({"weight": randn(2, 3)}, tmp_path / "a.safetensors")
    index = json.dumps({"weight_map": {"weight": "a.safetensors"}}, indent=2)
    (tmp_path / "model.safetensors.index.json").write_text(index, encoding, newline="\r\n")
    close(
        pl.parallelize(nn.Linear(3, 2, False, **F64), pl.Grid(), weights=tmp_path).weight,
        randn(2, 3),
    )


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("absent", FileNotFoundError, "does not exist"),
        ("empty", FileNotFoundError, "holds no .safetensors file"),
        ("cut.safetensors", ValueError, "not a whole safetensors file"),
        ("wide.safetensors", ValueError, r"shape \[2, 4\], but the model's weight has \[2, 3\]"),
        ("config.json", ValueError, "no safetensors index"),
        ("index.json", FileNotFoundError, "lists gone.safetensors"),
    ],
)
def test_unusable_weights_are_refused_before_the_model_changes(
    name, error, message, save_file, tmp_path
):
    (tmp_path / "empty").mkdir()
    save_file({"weight": randn(2, 4)}, tmp_path / "wide.safetensors")
    (tmp_path / "cut.safetensors").write_bytes((tmp_path / "wide.safetensors").read_bytes()[:-8])
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "index.json").write_text('{"weight_map": {"weight": "gone.safetensors"}}')
    model = nn.Linear(3, 2, bias=False)
    with pytest.raises(error, match=message):
        pl.parallelize(model, pl.Grid(), weights=tmp_path / name)
    assert "forward" not in vars(model)
