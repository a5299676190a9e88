"""`compile`. Every engine is built; without a GPU the evaluator computes its network."""

import copy
import io

import pytest
import torch
from helpers import Function, as_model, convnet, copies, layers, mlp, opaque
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.export import Dim

import pentad.trt_fx_converters as tfc

aten = torch.ops.aten
ROWS = Dim("rows", min=1, max=16)
both = pytest.mark.target("cpu", "tensorrt")


@pytest.fixture
def agrees(device, built):
    """Compiles on the CPU, and compares results and written inputs with eager's on `device`."""

    def run(model, inputs, dynamic=None, others=(), **options):
        model = as_model(model)
        dynamic = (dynamic,) if dynamic and isinstance(model, Function) else dynamic
        compiled = tfc.compile(model, inputs, dynamic_shapes=dynamic, **options).to(device)
        for each in (inputs, *others):
            ours, theirs = [x.to(device, copy=True) for x in each], copies(each)
            with torch.no_grad():
                pairs = (compiled(*ours), ours), (model(*theirs), theirs)
            torch.testing.assert_close(*pairs, rtol=1e-4, atol=1e-4, check_device=False)
        return compiled

    return run


def operators(compiled):
    return [each.operator for each in compiled.findings]


@both
def test_a_supported_model_is_one_engine(agrees):
    compiled = agrees(convnet(), (torch.randn(2, 3, 8, 8),))
    assert (len(compiled.engines), compiled.findings) == (1, ())
    assert not list(compiled.buffers())


@both
def test_an_unsupported_node_runs_in_torch_between_two_engines(agrees):
    model = Function(lambda x, a, b: b(opaque(a(x))) + x, a=mlp(8, 4, 8), b=mlp(8, 4, 8))
    others = [(torch.randn(rows, 8),) for rows in (1, 16)]
    compiled = agrees(model, (torch.randn(3, 8),), ({0: ROWS},), others)
    assert (len(compiled.engines), operators(compiled)) == (2, ["tests.opaque.default"])
    assert "no converter" in repr(compiled)
    assert "helpers.py" in compiled.findings[0].source


@both
def test_parallel_branches_share_their_engines(agrees):
    compiled = agrees(lambda x: sum(opaque(x * n).sin() for n in (2, 3, 4)), (torch.randn(4),))
    assert len(compiled.engines) == 2


@both
def test_a_region_is_told_the_sizes_that_its_tensors_do_not_show(agrees):
    def function(x):
        return opaque(x.sum(0)) / x.shape[0] + torch.arange(x.shape[0] * 2)[:, None]

    compiled = agrees(function, (torch.randn(3, 4),), ({0: ROWS},), [(torch.randn(7, 4),)])
    assert operators(compiled) == ["tests.opaque.default"]


@both
def test_sizes_that_are_formulas_cross_between_regions(agrees):
    def function(x, y):
        flat = opaque(torch.cat([x, y]).flatten())
        return flat.reshape(-1, 4)[::2].exp(), x.shape[0] + 1

    half = Dim("half", min=2, max=8)
    others = [(torch.randn(2 * n, 4), torch.randn(m, 4)) for n, m in ((2, 1), (8, 16))]
    inputs = (torch.randn(6, 4), torch.randn(5, 4))
    compiled = agrees(function, inputs, ({0: 2 * half}, {0: ROWS}), others)
    with pytest.raises(ValueError, match="input sizes must satisfy"):
        compiled(torch.randn(7, 4), torch.randn(5, 4))
    with pytest.raises(ValueError, match="outside the profile"):
        compiled(torch.randn(6, 4), torch.randn(17, 4))


@both
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.exp()[x.sin() > 0].sum() * x,
        lambda x: x.cos() * x.abs().max().item(),
        lambda x: (x.tanh().double().cumsum(0).float() + 1, x.double()),
        lambda x: torch.fft.ifft(torch.fft.rfft(x + 1).exp()).real * 2,
        lambda x: torch.fft.rfft(x + 1),
        lambda x: torch.linalg.qr(x.exp())[1].abs(),
        lambda x: {"same": x, "nested": [opaque(x).relu(), None, 3]},
        lambda x: torch.cond(x.sum() > 0, lambda y: opaque(y), lambda y: y.cos(), (x.exp(),)) + 1,
        lambda x: opaque(torch.ones(4, 4).triu()) @ x,
    ],
    ids=[
        "mask",
        "item",
        "float64",
        "complex",
        "complex_output",
        "several",
        "nested",
        "branch",
        "constant",
    ],
)
def test_what_an_engine_cannot_hold_stays_in_torch(agrees, function):
    compiled = agrees(function, (torch.randn(4, 4),), others=[(-torch.rand(4, 4) - 3,)])
    assert compiled.engines and compiled.findings


@both
def test_torch_reads_memory_as_eager_laid_it_out(agrees):
    def function(x):
        return (x.t() * 2)[1:].as_strided((2, 2), (1, 2), 0).sin()

    assert "as_strided" in repr(agrees(function, (torch.randn(3, 4),)))


@both
def test_an_input_that_the_model_writes_is_written_back(agrees):
    def function(x, y):
        x[1:].add_(opaque(y))
        return x * 2

    compiled, x = agrees(function, (torch.randn(3, 4), torch.randn(4))), torch.randn(3, 4)
    with pytest.raises(ValueError, match="shares memory with another input"):
        compiled(x, x[2])


