"""Whole models, dynamic shapes, and the cases that other converters get wrong."""

import copy
import gc
import weakref

import pytest
import torch
import torch.nn.functional as F
from helpers import Function, check, convnet, layers, mlp, opaque, transformer
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn, tensor
from torch.export import Dim

import pentad.trt_fx_converters as tfc

BATCH, LENGTH = Dim("batch", min=1, max=8), Dim("length", min=2, max=200)
refused_on_old_torch = pytest.mark.xfail(
    torch.__version__ < "2.12", reason="it traces this wrongly", raises=tfc.UnsupportedError
)


def result(function, *inputs):
    return tfc.evaluate(check(function, inputs), *inputs)[0]


def test_cases_worked_out_by_hand():
    assert result(torch.div, tensor([7]), tensor([2])).item() == 3.5
    assert result(lambda x: F.softplus(x, 2, 1), tensor([0.75])).item() == 0.75
    assert result(torch.log1p, tensor([1e-9])).item() == pytest.approx(1e-9, rel=1e-6, abs=0)
    assert result(torch.expm1, tensor([1e-9])).item() == pytest.approx(1e-9, rel=1e-6, abs=0)
    assert result(lambda x: x // 0.1, tensor([1.0])).item() == 9
    image, grid = tensor([[[[0.0, 1.0]]]]), tensor([[[[-0.5, 0.0]]]])
    assert result(lambda x, g: F.grid_sample(x, g, align_corners=True), image, grid) == 0.25


def written_then_read(x):
    y = x * 2
    row = y[0]
    y.add_(1)
    y[:, 1] = 7
    return y + row


TRAPS = {
    "negative padding": lambda x: F.pad(x, (-1, 2, 1, -2), value=3),
    "replicate padding": lambda x: F.pad(x, (2, 1, 0, 3), "replicate"),
    "output padding": nn.ConvTranspose2d(4, 2, 3, stride=2, padding=1, output_padding=1),
    "stride with dilation": nn.ConvTranspose2d(4, 2, 3, stride=2, dilation=2, groups=2),
    "padding counted in a mean": nn.AvgPool2d(3, 2, 1, ceil_mode=True),
    "negative indices": lambda x: x[:, tensor([-1, 0]), :, -2],
    "write through a view": written_then_read,
    "input as output": lambda x: (x, x, x + 0),
    "NaN as an extreme": lambda x: (x.log().argmin(1), x.log().max(2), x.log().sort(3)[0]),
    "branch": lambda x: torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (x,)),
    "no_grad block": torch.no_grad()(lambda x: x * 2),
    "antialias": lambda x: F.interpolate(x, (3, 9), mode="bicubic", antialias=True),
}


@pytest.mark.parametrize("name", TRAPS)
def test_where_tensorrt_differs_from_torch_the_answer_is_torchs(name):
    inputs, other = (torch.randn(2, 4, 5, 6),), (torch.randn(5, 4, 5, 6) - 1,)
    check(TRAPS[name], inputs, ({0: BATCH},), [other])


def test_a_nan_ranks_beyond_an_infinity_as_in_torch():
    inf, nan, most = torch.inf, torch.nan, torch.finfo().max
    x = torch.tensor([[most, inf, -inf, nan, 1, inf], [-most, -inf, 2, nan, inf, nan]])

    def rankings(x):
        ordered = [x.sort(descending=way, stable=True) for way in (True, False)]
        return x.argmax(1), x.argmin(1), x.min(1), x.topk(2).values, ordered

    check(rankings, (x,))


def test_a_written_input_is_read_with_its_new_value_and_the_user_is_told():
    with pytest.warns(UserWarning, match="writes to its input"):
        check(lambda x: (x.add_(1).sum(), x * 2), (torch.randn(3),))


