"""DistilBERT to an fp16 engine with a dynamic batch and length, checked on the CPU.

It downloads the model, and writes the engine to a temporary folder.
"""

import tempfile
from pathlib import Path

import torch
from torch.export import Dim
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import pentad.trt_fx_converters as tfc

NAME = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SENTENCES = ["A delight from start to finish.", "Two hours that I will never get back.", "Superb."]

model = AutoModelForSequenceClassification.from_pretrained(NAME).eval()
tokenizer = AutoTokenizer.from_pretrained(NAME)


def encode(sentences):
    batch = tokenizer(sentences, padding=True, return_tensors="pt")
    return batch["input_ids"], batch["attention_mask"]


axes = {0: Dim("batch", max=32), 1: Dim("length", min=2, max=256)}
exported = torch.export.export(
    model, encode(["An example.", "Another."]), dynamic_shapes=(axes, axes)
)
print(tfc.verify(exported, precision="fp16"))

network = tfc.convert(exported, precision="fp16")
(logits,) = tfc.evaluate(network, *encode(SENTENCES))
for sentence, row in zip(SENTENCES, logits, strict=True):
    print(f"{model.config.id2label[int(row.argmax())]:>8}  {sentence}")

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder) / "sentiment.engine"
    tfc.build(network, progress=True).save(path)
    engine = tfc.load(path)
    print(f"{engine}, {path.stat().st_size / 1e6:.0f} MB")
if torch.cuda.is_available():
    print(engine(*(each.cuda() for each in encode(SENTENCES))))
