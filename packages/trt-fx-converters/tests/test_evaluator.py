"""The evaluator's rounding, and its refusal of what TensorRT leaves undefined."""

import pytest
import torch

import pentad.trt_fx_converters as tfc
from pentad.trt_fx_converters._trt import trt


def test_an_index_out_of_range_names_its_node():
    network = tfc.convert(torch.nn.Embedding(4, 2), (torch.tensor([1]),))
    with pytest.raises(RuntimeError, match=r"embedding.*index 4 is outside an axis of length 4"):
        tfc.evaluate(network, torch.tensor([4]))


def test_a_layer_that_it_lacks_is_refused_by_name():
    network = tfc.Network()
    x, bounds = network.input("x", (1, 2, 3)), network.input("bounds", (1, 2, 1), torch.int32)
    network.output(network.trt.add_ragged_softmax(x, bounds).get_output(0))
    with pytest.raises(RuntimeError, match="a RAGGED_SOFTMAX layer"):
        tfc.evaluate(network, torch.zeros(1, 2, 3), torch.ones(1, 2, 1, dtype=torch.int32))


def test_each_layer_is_rounded_to_its_own_dtype():
    network = tfc.Network()
    x = network.input("x", (1,), torch.float16)
    one = network.constant(torch.ones(1, dtype=torch.float16))
    total = network.trt.add_elementwise(x, one, trt.ElementWiseOperation.SUM).get_output(0)
    network.output(
        network.trt.add_elementwise(total, x, trt.ElementWiseOperation.SUB).get_output(0)
    )
    assert tfc.evaluate(network, torch.tensor([2048.0]).half())[0].item() == 0


def test_outputs_share_no_memory_with_inputs_or_weights():
    network, x = tfc.Network(), torch.zeros(2)
    network.output(network.input("x", (2,)))
    network.output(network.constant(x))
    for output in tfc.evaluate(network, x):
        output.add_(1)
    assert not any(each.any() for each in tfc.evaluate(network, x))