@refused_on_old_torch
def test_a_slice_beyond_a_dynamic_axis_takes_all_of_it():
    others = [(torch.randn(length),) for length in (2, 99, 100, 101, 200)]
    check(lambda x: (x[:100], x[-150:]), (torch.randn(10),), ({0: LENGTH},), others)


def test_an_automatic_axis_keeps_the_minimum_that_was_stated():
    dynamic = ({0: Dim.AUTO(min=3, max=40)},)
    check(lambda x: x.T.reshape(-1, 4), (torch.randn(5, 4),), dynamic, [(torch.randn(3, 4),)])


def test_a_convolutional_network_has_its_batch_norm_folded():
    network = check(
        convnet(), (torch.randn(2, 3, 8, 8),), ({0: BATCH},), [(torch.randn(7, 3, 8, 8),)]
    )
    assert len(layers(network, "CONVOLUTION")) == 2
    assert not [layer for layer in layers(network) if "norm" in layer.metadata]


def test_the_example_may_be_a_batch_of_one():
    check(convnet(), (torch.randn(1, 3, 8, 8),), ({0: BATCH},), [(torch.randn(5, 3, 8, 8),)])


def test_a_sort_is_refused_if_its_axis_may_grow_too_long():
    dynamic = (({0: Dim("length", max=4000)},),)
    report = tfc.support(Function(torch.sort), (torch.randn(5),), dynamic_shapes=dynamic)
    assert "top 4000 elements" in report.findings[0].reason


def test_attention_and_norms_stay_whole():
    others = [(torch.randn(1, 2, 16),), (torch.randn(8, 30, 16),)]
    model = Function(lambda x, layer: layer(x), layer=transformer())
    network = check(model, (torch.randn(3, 5, 16),), ({0: BATCH, 1: LENGTH},), others)
    kinds = ("ATTENTION_OUTPUT", "NORMALIZATION", "SOFTMAX")
    assert [len(layers(network, kind)) for kind in kinds] == [1, 2, 0]


@pytest.mark.parametrize(
    ("use", "products"),
    [
        (lambda q, x: F.scaled_dot_product_attention(q, x, x), 0),
        (lambda q, x: F.scaled_dot_product_attention(q, x, x, scale=-2.0), 0),
        (lambda q, x: F.scaled_dot_product_attention(q, q, x), 1),
        (lambda q, x: F.scaled_dot_product_attention(q, x, x) + q, 1),
    ],
)
def test_the_scale_goes_into_the_weights_of_a_query_that_nothing_else_reads(use, products):
    model = Function(
        lambda x, a: use(a(x).transpose(1, 2), a(x).transpose(1, 2)), a=nn.Linear(4, 4)
    )
    network = check(model, (torch.randn(2, 3, 5, 4),))
    arithmetic = layers(network, "ELEMENTWISE")
    assert sum("attention" in layer.metadata for layer in arithmetic) == products


@pytest.mark.parametrize("boolean", [True, False])
def test_a_masked_query_attends_as_in_torch(boolean):
    mask = torch.rand(2, 1, 5, 5) > 0.5
    mask[0, 0, 1] = False
    mask = mask if boolean else torch.randn(mask.shape).masked_fill(~mask, -torch.inf)
    check(F.scaled_dot_product_attention, (*torch.randn(3, 2, 2, 5, 3).unbind(), mask))


@pytest.mark.parametrize("kind", [pytest.param(nn.LSTM, marks=refused_on_old_torch), nn.GRU])
def test_recurrent_layers_of_a_fixed_length_convert(kind):
    check(kind(3, 4, bidirectional=True), (torch.randn(3, 2, 3),))


