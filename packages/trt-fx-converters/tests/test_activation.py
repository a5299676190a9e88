"""Networks built by hand, and the rules by which value ranges flow."""

import math

import pytest
import torch
import torch.nn.functional as F
from helpers import Function, layers
from hypothesis import assume, given
from hypothesis import strategies as st

import pentad.trt_fx_converters as tfc
from pentad.trt_fx_converters import _ranges, activation
from pentad.trt_fx_converters._graph import program as programs
from pentad.trt_fx_converters._graph import tracing
from pentad.trt_fx_converters._lowering import range_rules
from pentad.trt_fx_converters._lowering.walk import Lowering
from pentad.trt_fx_converters._trt import create_network, trt

INF = math.inf
numbers = st.floats(-30, 30, width=32).map(lambda x: round(x, 3))
ends = numbers | st.sampled_from([-INF, INF, -1e30, 1e30, -1000.0, 1000.0])
intervals = (
    st.tuples(ends, ends).map(sorted).map(tuple).filter(lambda r: r[0] < INF and r[1] > -INF)
)
parameters = st.floats(-3, 3).map(lambda x: round(x, 2))
nonzero = parameters.filter(bool)
bounds = st.tuples(numbers, numbers).map(sorted)

BY_HAND = {
    "relu": (F.relu, st.just(())),
    "sigmoid": (torch.sigmoid, st.just(())),
    "tanh": (torch.tanh, st.just(())),
    "selu": (F.selu, st.just(())),
    "leaky_relu": (F.leaky_relu, st.tuples(parameters)),
    "elu": (F.elu, st.tuples(parameters)),
    "hardtanh": (F.hardtanh, bounds),
}
# The arguments after the first, for each rule of an elementwise operator.
ARGUMENTS = {
    **dict.fromkeys(("relu", "sigmoid", "tanh", "selu", "silu", "mish"), st.just(())),
    **dict.fromkeys(("hardswish", "hardsigmoid", "relu6", "abs", "neg"), st.just(())),
    "hardtanh": bounds,
    "clamp": st.tuples(numbers, st.none() | numbers) | st.tuples(st.none(), numbers),
    "leaky_relu": st.tuples(parameters),
    "elu": st.tuples(parameters, parameters, parameters),
    "softplus": st.tuples(nonzero, numbers),
    "gelu": st.tuples(st.sampled_from(["none", "tanh"])),
}


def points_in(interval):
    """Dense where functions turn, and reaching far towards an infinite end."""
    far = torch.logspace(-12, 40, 400, dtype=torch.float64)
    near = torch.linspace(-40, 40, 160_001, dtype=torch.float64)
    return torch.cat([near, far, -far]).clamp(*interval)


def assert_sound_and_tight(found, values, slack=2e-3):
    values = values[~values.isnan()].clamp(-1e20, 1e20)
    assume(len(values))  # Zero times an overflow is NaN in torch, which leaves nothing to compare.
    low, high = (min(max(end, -1e20), 1e20) for end in found)
    least, greatest = values.min().item(), values.max().item()
    assert low <= least + 1e-9 * (1 + abs(least)) and high >= greatest - 1e-9 * (1 + abs(greatest))
    assert (low, high) == pytest.approx((least, greatest), rel=1e-6, abs=slack)


def ranged(low, high, precision=None, length=5):
    network = tfc.Network(precision)
    x = network.input("x", (length,), torch.float32)
    network.set_range(x, low, high)
    return network, x


@pytest.mark.parametrize("name", BY_HAND)
@given(data=st.data(), interval=intervals)
def test_an_activation_matches_torch_and_has_a_sound_tight_range(name, data, interval):
    function, strategy = BY_HAND[name]
    arguments, (network, x) = data.draw(strategy), ranged(*interval)
    y = getattr(activation, name)(network, name, None, "node", x, *arguments)
    assert_sound_and_tight(network.range_of(y), function(points_in(interval), *arguments))
    network.output(y)
    values = torch.tensor([-20, -0.7, 0, 0.3, 8])
    torch.testing.assert_close(tfc.evaluate(network, values)[0], function(values, *arguments))


