"""Pretrained models from the Hugging Face hub, and photographs from scikit-image and scikit-learn.

The benchmarks and the tests of real models share this module.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

import torch
import torch.nn.functional as F
import transformers
from torch.export import Dim

BATCH, LENGTH = Dim("batch", min=1, max=8), Dim("length", min=2, max=128)


class FirstOutput(torch.nn.Module):
    """A transformers model that takes tensors by position, and returns its main result."""

    def __init__(self, model, names, **options):
        super().__init__()
        self.model, self.names, self.options = model, names, options

    def forward(self, *tensors):
        return self.model(**dict(zip(self.names, tensors, strict=True)), **self.options)[0]


@dataclasses.dataclass
class Case:
    model: torch.nn.Module
    inputs: Callable[[int, int], tuple]  # from a batch size and a sequence length
    dynamic_shapes: tuple


def _fixed_size(model, name, shape):
    wrapped = FirstOutput(model, [name]).eval()
    return Case(wrapped, lambda batch, _: (torch.randn(batch, *shape),), (({0: BATCH},),))


def _text(model, **options):
    def inputs(batch, length):
        mask = torch.ones(batch, length, dtype=torch.int64)
        mask[1:, length - length // 3 :] = 0
        return torch.randint(model.config.vocab_size, (batch, length)), mask

    wrapped = FirstOutput(model, ["input_ids", "attention_mask"], **options).eval()
    return Case(wrapped, inputs, (({0: BATCH, 1: LENGTH},) * 2,))


def _image(model):
    return _fixed_size(model, "pixel_values", (3, 224, 224))


def _language(model):
    return _text(model, use_cache=False)


def _speech(model):
    return _fixed_size(model.encoder, "input_features", (80, 3000))


RESNET = "microsoft/resnet-50"
DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
VIT = "google/vit-base-patch16-224"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODELS = {
    RESNET: ("AutoModelForImageClassification", _image),
    VIT: ("AutoModelForImageClassification", _image),
    DISTILBERT: ("AutoModelForSequenceClassification", _text),
    "distilbert/distilgpt2": ("AutoModelForCausalLM", _language),
    SMOLLM: ("AutoModelForCausalLM", _language),
    "openai/whisper-tiny": ("WhisperModel", _speech),
    "google-t5/t5-small": ("T5EncoderModel", _text),
}


def load(name):
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    class_name, make = MODELS[name]
    return make(getattr(transformers, class_name).from_pretrained(name, dtype=torch.float32))


def untrained():
    """Two architectures with random weights, for timings on a machine that cannot download."""
    resnet = transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000))
    bert = transformers.DistilBertForSequenceClassification(transformers.DistilBertConfig())
    return {"ResNet-50": _image(resnet), "DistilBERT": _text(bert)}


def photograph_crops(count):
    """Normalised crops for calibration, and crops of other photographs to test on."""
    from skimage import data
    from sklearn.datasets import load_sample_image

    calibration = [data.astronaut(), data.rocket(), load_sample_image("flower.jpg")]
    held_out = [data.chelsea(), data.coffee(), load_sample_image("china.jpg")]
    generator = torch.Generator().manual_seed(0)
    return tuple(
        torch.cat([_crop(photo, generator) for _ in range(count) for photo in photos])
        for photos in (calibration, held_out)
    )


def _crop(photo, generator):
    image = torch.tensor(photo).permute(2, 0, 1)[None] / 255
    share, down, across = torch.rand(3, generator=generator).tolist()
    side = int(min(photo.shape[:2]) * (0.5 + share / 2))
    top, left = int(down * (photo.shape[0] - side)), int(across * (photo.shape[1] - side))
    crop = image[..., top : top + side, left : left + side]
    crop = F.interpolate(crop, (224, 224), mode="bilinear", antialias=True)
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return (crop - mean) / deviation