STEPS = [
    lambda a, b: a + b,
    lambda a, b: a * b.tanh(),
    lambda a, b: F.gelu(a) - b[:1],
    lambda a, b: a.softmax(0) @ b.T @ b / b.shape[0],
    lambda a, b: torch.where(a.flip(0) > 0, a, b),
    lambda a, b: F.layer_norm(a + torch.arange(4), (4,)),
    lambda a, b: torch.cat([a[1:], b[-1:]]),
    lambda a, b: a.cumsum(0).roll(1, 1),
    lambda a, b: a.T.reshape(-1, 4),
    lambda a, b: a.clone().mul_(2).clamp_(-1, 1),
    lambda a, b: a.amax(0, keepdim=True).expand_as(b) + b.mean(),
    lambda a, b: F.avg_pool1d(a.T, 3, 1, 1).T,
    lambda a, b: a.sort(0, descending=True)[0].tril(),
    lambda a, b: a * torch.arange(a.shape[0])[:, None] / a.shape[0],
    lambda a, b: F.pad(a, (0, 0, 1, -1), "constant", 0.5),
]
picks = st.tuples(st.sampled_from(STEPS), st.integers(0, 9), st.integers(0, 9))


@settings(max_examples=settings().max_examples // 2)
@given(steps=st.lists(picks, min_size=1, max_size=6), rows=st.integers(3, 40), fixed=st.booleans())
def test_any_small_graph_gives_eagers_answer_at_any_size(steps, rows, fixed):
    def function(x):
        values = [x]
        for step, i, j in steps:
            values.append(step(values[i % len(values)], values[j % len(values)]).tanh())
        return values[-1], values[len(values) // 2]

    torch.manual_seed(rows)
    dynamic = None if fixed else ({0: Dim.AUTO(min=3, max=40)},)
    others = [] if fixed else [(torch.randn(rows, 4),)]
    check(function, (torch.randn(5, 4),), dynamic, others, atol=1e-4)


def test_each_kind_of_model_is_taken():
    model, x = mlp(), torch.randn(3, 8)
    exported = torch.export.export(model, (x,))
    for each in (torch.fx.symbolic_trace(model), exported, exported.run_decompositions()):
        torch.testing.assert_close(tfc.evaluate(tfc.convert(each, (x,)), x)[0], model(x))


def test_a_result_that_nothing_reads_need_not_be_convertible():
    check(nn.EmbeddingBag(9, 4), (torch.randint(9, (2, 3)),))


def test_nested_and_fixed_arguments():
    model = Function(lambda batch, scale: batch["a"] * scale - batch["b"][0])
    a, b = torch.randn(2), torch.randn(2)
    network = check(model, ({"a": a, "b": [b]}, 3))
    torch.testing.assert_close(tfc.evaluate(network, {"b": [b], "a": a}, 3)[0], a * 3 - b)
    with pytest.raises(ValueError, match="is 4, but the conversion fixed it at 3"):
        tfc.evaluate(network, {"a": a, "b": [b]}, 4)


def test_the_model_is_unchanged_and_the_network_outlives_it():
    model, x = convnet(), torch.randn(2, 3, 8, 8)
    before, expected = copy.deepcopy(model.state_dict()), model(x).detach()
    network = tfc.convert(model, (x,))
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    for parameter in model.parameters():
        parameter.data.fill_(torch.nan)
    del model
    gc.collect()
    torch.testing.assert_close(tfc.evaluate(network, x)[0], expected)


def test_a_network_frees_its_weights_as_soon_as_it_is_dropped():
    inputs, dynamic = (torch.randn(2, 5, 16),), ({0: BATCH},)
    gc.disable()
    try:
        dropped = weakref.ref(tfc.convert(transformer(), inputs, dynamic_shapes=dynamic))
        assert dropped() is None
    finally:
        gc.enable()


def test_a_decimal_scale_factor_rounds_as_in_torch_or_is_refused():
    inputs, dynamic = (torch.randn(1, 1, 10),), ({2: Dim.AUTO(min=8, max=200)},)
    others = [(torch.randn(1, 1, length),) for length in (9, 15, 100)]
    check(lambda x: F.interpolate(x, scale_factor=0.6, mode="linear"), inputs, dynamic, others)
    with pytest.raises(tfc.UnsupportedError, match="cannot do exactly"):  # 100 * 0.29 < 29
        check(lambda x: F.interpolate(x, scale_factor=0.29, mode="linear"), inputs, dynamic)


def test_every_unsupported_node_is_listed_with_its_source_line():
    class Model(nn.Module):
        def forward(self, x):
            y = opaque(x).relu()
            return torch.lgamma(y), y.nonzero()

    with pytest.raises(tfc.UnsupportedError, match="3 nodes cannot be converted") as caught:
        tfc.convert(Model(), (torch.randn(3),))
    report = tfc.support(Model(), (torch.randn(3),))
    assert not report and report.findings == caught.value.findings
    assert [each.node for each in report.findings] == ["opaque", "lgamma", "nonzero"]
    assert "test_convert.py" in report.findings[0].source
    assert report.findings[0].source.endswith("y = opaque(x).relu()")
    assert tfc.support(mlp(), (torch.randn(1, 8),)).ok


@pytest.mark.parametrize(
    "layer",
    [
        nn.Dropout(),
        nn.Dropout1d(inplace=True),
        nn.BatchNorm1d(4),
        nn.InstanceNorm1d(4, track_running_stats=True),
        nn.TransformerEncoderLayer(4, 1, 4),
    ],
    ids=lambda layer: type(layer).__name__,
)
def test_training_mode_is_refused(layer):
    with pytest.raises(tfc.UnsupportedError, match=r"training mode: call model\.eval\(\)"):
        tfc.convert(layer.train(), (torch.randn(3, 4, 4),))
    assert layer.training


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ((torch.zeros(9, 4), torch.zeros(9, 4)), r"is 9, outside the profile's 1\.\.8"),
        ((torch.zeros(2, 5), torch.zeros(2, 5)), "fixes it at 4"),
        ((torch.zeros(2, 4), torch.zeros(3, 4)), "shares its length"),
        ((torch.zeros(2, 4).double(), torch.zeros(2, 4)), "dtype torch.float64"),
        ((torch.zeros(4), torch.zeros(2, 4)), r"has shape \(4,\)"),
        ((torch.zeros(2, 4),), "expected 2 input tensors"),
    ],
)
def test_an_input_outside_the_profile_is_named_by_evaluator_and_engine(inputs, message):
    network = check(torch.add, (torch.randn(3, 4), torch.randn(3, 4)), ({0: BATCH}, {0: BATCH}))
    for call in (lambda *xs: tfc.evaluate(network, *xs), tfc.build(network)):
        with pytest.raises((TypeError, ValueError), match=message):
            call(*inputs)


