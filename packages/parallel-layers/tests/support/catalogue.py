"""Every layer beside its dense twin. An entry here is held to all the invariants of test_layers.

A case takes `pick(*choices)` and returns `(layer, dense, inputs)`, where `dense(weights, *inputs)`
is plain torch.
"""

import math
import random

import torch
import torch.nn.functional as F
from torch import nn

import pentad.parallel_layers as pl
from support.oracle import F64, randint, randn

CASES = {}
SIZES = range(1, 14)
BATCHES = [(), (1,), (5,), (8,), (3, 2), (1, 7), (4, 4), (2, 3, 2)]
ACTIVATIONS = {
    "gelu": nn.GELU(),
    "gelu_tanh": nn.GELU("tanh"),
    "relu": nn.ReLU(),
    "silu": nn.SiLU(),
    "sigmoid": nn.Sigmoid(),
    "tanh": nn.Tanh(),
}


def case(function):
    CASES[function.__name__] = function
    return function


def draw(name, seed):
    chooser = random.Random(seed)
    return CASES[name](lambda *choices: chooser.choice(choices))


def affine(weights, name, x):
    return F.linear(x, weights[f"{name}weight"], weights.get(f"{name}bias"))


@case
def linear(pick):
    inputs, split = pick(*SIZES), pick("column", "row")
    layer = pl.Linear(inputs, pick(*SIZES), split=split, gather_output=pick(True, False), **F64)
    return layer, lambda w, x: affine(w, "", x), [randn(*pick(*BATCHES), inputs)]


@case
def embedding(pick):
    rows, padding = pick(*SIZES), pick(None, 0, -1)
    layer = pl.Embedding(rows, pick(*SIZES), padding, gather_output=pick(True, False), **F64)
    return (
        layer,
        lambda w, x: F.embedding(x, w["weight"], padding),
        [randint(rows, *pick(*BATCHES))],
    )


@case
def tied_classifier(pick):
    rows, width, limit = pick(*SIZES), pick(*SIZES), pick(0, 100)
    table = pl.Embedding(rows, width, **F64)
    head = pl.Classifier(width, rows, table.weight, vocab_parallel_limit=limit)

    def dense(w, ids):
        return F.linear(w["0.weight"][ids], w["0.weight"], w["1.bias"])

    return nn.Sequential(table, head), dense, [randint(rows, *pick(*BATCHES))]


@case
def patch_embedding(pick):
    patch, channels, first = (pick(1, 2), pick(1, 3)), pick(1, 3), pick(True, False)
    image = (patch[0] * pick(1, 3), patch[1] * pick(1, 2))
    layer = pl.PatchEmbedding(
        image, patch, channels, pick(*SIZES), pick(True, False), class_token=first, **F64
    )

    def dense(w, x):
        tokens = F.conv2d(x, w["weight"], w.get("bias"), patch).flatten(2).mT
        if first:
            tokens = torch.cat([w["class_token"].expand(len(x), 1, -1), tokens], 1)
        return tokens + w["positions"]

    return layer, dense, [randn(pick(1, 3, 4), channels, *image)]


def _after_linear(pick, norm, twin):
    """A Linear in front hands the norm either of the layouts that layers give."""
    shape = (*pick((), (3,)), pick(*SIZES[2:]))
    first = pl.Linear(4, shape[-1], split=pick("column", "row"), **F64)
    model = nn.Sequential(first, norm(shape))
    x = randn(*pick(*BATCHES), *shape[:-1], 4)
    return model, lambda w, x: twin(w, affine(w, "0.", x), shape), [x]


@case
def layer_norm(pick):
    return _after_linear(
        pick,
        lambda shape: pl.LayerNorm(shape, 1e-3, pick(True, True, False), pick(True, False), **F64),
        lambda w, x, shape: F.layer_norm(x, shape, w.get("1.weight"), w.get("1.bias"), 1e-3),
    )


@case
def rms_norm(pick):
    eps = pick(None, 1e-3)
    return _after_linear(
        pick,
        lambda shape: pl.RMSNorm(shape, eps, pick(True, True, False), **F64),
        lambda w, x, shape: F.rms_norm(x, shape, w.get("1.weight"), eps),
    )


