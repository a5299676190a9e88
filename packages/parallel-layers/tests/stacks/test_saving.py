"""What a sharded model saves, stock torch and Transformers open."""

import weakref

import pytest
import torch
import torch.distributed as dist
from support.existing_models import inputs_for, needs_transformers, perturbed, transformer
from support.oracle import Setup, close
from support.processes import on_processes
from torch import nn

import pentad.parallel_layers as pl
from pentad.parallel_layers._saving import _full_state

LINE = Setup("1d", (3,), transport="shm")
NAMES = ["GPT2LMHeadModel", "LlamaForCausalLM", "BertForMaskedLM", "ViTForImageClassification"]


def tied(kit):
    model = nn.Sequential(kit.Embedding(7, 4), kit.Linear(4, 7, bias=False), nn.BatchNorm1d(7))
    model[1].weight = model[0].weight
    return model


def save_tied(folder):
    with LINE.grid():
        model = tied(pl).bfloat16()
    state = pl.full_state_dict(model)
    assert state["0.weight"] is state["1.weight"]
    if dist.get_rank() == 0:
        torch.save(state, folder / "whole.pt")
    pl.save_pretrained(model, folder)
    return model(torch.arange(7)).tolist()


def test_both_forms_load_into_torch_nn(tmp_path):
    load_model = pytest.importorskip("safetensors.torch").load_model
    expected = on_processes(3, save_tied, tmp_path)[2]
    first, second = tied(nn).bfloat16(), tied(nn).bfloat16()
    first.load_state_dict(torch.load(tmp_path / "whole.pt"))
    load_model(second, tmp_path / "model.safetensors")
    assert first(torch.arange(7)).tolist() == second(torch.arange(7)).tolist() == expected


def save(name, folder):
    """Returns the largest number of gathered tensors that were alive at once."""
    model, gathered, alive = pl.parallelize(perturbed(transformer(name)), LINE.grid()), [], []

    def watched(tensor):
        whole = pl.gather(tensor)
        gathered.append(weakref.ref(whole))
        alive.append(sum(reference() is not None for reference in gathered))
        return whole

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_full_state, "gather", watched)
        pl.save_pretrained(model, folder / "function")
        model.save_pretrained(folder / "method")
    state = pl.full_state_dict(model)
    if dist.get_rank() == 0:
        model.save_pretrained(folder / "state", state_dict=state)
    return max(alive)


@needs_transformers
@pytest.mark.parametrize("name", NAMES)
def test_from_pretrained_opens_what_was_saved_one_tensor_at_a_time(name, tmp_path):
    assert on_processes(3, save, name, tmp_path) == [1] * 3
    dense = perturbed(transformer(name))
    for way in ("function", "method", "state"):
        loaded, report = type(dense).from_pretrained(tmp_path / way, output_loading_info=True)
        assert not any(report.values())
        close(loaded(**inputs_for(name)).logits, dense(**inputs_for(name)).logits)
