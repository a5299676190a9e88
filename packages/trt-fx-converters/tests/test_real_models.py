"""Pretrained models: whole, with dynamic shapes, right at sizes other than the example's."""

import gc
import importlib
from pathlib import Path

import pytest
import torch
from helpers import layers

import pentad.trt_fx_converters as tfc

pytestmark = pytest.mark.download
INT4 = tfc.Quantization("int4")


@pytest.fixture
def models(monkeypatch):
    gc.collect()  # An exported graph is a cycle, which holds the last test's weights.
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    with torch.no_grad():
        yield importlib.import_module("_models")


@pytest.fixture
def quality(models):
    return importlib.import_module("_quality")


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


@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
@pytest.mark.parametrize(
    ("precision", "calibrated", "most"),
    [("int8", True, 5), ("fp8", True, 5), (INT4, True, 20), (INT4, False, 20)],
)
def test_a_quantized_language_model_keeps_its_perplexity(
    quality, name, precision, calibrated, most
):
    outcome = quality.perplexity_rise(name, precision, calibrated)
    assert outcome.value < most and outcome.quantized_share >= 0.7
    tfc.build(outcome.network)


@pytest.mark.parametrize("index", range(3))
@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_a_quantized_classifier_keeps_its_logits(models, quality, index, precision):
    outcome = quality.centred_cosine(list(models.MODELS)[index], precision)
    assert outcome.value >= 0.98 and outcome.quantized_share >= 0.7
    tfc.build(outcome.network)


@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_verify_fails_a_language_model_that_plain_quantization_has_ruined(
    models, quality, precision
):
    model = models.load("distilbert/distilgpt2").model
    calibration, held_out = quality.text_rows("distilbert/distilgpt2", 64)
    plain = tfc.Quantization(precision, precision, auto_keep=False, smoothing=None)
    ruined, default = (
        tfc.verify(model, held_out, precision=each, calibration=[calibration])
        for each in (plain, precision)
    )
    assert "quality is lost" in str(ruined) and not ruined.ok
    assert default.ok and "model.lm_head" in default.kept, default
