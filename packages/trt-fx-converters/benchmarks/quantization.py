"""The quality that quantized networks keep, by default settings, on the evaluator."""

import _models
import _quality

import pentad.trt_fx_converters as tfc
from devtools.bench import Suite

LANGUAGE = {"DistilGPT2": "distilbert/distilgpt2", "SmolLM2-135M": _models.SMOLLM}
CLASSIFIERS = {
    "ResNet-50": _models.RESNET,
    "ViT-B/16": _models.VIT,
    "DistilBERT": _models.DISTILBERT,
}
TEXT = "1,024 tokens of Python's manual, calibrated on as many from other topics."
LOGITS = "The mean over 12 crops of 3 photographs, or 8 texts, calibrated on as many others."


def report(suite, label, measure, outcome, unit, **target):
    print(f"Converted in {outcome.seconds:.0f} s:")
    suite.figure(f"{label}: {measure}", outcome.value, unit, peer="float32", **target)
    suite.figure(f"{label}: layers quantized", 100 * outcome.quantized_share, "%", at_least=70)


with Suite(["torch", "tensorrt-rtx"]) as suite:
    for label, name in LANGUAGE.items():
        for precision, most in (("int8", 5), ("fp8", 5), (tfc.Quantization("int4"), 20)):
            outcome = _quality.perplexity_rise(name, precision)
            title = f"{label}, {str(precision).partition(',')[0]}"
            report(suite, title, "rise in perplexity", outcome, "%", at_most=most, note=TEXT)
    for label, name in CLASSIFIERS.items():
        outcome = _quality.centred_cosine(name, "int8")
        report(suite, f"{label}, int8", "centred cosine", outcome, "", at_least=0.98, note=LOGITS)
