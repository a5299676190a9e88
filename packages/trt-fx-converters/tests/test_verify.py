"""`verify`, and converters that users register."""

import pytest
import torch
from helpers import Function, check, convnet, opaque, transformer
from torch import nn

import pentad.trt_fx_converters as tfc
from pentad.trt_fx_converters._trt import trt

aten = torch.ops.aten
pytestmark = pytest.mark.usefixtures("own_registry")


def doubled_plus(network, x, number):
    add = network.trt.add_elementwise
    twice = add(x, x, trt.ElementWiseOperation.SUM).get_output(0)
    offset = network.constant(torch.full([1] * len(x.shape), number))
    return add(twice, offset, trt.ElementWiseOperation.SUM).get_output(0)


def test_a_right_network_passes():
    report = tfc.verify(transformer(), (torch.randn(2, 5, 16),))
    assert report.ok and max(report.errors.values()) < 1e-5
    assert {"scaled_dot_product_attention", "layer_norm", "output 0"} <= report.errors.keys()


def test_a_wrong_converter_is_caught_at_its_node_and_not_after():
    @tfc.converter(aten.silu.default)
    def wrong(network, x):
        return tfc.activation.relu(network, "silu", None, "silu", x)

    report = tfc.verify(convnet(), (torch.randn(2, 3, 8, 8),))
    assert not report.ok
    assert (report.findings[0].node, report.findings[0].operator) == ("silu", "aten.silu.default")
    assert report.errors["linear"] < 1e-5 < report.errors["output 0"]
    assert "first at:\n  silu (aten.silu.default)" in str(report)


def test_a_small_error_is_caught_although_later_nodes_hide_it():
    tfc.converter(torch.ops.tests.opaque)(lambda network, x: doubled_plus(network, x, 1.01))
    model, inputs = Function(lambda x: opaque(x).argmax()), (torch.randn(5),)
    assert [each.node for each in tfc.verify(model, inputs).findings] == ["opaque"]
    assert tfc.verify(model, inputs, tolerance=0.1).ok


@pytest.mark.parametrize("precision", ["fp16", "bf16", "int8", "fp8"])
def test_under_reduced_precision_each_layers_error_is_reported(precision):
    inputs = (torch.randn(8, 3, 8, 8),)
    calibration = [inputs] if "8" in precision else None
    report = tfc.verify(convnet(), inputs, precision=precision, calibration=calibration)
    assert report.ok and report.errors["conv2d"] > 1e-5 > report.errors["max_pool2d"]


def test_a_users_converter_makes_an_operator_supported():
    inputs = (torch.randn(2, 3),)
    assert not tfc.support(Function(opaque), inputs)
    tfc.converter(torch.ops.tests.opaque.default)(lambda n, x: doubled_plus(n, x, 1.0))
    check(opaque, inputs)


def test_a_declined_node_goes_to_the_earlier_converter_or_is_refused_with_the_reason():
    def never(network, x):
        raise AssertionError

    tfc.converter(aten.relu.default, accepts=lambda x: x.dim() == 5)(never)
    tfc.converter(aten.gelu.default)(never)
    check(nn.Sequential(nn.ReLU(), nn.GELU("tanh")), (torch.randn(3),))
    tfc.converter(torch.ops.tests.opaque, accepts=lambda x: "only on Tuesdays")(never)
    assert tfc.support(Function(opaque), (torch.randn(3),)).findings[0].reason == "only on Tuesdays"


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda network, x: None, "must return an ITensor"),
        (lambda network, x: network.constant(torch.ones(4)), r"gives shape \(4,\)"),
        (lambda network, x: network.constant(torch.ones(3).int()), "gives torch.int32"),
    ],
)
def test_a_result_of_the_wrong_kind_is_refused(function, message):
    tfc.converter(torch.ops.tests.opaque)(function)
    with pytest.raises(tfc.UnsupportedError, match=message):
        tfc.convert(Function(opaque), (torch.randn(3),))


def test_a_failed_build_gives_tensorrts_message_and_the_node():
    @tfc.converter(torch.ops.tests.opaque)
    def unbuildable(network, x):
        layer = network.trt.add_topk(x, trt.TopKOperation.MAX, 1, 2)
        layer.set_input(1, network.constant(torch.tensor(4000, dtype=torch.int32)))
        return layer.get_output(0)

    network = tfc.convert(Function(opaque), (torch.randn(1, 4000),))
    with pytest.raises(
        RuntimeError, match=r"(?s)could not build the network at node opaque.*Error"
    ):
        tfc.build(network)


def test_the_order_of_equal_values_is_no_difference():
    x = torch.randint(3, (40,))
    assert tfc.verify(Function(lambda x: x[x.sort()[1]]), (x,)).ok