@pytest.mark.parametrize("name", ARGUMENTS)
@given(data=st.data(), interval=intervals)
def test_each_elementwise_rule_is_sound_and_tight(name, data, interval):
    arguments, points = data.draw(ARGUMENTS[name]), points_in(interval)
    if name == "softplus":  # it jumps there
        edge = arguments[1] / arguments[0]
        points = torch.cat([points, edge + points.new_tensor([-1e-9, 0, 1e-9])]).clamp(*interval)
    named = {"approximate": arguments[0]} if name == "gelu" else {}
    values = getattr(torch.ops.aten, name)(points, *(() if named else arguments), **named)
    found = range_rules.UNARY[name](*arguments)(interval)
    assert_sound_and_tight(found, values, slack=1e-2)


@pytest.mark.parametrize("name", range_rules.BINARY)
@given(a=intervals, b=intervals, alpha=parameters)
def test_each_binary_rule_is_sound(name, a, b, alpha):
    named = {"alpha": alpha} if name in ("add", "sub") else {}
    low, high = range_rules.BINARY[name](a, b, *named.values())
    values = getattr(torch, name)(points_in(a)[::997, None], points_in(b)[::997], **named)
    slack = 1e-9 * (1 + values.abs())
    assert ((values >= low - slack) & (values <= high + slack)).all()


STRUCTURAL = {
    "_unsafe_view": lambda x: torch.ops.aten._unsafe_view(x, [-1]),
    "adaptive_avg_pool2d": lambda x: F.adaptive_avg_pool2d(x, 3),
    "alias": torch.ops.aten.alias,
    "amax": lambda x: x.amax(1),
    "amin": lambda x: x.amin(1),
    "avg_pool1d": lambda x: F.avg_pool1d(x[0], 2, padding=1),
    "avg_pool2d": lambda x: F.avg_pool2d(x, 2, padding=1),
    "avg_pool3d": lambda x: F.avg_pool3d(x, 2, padding=1),
    "cat": lambda x: torch.cat([x, -x]),
    "clone": torch.clone,
    "contiguous": lambda x: x.transpose(1, 2).contiguous(),
    "detach": torch.detach,
    "dropout": lambda x: F.dropout(x, 0.5, False),
    "expand": lambda x: x.expand(3, -1, -1, -1),
    "flatten": torch.flatten,
    "flip": lambda x: x.flip(1),
    "gather": lambda x: x.gather(1, torch.ones(1, 1, 4, 4, dtype=torch.int64)),
    "index_select": lambda x: x.index_select(1, torch.tensor([1])),
    "max_pool1d": lambda x: F.max_pool1d(x[0], 2, padding=1),
    "max_pool2d": lambda x: F.max_pool2d(x, 2, padding=1),
    "max_pool3d": lambda x: F.max_pool3d(x, 2, padding=1),
    "permute": lambda x: x.permute(3, 2, 1, 0),
    "repeat": lambda x: x.repeat(2, 1, 1, 1),
    "reshape": lambda x: x.reshape(8, 4),
    "select": lambda x: x[:, 1],
    "slice": lambda x: x[:, 1:],
    "softmax": lambda x: x.softmax(1),
    "_softmax": lambda x: torch._softmax(x, 1, False),
    "squeeze": torch.squeeze,
    "transpose": lambda x: x.transpose(1, 2),
    "unflatten": lambda x: x.unflatten(2, (2, 2)),
    "unsqueeze": lambda x: x[None],
    "view": lambda x: x.view(-1),
}


def test_every_rule_has_a_test():
    assert set(range_rules.UNARY) <= {*ARGUMENTS, *STRUCTURAL}


@pytest.mark.parametrize(("low", "high"), [(2.0, 3.0), (-5.0, -4.0)])
def test_ranges_flow_soundly_through_operators_that_move_values(low, high):
    model = Function(lambda x: [function(x) for function in STRUCTURAL.values()])
    x, network = torch.rand(1, 2, 4, 4) + low, tfc.Network()

    def seed(node, value):
        if node.name == "inputs_0":
            network.set_range(value.trt, low, high)

    Lowering(programs.read(tracing.export(model, (x,))), network, watch=seed).run()
    for index, (name, values) in enumerate(zip(STRUCTURAL, model(x), strict=True)):
        least, greatest = network.range_of(network.trt.get_output(index))
        assert least <= values.min() and values.max() <= greatest, name