@case
def mlp(pick):
    dim, name, gated = pick(*SIZES), pick(*ACTIVATIONS), pick(True, False)
    layer = pl.MLP(dim, pick(*SIZES), name, gated, pick(True, False), **F64)

    def dense(w, x):
        up, activation = affine(w, "up.", x), ACTIVATIONS[name]
        return affine(
            w, "down.", activation(affine(w, "gate.", x)) * up if gated else activation(up)
        )

    return layer, dense, [randn(*pick(*BATCHES), dim)]


@case
def attention(pick):
    heads, kv_heads = pick((9, 3), (4, 4), (4, 1), (5, 5), (8, 2), (1, 1))
    dim, size, length = pick(*SIZES), pick(2, 4), pick(1, 3, 6)
    causal, base, batch = pick(True, False), pick(None, 100.0), pick((), (1,), (3,), (4,), (3, 2))
    options = {"head_dim": size, "rotary_base": base, **F64}
    layer = pl.Attention(dim, heads, kv_heads, causal, pick(True, False), **options)
    masks = [
        randn(*batch, 1, 1, length, seed=1) > -0.5,
        randn(length, length, seed=2) > -0.5,
        randn(heads, length, length, seed=3),
        randn(*batch, heads, 1, length, seed=4),
    ]
    inputs = [randn(*batch, length, dim), pick(*masks), randint(50, *batch, length)]

    def dense(w, x, mask=None, positions=None):
        q, k, v = (
            affine(w, name, x).unflatten(-1, (-1, size)) for name in ("query.", "key.", "value.")
        )
        if base:
            positions = torch.arange(length) if positions is None else positions
            angle = positions[..., None, None] / base ** (torch.arange(0, size, 2, **F64) / size)
            q, k = (torch.complex(*t.chunk(2, -1)) * torch.exp(1j * angle) for t in (q, k))
            q, k = (torch.cat([t.real, t.imag], -1) for t in (q, k))
        shared = torch.arange(heads) // (heads // kv_heads)
        scores = torch.einsum("...qhd,...khd->...hqk", q, k[..., shared, :]) / math.sqrt(size)
        seen = torch.ones(length, length).tril(0 if causal else length) > 0
        if mask is not None and mask.dtype == torch.bool:
            seen = seen & mask
        elif mask is not None:
            scores = scores + mask
        weights = scores.exp() * seen
        weights = weights / weights.sum(-1, keepdim=True).clamp(min=1e-100)
        mixed = torch.einsum("...hqk,...khd->...qhd", weights, v[..., shared, :])
        return affine(w, "output.", mixed.flatten(-2))

    return layer, dense, inputs[: pick(1, 2, 3 if base else 2)]


class _Scored(nn.Module):
    def __init__(self, pick, classes, score):
        super().__init__()
        self.head = pl.Classifier(4, classes, vocab_parallel_limit=pick(0, 0, 100), **F64)
        self.score = score

    def forward(self, x, target):
        return self.score(self.head(x), target)


@case
def cross_entropy(pick):
    classes, batch, soft = pick(*SIZES), pick(*BATCHES), pick(False, False, True)
    options = {
        "weight": pick(None, randn(classes).abs()),
        "ignore_index": -100 if soft else pick(-100, 0),
        "reduction": pick("mean", "sum", "none"),
        "label_smoothing": pick(0.0, 0.1, 1.0),
    }
    target = randn(*batch, classes, seed=1).softmax(-1) if soft else randint(classes, *batch)
    if not soft:
        target.view(-1)[1::3] = options["ignore_index"]

    def dense(w, x, target):
        flat = target.reshape(-1, classes) if soft else target.flatten()
        loss = F.cross_entropy(affine(w, "head.", x).reshape(-1, classes), flat, **options)
        return loss.view(batch) if options["reduction"] == "none" else loss

    model = _Scored(pick, classes, pl.CrossEntropyLoss(**options))
    return model, dense, [randn(*batch, 4), target]
