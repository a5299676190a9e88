"""Pretrained models: whole, with dynamic shapes, right at sizes other than the example's."""

import importlib
from pathlib import Path

import pytest
import torch
from helpers import layers

import pentad.trt_fx_converters as tfc

pytestmark = pytest.mark.download


@pytest.fixture
def models(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    with torch.no_grad():
        yield importlib.import_module("_models")


@pytest.mark.parametrize(
    ("name", "attentions"),
    [
        ("microsoft/resnet-50", 0),
        ("google/vit-base-patch16-224", 12),
        ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", 6),
        ("distilbert/distilgpt2", 6),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", 30),
        ("openai/whisper-tiny", 4),
        ("google-t5/t5-small", 6),
    ],
)
def test_it_converts_matches_eager_and_builds(models, name, attentions):
    case = models.load(name)
    network = tfc.convert(case.model, case.inputs(2, 16), dynamic_shapes=case.dynamic_shapes)
    for batch, length in ((1, 5), (3, 40)):
        inputs = case.inputs(batch, length)
        (actual,), expected = tfc.evaluate(network, *inputs), case.model(*inputs)
        assert actual.shape == expected.shape
        error = (actual - expected).abs().max() / expected.abs().max()
        print(f"{name} at {batch} x {length}: {error:.1e}")
        assert error <= 1e-4
    assert len(layers(network, "ATTENTION_OUTPUT")) == attentions
    del case
    tfc.build(network)


def test_int8_resnet_keeps_its_logits_on_photographs_that_calibration_did_not_see(models):
    model = models.load(models.RESNET).model
    calibration, held_out = models.photograph_crops(4)
    network = tfc.convert(model, (held_out[:4],), precision="int8", calibration=[(calibration,)])
    actual = torch.cat([tfc.evaluate(network, batch)[0] for batch in held_out.split(4)])
    similarity = torch.cosine_similarity(actual, model(held_out))
    print(f"cosine similarity: least {similarity.min():.4f}, mean {similarity.mean():.4f}")
    assert similarity.min() >= 0.98
    tfc.build(network)