@pytest.mark.parametrize(
    ("name", "arguments", "given_range", "expected"),
    [
        ("leaky_relu", (-0.5,), (-2, 3), (0, 3)),
        ("tanh", (), (-1000, 1000), (-1, 1)),
        ("sigmoid", (), (-INF, INF), (0, 1)),
        ("leaky_relu", (0,), (-INF, 1), (0, 1)),
        ("hardtanh", (), (-5, 0.5), (-1, 0.5)),
    ],
)
def test_ranges_worked_out_by_hand(name, arguments, given_range, expected):
    network, x = ranged(*given_range)
    y = getattr(activation, name)(network, name, None, "node", x, *arguments)
    assert network.range_of(y) == expected


def test_the_layer_is_named_from_the_node_the_target_and_the_dialect():
    network, x = ranged(0, 1)
    activation.relu(network, torch.ops.aten.relu.default, tfc.SourceIR.ATEN, "first", x)
    activation.tanh(network, "tanh", None, "second", x)
    assert [layer.name for layer in layers(network)] == [
        "[RELU]-[aten_ops.relu.default]-[first]",
        "[TANH]-[unknown_ops.tanh]-[second]",
    ]


def test_without_a_rule_or_an_input_range_the_output_has_none():
    network, x = ranged(0, 1)
    y = activation.convert_activation(network, "f", None, "a", trt.ActivationType.SOFTSIGN, x)
    assert network.range_of(y) is None
    assert network.range_of(activation.relu(network, "f", None, "b", y)) is None
    assert not layers(network, "QUANTIZE")


def test_a_bare_definition_works_too():
    _builder, definition = create_network()
    x = definition.add_input("x", trt.DataType.FLOAT, (2,))
    definition.mark_output(activation.leaky_relu(definition, "f", None, "node", x, 0.25))
    assert tfc.evaluate(definition, torch.tensor([-4.0, 2.0]))[0].tolist() == [-1, 2]


@pytest.mark.parametrize(("interval", "step"), [((-2, 254), 2.0), ((-3, -1), 0.0)])
def test_in_int8_a_ranged_activation_is_quantized_with_a_usable_scale(interval, step):
    network, x = ranged(*interval, "int8", length=3)
    network.output(activation.relu(network, "relu", None, "node", x))
    result = tfc.evaluate(network, torch.tensor([-1.0, 2.9, 1000.0]))[0]
    torch.testing.assert_close(result, torch.tensor([0, step, 127 * step]))
    tfc.build(network)


@pytest.mark.parametrize("value", [torch.ones(2), 1.0, None])
def test_an_input_that_is_no_tensorrt_tensor_is_a_runtime_error(value):
    with pytest.raises(RuntimeError, match="needs a TensorRT tensor"):
        activation.relu(tfc.Network(), "relu", None, "node", value)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda n, x: n.set_range(x, 2, 1), "low <= high"),
        (lambda n, x: n.set_range(x, math.nan, 1), "low <= high"),
        (lambda n, x: n.input("x", (1,)), "refused input 'x'"),
        (lambda n, x: n.input("y", ((3, 2, 1),)), "rising"),
        (lambda n, x: n.input("y", (1,), torch.float64), "float64"),
        (lambda n, x: n.output(torch.ones(1)), "expected a TensorRT ITensor"),
        (lambda n, x: activation.hardtanh(n, "f", None, "a", x, 2, 1), "above the upper"),
        (lambda n, x: tfc.build(n), "no outputs"),
        (lambda n, x: tfc.Network("int4"), "precision='int4'"),
    ],
)
def test_misuse_of_a_network_is_named(misuse, message):
    with pytest.raises((TypeError, ValueError), match=message):
        misuse(*ranged(0, 1))


def test_the_turning_point_of_gelu_is_its_least_value():
    assert _ranges.gelu((-3, 1))[0] == pytest.approx(-0.16997120747990366)
