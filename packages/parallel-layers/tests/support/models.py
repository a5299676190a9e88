"""A transformer of this package's layers, as `plan` describes it."""

import torch
from torch import nn

import pentad.parallel_layers as pl


class Block(nn.Module):
    def __init__(self, dim, num_heads, num_kv_heads, hidden_dim, gated, dtype, dropout, residual):
        super().__init__()
        self.residual = residual
        self.norms = nn.ModuleList(pl.LayerNorm(dim, dtype=dtype) for _ in range(2))
        self.attention = pl.Attention(
            dim, num_heads, num_kv_heads, True, dtype=dtype, dropout=dropout
        )
        self.mlp = pl.MLP(dim, hidden_dim, gated=gated, dtype=dtype)
        self.dropout = pl.Dropout(dropout)

    def forward(self, x):
        if not self.residual:
            return self.mlp(self.norms[1](self.attention(self.norms[0](x))))
        x = x + self.dropout(self.attention(self.norms[0](x)))
        return x + self.dropout(self.mlp(self.norms[1](x)))


def transformer(
    dim=12,
    num_heads=3,
    num_kv_heads=None,
    hidden_dim=14,
    gated=False,
    layers=1,
    vocab_size=None,
    dtype=torch.float64,
    dropout=0.0,
    tied=False,
    residual=True,
):
    sizes = dim, num_heads, num_kv_heads, hidden_dim, gated, dtype, dropout, residual
    blocks = [Block(*sizes) for _ in range(layers)]
    if vocab_size is None:
        return nn.Sequential(*blocks)
    table, norm = pl.Embedding(vocab_size, dim, dtype=dtype), pl.LayerNorm(dim, dtype=dtype)
    weight = table.weight if tied else None
    head = pl.Classifier(dim, vocab_size, weight, False, dtype, vocab_parallel_limit=0)
    return nn.Sequential(table, *blocks, norm, head)