def test_a_derived_axis_is_checked():
    network = check(lambda x: x.reshape(-1, 2), (torch.randn(6),), ({0: 2 * BATCH},))
    with pytest.raises(RuntimeError, match="input sizes must satisfy"):
        tfc.evaluate(network, torch.randn(7))


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((torch.sin, (torch.ones(1),)), {}, "model must be an nn.Module"),
        ((mlp(), torch.ones(1, 8)), {}, r"tuple of arguments, such as \(x,\)"),
        ((mlp(), (torch.ones(1, 8),)), {"precision": "half"}, "precision='half'"),
        ((mlp().double(), (torch.ones(1, 8).double(),)), {}, "use float32"),
        ((mlp().to("meta"), (torch.ones(1, 8, device="meta"),)), {}, "0.weight is on the meta"),
        ((mlp(), ([object()],)), {}, "torch.export could not trace"),
    ],
)
def test_bad_arguments_are_named(arguments, options, message):
    with pytest.raises((TypeError, ValueError, tfc.UnsupportedError), match=message):
        tfc.convert(*arguments, **options)


def test_a_sparse_input_is_refused_by_its_layout():
    with pytest.raises(TypeError, match="sparse_coo; TensorRT takes dense"):
        tfc.convert(Function(torch.neg), (torch.eye(2).to_sparse(),))
