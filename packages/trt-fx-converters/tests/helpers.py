"""Small models, and the check that most tests make."""

import torch
from torch.utils import _pytree as pytree

import pentad.trt_fx_converters as tfc
from pentad.trt_fx_converters._evaluator.kernels import type_of


class Function(torch.nn.Module):
    def __init__(self, function, **modules):
        super().__init__()
        self.function, self.parts = function, torch.nn.ModuleDict(modules)

    def forward(self, *inputs):
        return self.function(*inputs, **self.parts)


@torch.library.custom_op("tests::opaque", mutates_args=())
def opaque(x: torch.Tensor) -> torch.Tensor:
    """An operator that has no converter."""
    return (x * 2 + 1).contiguous()


@opaque.register_fake
def _(x):
    return x.new_empty(x.shape)


def as_model(model):
    return model if isinstance(model, torch.nn.Module) else Function(model)


def copies(inputs):
    return pytree.tree_map_only(torch.Tensor, torch.clone, inputs)


def eager(model, inputs):
    with torch.no_grad():
        leaves = pytree.tree_leaves(model(*copies(inputs)))
    return tuple(torch.as_tensor(leaf) for leaf in leaves if leaf is not None)


def check(model, inputs, dynamic=None, others=(), rtol=1e-4, atol=1e-5, **options):
    """Converts, compares with eager on `inputs` and `others`, and builds. Gives the network."""
    model = as_model(model)
    if dynamic is not None and isinstance(model, Function):
        dynamic = (dynamic,)
    network = tfc.convert(model, inputs, dynamic_shapes=dynamic, **options)
    for each in (inputs, *others):
        torch.testing.assert_close(
            tfc.evaluate(network, *each), eager(model, each), rtol=rtol, atol=atol, equal_nan=True
        )
    tfc.build(network)
    return network


def layers(network, kind=None):
    found = [network.trt.get_layer(index) for index in range(network.trt.num_layers)]
    return [layer for layer in found if kind in (None, type_of(layer))]


def mlp(inputs=8, hidden=16, outputs=4):
    linear = torch.nn.Linear
    return torch.nn.Sequential(linear(inputs, hidden), torch.nn.ReLU(), linear(hidden, outputs))


def convnet():
    nn = torch.nn
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1),
        nn.BatchNorm2d(8),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(2),
        nn.Conv2d(8, 8, 3, padding=1, bias=False),
        nn.SiLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(8, 5),
    )
    model(torch.randn(16, 3, 8, 8) * 2 + 1)  # so that the running statistics are not neutral
    return model.eval()


def transformer():
    return torch.nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", batch_first=True).eval()