@both
def test_an_output_that_is_a_view_of_an_input_still_is(device, built):
    compiled = tfc.compile(Function(lambda x: (x[0], x.sin())), (torch.zeros(2, 3),))
    x = torch.zeros(2, 3, device=device)
    compiled(x)[0].add_(1)
    assert x.sum() == 3


@both
def test_random_numbers_follow_the_seed_of_torch(device, built):
    model = Function(lambda x: torch.rand_like(opaque(x.sin()).cos()) - torch.randn_like(x) * x)
    compiled, x = tfc.compile(model, (torch.randn(5),)), torch.randn(5, device=device)
    results = []
    for module in (compiled, model):
        torch.manual_seed(1)
        results.append(module(x))
    torch.testing.assert_close(*results)


@both
def test_operators_and_small_regions_can_be_left_to_torch(agrees):
    inputs = (torch.randn(2, 3, 8, 8),)
    kept = [aten.max_pool2d, aten.relu.default]
    compiled = agrees(convnet(), inputs, keep_in_torch=kept)
    assert operators(compiled) == ["aten.relu_.default", "aten.max_pool2d.default"]
    assert len(agrees(convnet(), inputs, keep_in_torch=kept, min_region_nodes=3).engines) == 1
    assert not agrees(convnet(), inputs, min_region_nodes=100).engines


@both
def test_each_region_is_calibrated_on_what_reaches_it(device, built):
    model = Function(lambda x, a, b: b(opaque(a(x) * 50)), a=mlp(8, 16, 8), b=mlp())
    x, batches = torch.randn(4, 8), ((torch.randn(50, 8),) for _ in range(3))
    compiled = tfc.compile(model, (x,), precision="int8", calibration=batches)
    assert all(layers(network, "QUANTIZE") for network in built) and len(built) == 2
    error = (compiled(x.to(device)).cpu() - model(x)).norm() / model(x).norm()
    assert 0 < error < 0.05


@both
def test_keyword_arguments_are_taken_in_any_order(device, built):
    class Model(torch.nn.Module):
        def forward(self, x, *, a, b):
            return x + a - b

    x, a, b = torch.randn(3, 4).unbind()
    compiled = tfc.compile(torch.export.export(Model(), (x,), {"a": a.clone(), "b": b.clone()}))
    x, a, b = (each.to(device) for each in (x, a, b))
    torch.testing.assert_close(compiled(x, b=b, a=a), x + a - b)
    with pytest.raises(TypeError, match=r"keyword arguments \['a', 'c'\]"):
        compiled(x, a=a, c=b)


@both
def test_it_keeps_its_own_weights_and_can_be_copied_and_saved(agrees, device):
    model, x = mlp(), torch.randn(3, 8)
    compiled = agrees(model, (x,), ({0: ROWS},), keep_in_torch=[aten.relu], min_region_nodes=1)
    in_torch = agrees(model, (x,), ({0: ROWS},), keep_in_torch=[aten.linear])
    expected = model(x).detach().to(device)
    torch.nn.init.zeros_(model[0].weight)
    for module in (compiled, in_torch):
        torch.save(module, saved := io.BytesIO())
        loaded = torch.load(io.BytesIO(saved.getvalue()), weights_only=False)
        for each in (module, copy.deepcopy(module), loaded):
            torch.testing.assert_close(each(x.to(device)), expected)


STEPS = [
    lambda a, b: opaque(a),
    lambda a, b: opaque(a + b),
    lambda a, b: a * b.sigmoid(),
    lambda a, b: a - b.mean(0),
    lambda a, b: a.clone().add_(b),
    lambda a, b: a.sort(1)[0] / a.shape[0],
    lambda a, b: opaque(a.flatten()).reshape(b.shape),
    lambda a, b: a.double().sin().float(),
    lambda a, b: opaque(a.sum(0)).expand(b.shape[0], -1),
]
picks = st.tuples(st.sampled_from(STEPS), st.integers(0, 9), st.integers(0, 9))


@both
@settings(max_examples=settings().max_examples // 5)
@given(
    steps=st.lists(picks, min_size=1, max_size=7),
    rows=st.integers(1, 16),
    smallest=st.integers(1, 3),
)
def test_any_mix_of_nodes_gives_eagers_answer(agrees, steps, rows, smallest):
    def function(x):
        values = [x]
        for step, i, j in steps:
            values.append(step(values[i % len(values)], values[j % len(values)]))
        return values[-1], values[len(values) // 2]

    others = [(torch.randn(rows, 3),)]
    agrees(function, (torch.randn(4, 3),), ({0: ROWS},), others, min_region_nodes=smallest)


@pytest.mark.parametrize("layer", [torch.nn.Dropout(), torch.nn.BatchNorm1d(4)], ids=str)
def test_training_mode_is_an_error_and_not_left_to_torch(layer):
    with pytest.raises(tfc.UnsupportedError, match=r"model\.eval\(\)"):
        tfc.compile(layer.train(), (torch.randn(3, 4),))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep_in_torch": ["relu"]}, "keep_in_torch must list operators"),
        ({"keep_in_torch": aten.relu}, "keep_in_torch must list operators"),
        ({"min_region_nodes": 0}, "min_region_nodes=0"),
        ({"workspace": 0}, "workspace=0"),
        ({"precision": "int8"}, "needs calibration"),
        ({"dynamic_shapes": ({0: Dim("open")},)}, "no upper bound"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tfc.compile(mlp(), (torch.randn(3, 8),), **options)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_calling_it_without_a_gpu_says_so():
    with pytest.raises(RuntimeError, match="needs an NVIDIA GPU"):
        tfc.compile(mlp(), (torch.randn(3, 8),))(torch.randn(3, 8))
