"""How much of a pretrained model a quantized network keeps, on data that calibration has not seen.

The benchmark and the tests of real models share this module. The evaluator computes the networks.
"""

import time
from pydoc_data.topics import topics
from typing import NamedTuple

import _models
import torch
import torch.nn.functional as F
import transformers

import pentad.trt_fx_converters as tfc

ROWS, LENGTH = 8, 128


class Outcome(NamedTuple):
    value: float
    network: tfc.Network
    seconds: float  # to convert

    @property
    def quantized_share(self):
        return len(self.network.quantized) / (len(self.network.quantized) + len(self.network.kept))


def text_rows(name, length=LENGTH):
    """Rows of tokens from Python's manual: from half of its topics, and from the other half."""
    tokenizer, names = transformers.AutoTokenizer.from_pretrained(name), sorted(topics)
    halves = []
    for half in (names[: len(names) // 2], names[len(names) // 2 :]):
        texts = [" ".join(topics[each].split())[:2000] for each in half]
        rows = [tokenizer(text, truncation=True, max_length=length).input_ids for text in texts]
        rows = [row for row in rows if len(row) == length]
        halves.append(torch.tensor(rows[:: len(rows) // ROWS][:ROWS]))
    return [(ids, torch.ones_like(ids)) for ids in halves]


def _run(model, precision, calibration, held_out, calibrated=True, batch=2):
    batches = list(zip(*(each.split(batch) for each in calibration), strict=True))
    start = time.perf_counter()
    options = {"precision": precision, "calibration": batches if calibrated else None}
    network = tfc.convert(model, batches[0], **options)
    seconds = time.perf_counter() - start
    tests = list(zip(*(each.split(batch) for each in held_out), strict=True))
    actual = torch.cat([tfc.evaluate(network, *each)[0] for each in tests])
    with torch.no_grad():
        return actual, torch.cat([model(*each) for each in tests]), network, seconds


def perplexity_rise(name, precision, calibrated=True):
    """In percent."""
    calibration, held_out = text_rows(name)
    *logits, network, seconds = _run(
        _models.load(name).model, precision, calibration, held_out, calibrated
    )
    ours, theirs = (
        F.cross_entropy(x[:, :-1].flatten(0, 1), held_out[0][:, 1:].flatten()) for x in logits
    )
    return Outcome(100 * float((ours - theirs).expm1()), network, seconds)


def centred_cosine(name, precision):
    """Of all the logits, each less the mean of its row."""
    if name == _models.DISTILBERT:
        data = text_rows(name, 64)
    else:
        data = [(crops,) for crops in _models.photograph_crops(4)]
    *logits, network, seconds = _run(_models.load(name).model, precision, *data)
    ours, theirs = (x - x.mean(1, keepdim=True) for x in logits)
    return Outcome(float(F.cosine_similarity(ours, theirs).mean()), network, seconds)
