"""The peers' MLP and transformer block, holding the same weights as ours."""

import warnings

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import pentad.parallel_layers as pl


def _whole(layer):
    return pl.gather(layer.weight).detach(), pl.gather(layer.bias).detach()


def _share(tensor, dim=0):
    return tensor.chunk(dist.get_world_size(), dim)[dist.get_rank()]


def _column(*layers):
    return tuple(
        torch.cat([_share(t) for t in each]) for each in zip(*map(_whole, layers), strict=True)
    )


def _row(layer):
    weight, bias = _whole(layer)
    return _share(weight, 1), bias


def _holding(layer, values):
    with torch.no_grad():
        layer.weight.copy_(values[0])
        layer.bias.copy_(values[1])
    return layer


def _linear(values):
    return _holding(nn.Linear(*reversed(values[0].shape)), values)


def local_mlp(ours):
    """One rank's matmuls and activation, with no communication: the floor for any library."""
    return nn.Sequential(_linear(_column(ours.up)), nn.GELU(), _linear(_row(ours.down)))


def torch_mlp(ours, mesh):
    dense = nn.Sequential(_linear(_whole(ours.up)), nn.GELU(), _linear(_whole(ours.down)))
    return parallelize_module(dense, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})


class Megatron:
    """Builds Megatron's tensor-parallel layers, with their asynchronous all-reduce in backward."""

    def __init__(self):
        warnings.filterwarnings("ignore", module="megatron")  # on fused CUDA kernels
        from megatron.core import ModelParallelConfig, parallel_state, tensor_parallel

        ranks = dist.get_world_size()
        parallel_state.initialize_model_parallel(tensor_model_parallel_size=ranks)
        config = ModelParallelConfig(
            tensor_model_parallel_size=ranks,
            use_cpu_initialization=True,
            perform_initialization=False,
        )
        self._layers = tensor_parallel
        self._options = {
            "config": config,
            "init_method": None,
            "bias": True,
            "skip_bias_add": False,
        }

    def column(self, *layers):
        sizes = layers[0].in_features, sum(layer.out_features for layer in layers)
        return _holding(
            self._layers.ColumnParallelLinear(*sizes, **self._options), _column(*layers)
        )

    def row(self, layer):
        sizes = layer.in_features, layer.out_features
        built = self._layers.RowParallelLinear(*sizes, input_is_parallel=True, **self._options)
        return _holding(built, _row(layer))


class MegatronMLP(nn.Module):
    def __init__(self, megatron, ours):
        super().__init__()
        self.up, self.down = megatron.column(ours.up), megatron.row(ours.down)

    def forward(self, x):
        return self.down(F.gelu(self.up(x)[0]))[0]


class MegatronBlock(nn.Module):
    """Megatron's own attention needs CUDA, so its layers surround torch's fused kernel."""

    def __init__(self, megatron, ours):
        super().__init__()
        attention = ours.attention
        self.head_dim = attention.head_dim
        self.norms = nn.ModuleList(nn.LayerNorm(attention.dim) for _ in range(2))
        self.qkv = megatron.column(attention.query, attention.key, attention.value)
        self.output, self.mlp = megatron.row(attention.output), MegatronMLP(megatron, ours.mlp)

    def forward(self, x):
        fused = self.qkv(self.norms[0](x))[0].unflatten(-1, (3, -1, self.head_dim))
        query, key, value = (part.transpose(1, 2) for part in fused.unbind(2))
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.output(mixed.transpose(1, 2).flatten(2))[0]
        return x + self.mlp(self.norms[1](x))
