"""Graphs that hold Q/DQ nodes already, from torchao's PT2E quantization."""

import pytest
import torch
from helpers import check, convnet, layers

pytest.importorskip("torchao")

from torchao.quantization.pt2e import observer, quantize_pt2e, quantizer


class Products(quantizer.Quantizer):
    """Quantizes the operands of convolutions and linear layers."""

    def __init__(self, scheme):
        self.scheme = scheme

    def annotate(self, model):
        spec = quantizer.QuantizationSpec
        inputs = spec(torch.int8, observer.MinMaxObserver, -128, 127, self.scheme)
        weights = spec(
            torch.int8, observer.PerChannelMinMaxObserver, -127, 127, torch.per_channel_symmetric, 0
        )
        for node in model.graph.nodes:
            if node.target in (torch.ops.aten.conv2d.default, torch.ops.aten.linear.default):
                node.meta["quantization_annotation"] = quantizer.QuantizationAnnotation(
                    {node.args[0]: inputs, node.args[1]: weights}, _annotated=True
                )
        return model

    def validate(self, model):
        pass


@pytest.mark.parametrize(
    ("scheme", "native"), [(torch.per_tensor_symmetric, 3), (torch.per_tensor_affine, 0)]
)
def test_a_pt2e_graph_converts(scheme, native):
    x = torch.randn(4, 3, 8, 8) + 1
    model = quantize_pt2e.prepare_pt2e(
        torch.export.export(convnet(), (x,)).module(), Products(scheme)
    )
    model(x)
    network = check(quantize_pt2e.convert_pt2e(model), (x,), atol=2e-3)
    assert len(layers(network, "QUANTIZE")) == native
    assert len(layers(network, "DEQUANTIZE")) == native + 3
