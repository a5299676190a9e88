"""Models written without this package, and their comparison with a parallelized copy."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.distributed.tensor import DTensor

import pentad.parallel_layers as pl
from support.oracle import close, randint, randn

_LLAMA = {
    "vocab_size": 23,
    "hidden_size": 18,
    "intermediate_size": 11,
    "num_hidden_layers": 1,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "head_dim": 2,
    "pad_token_id": 0,
    "tie_word_embeddings": True,
    "bos_token_id": 1,
    "eos_token_id": None,
}
_BERT = {
    "hidden_size": 12,
    "intermediate_size": 7,
    "num_attention_heads": 3,
    "num_hidden_layers": 1,
}
_GPT2 = {"n_embd": 12, "n_head": 3, "n_layer": 2, "bos_token_id": 1, "eos_token_id": None}
_T5 = {"d_model": 6, "d_kv": 2, "d_ff": 5, "num_layers": 1, "num_heads": 3}
LLAMA_STYLE = ["Llama", "Mistral", "Qwen2", "Qwen3", "Gemma", "Gemma2", "Granite", "SmolLM3"]
TRANSFORMERS = {
    "GPT2LMHeadModel": {"vocab_size": 23, "n_positions": 16, **_GPT2},
    "BertForMaskedLM": {"vocab_size": 23, "max_position_embeddings": 16, **_BERT},
    "RobertaForMaskedLM": {"vocab_size": 23, "max_position_embeddings": 16, **_BERT},
    "ViTForImageClassification": {"image_size": 4, "patch_size": 2, **_BERT},
    "T5ForConditionalGeneration": {"vocab_size": 23, "decoder_start_token_id": 0, **_T5},
    **{f"{family}ForCausalLM": _LLAMA for family in LLAMA_STYLE},
}


needs_transformers = pytest.mark.usefixtures("transformers")


def transformer(name, **options):
    import transformers

    kind = getattr(transformers, name)
    torch.manual_seed(0)
    return kind(kind.config_class(**TRANSFORMERS[name] | options)).double().eval()


def inputs_for(name, batch=3, length=7):
    if name.startswith("ViT"):
        return {"pixel_values": randn(batch, 3, 4, 4)}
    ids = randint(23, batch, length)
    mask = torch.arange(length) < length - torch.arange(batch)[:, None]
    extra = {"decoder_input_ids": ids.flip(1)} if name.startswith("T5") else {}
    return {"input_ids": ids, "attention_mask": mask.long(), **extra}


def perturbed(model):
    """Biases of zero and norms of one would hide mistakes."""
    with torch.no_grad():
        for seed, parameter in enumerate(model.parameters()):
            parameter += randn(*parameter.shape, seed=seed) / 5
    return model


def same_results(dense, grid, call, tolerance=1e-10):
    """Assert that a parallelized copy has the outputs, gradients and keys of `dense`."""
    model = pl.parallelize(copy.deepcopy(dense), grid)
    actual, expected = call(model), call(dense)
    assert type(actual) is torch.Tensor
    close(actual, expected, "output", tolerance)
    for output in (actual, expected):
        output.backward(randn(*output.shape))
    assert list(model.state_dict()) == list(dense.state_dict())
    for (name, ours), theirs in zip(model.named_parameters(), dense.parameters(), strict=True):
        assert isinstance(ours, DTensor) == (grid.mode is not None)
        close(ours, theirs, name)
        if theirs.grad is None:
            assert ours.grad is None
        else:
            gradient = pl.gather(ours.grad).to_dense()
            close(gradient, theirs.grad.to_dense(), f"gradient of {name}", tolerance)
    return model


class _Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, scale):
        ctx.save_for_backward(x, scale)
        return x * scale

    @staticmethod
    def backward(ctx, grad):
        x, scale = ctx.saved_tensors
        return grad * scale, (grad * x).sum_to_size(scale.shape)


class _MaskedLinear(nn.Linear):
    def forward(self, x):
        self.weight.data *= self.weight.data.abs() > 0.1
        return super().forward(x)


class _Gain(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale, self.shift = nn.Parameter(torch.ones(6)), nn.Parameter(torch.zeros(()))

    def forward(self, x):
        self.shift.data = x.detach().mean()
        return _Scale.apply(x, self.scale) - self.shift


class Zoo(nn.Module):
    """Uses its parameters in every way that a model might."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(11, 6, padding_idx=2, sparse=True)
        self.bounded = nn.Embedding(11, 6, max_norm=1.0)
        self.frequent = nn.Embedding(11, 6, scale_grad_by_freq=True)
        self.tokens = nn.ParameterList([torch.ones(1, 1, 6)])
        self.convolution = nn.Sequential(nn.Conv1d(6, 6, 3, padding=1), nn.BatchNorm1d(6))
        self.recurrent = nn.LSTM(6, 6, batch_first=True)
        self.encoder = nn.TransformerEncoderLayer(6, 3, 5, dropout=0.0, batch_first=True)
        self.normed = nn.utils.parametrizations.weight_norm(nn.Linear(6, 6))
        self.masked, self.gain = _MaskedLinear(6, 6), _Gain()
        twice = nn.Linear(6, 6)
        self.pairs = nn.Sequential(
            *(nn.Linear(6, 7), nn.ReLU(inplace=True), nn.Linear(7, 6), nn.ReLU(inplace=True)),
            *(nn.Linear(6, 5), nn.Softmax(-1), nn.Linear(5, 6)),
            *(nn.LayerNorm(6), twice, nn.Tanh(), twice),
        )
        self.frozen = nn.Linear(6, 6).requires_grad_(False)
        self.unused, self.head = nn.Linear(2, 2), nn.Linear(6, 1)

    def forward(self, ids):
        x = self.table(ids) + self.bounded(ids) + self.frequent(ids)
        x = torch.cat([self.tokens[0].expand(len(x), -1, -1), x], 1)
        x = self.encoder(self.recurrent(self.convolution(x.mT).mT)[0])
        x = self.frozen(self.pairs(self.gain(self.masked(self.normed(x)))))
        x = x + self.pairs[:1](x)[..., :6] + self.pairs[2](torch.ones(7, dtype=x.dtype))
        return self.head(x) + F.linear(x, self.masked.weight.T)[..., :1] + x @ self.normed.weight
