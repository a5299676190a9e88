"""`Quantization`: what it stores, where it puts Q/DQ layers, and which layers it keeps in float."""

import pytest
import torch
import torch.nn.functional as F
from helpers import Function, convnet, layers, mlp, transformer
from torch import nn
from torch.export import Dim

import pentad.trt_fx_converters as tfc
from pentad.trt_fx_converters import Quantization
from pentad.trt_fx_converters._evaluator.kernels import type_of


def error_of(network, model, *inputs):
    with torch.no_grad():
        expected = model(*inputs).float()
    return float((tfc.evaluate(network, *inputs)[0] - expected).norm() / expected.norm())


def stored_types(network):
    return [layer.get_input(0).dtype.name for layer in layers(network, "DEQUANTIZE")]


def stack(*widths):
    pairs = [(nn.Linear(a, b), nn.GELU()) for a, b in zip(widths, widths[1:], strict=False)]  # noqa: RUF007
    return nn.Sequential(*[module for pair in pairs for module in pair][:-1])


@pytest.mark.parametrize("activations", [None, "int8", "fp8"])
@pytest.mark.parametrize(("weights", "most"), [("int8", 0.07), ("fp8", 0.09), ("int4", 0.17)])
def test_each_scheme_is_close_and_builds(weights, activations, most):
    model, x = stack(64, 128, 16), torch.randn(40, 5, 64)
    network = tfc.convert(
        model,
        (x[:2],),
        dynamic_shapes=({0: Dim("batch", max=64)},),
        precision=Quantization(weights, activations),
        calibration=activations and [(x,)],
    )
    assert 1e-3 < error_of(network, model, torch.randn(9, 5, 64)) < most
    assert set(stored_types(network)) == {each.upper() for each in (weights, activations) if each}
    assert len(network.quantized) == 2
    tfc.build(network)


@pytest.mark.parametrize("weights", ["int8", "int4"])
@pytest.mark.parametrize(
    "form", ["x @ w", "w @ x.mT", "x @ w[None]", "torch.einsum('abk,kn->abn', x, w)"]
)
@pytest.mark.parametrize("activations", [None, "int8"])
def test_a_weight_may_stand_on_either_side(weights, form, activations):
    w, x = torch.randn(64, 64) * torch.rand(64), torch.randn(3, 50, 64) * torch.rand(64) ** 4
    model = Function(lambda x: eval(form, {"torch": torch, "x": x, "w": w}))
    precision = Quantization(weights, activations, auto_keep=False)
    network = tfc.convert(model, (x,), precision=precision, calibration=[(x,)])
    assert weights.upper() in stored_types(network)
    assert error_of(network, model, x) < (0.15 if weights == "int4" else 0.03)
    tfc.build(network)


def test_an_int4_engine_is_under_40_percent_of_the_fp16_one():
    model, x = stack(1024, 1024, 1024), torch.randn(4, 1024)
    small, half = (
        len(tfc.build(tfc.convert(model, (x,), precision=each)).plan)
        for each in (Quantization("int4"), "fp16")
    )
    assert small < 0.4 * half


def test_under_int4_what_has_no_groups_gets_int8():
    network = tfc.convert(convnet(), (torch.randn(2, 3, 8, 8),), precision=Quantization("int4"))
    assert stored_types(network) == ["INT8"] * 3


def test_calibration_lets_int4_make_up_for_its_rounding():
    model, x = (
        nn.Linear(128, 64),
        torch.randn(3000, 8) @ torch.randn(8, 128) + torch.randn(3000, 128) / 9,
    )
    errors = [
        error_of(
            tfc.convert(model, (x[:500] * 0,), precision=Quantization("int4"), calibration=data),
            model,
            x[:500],
        )
        for data in (None, [(x[500:],)])
    ]
    assert errors[1] < 0.6 * errors[0]


class Named(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(nn.ModuleDict({"mlp": mlp(8, 8, 8)}) for _ in range(2))
        self.lm_head = nn.Linear(8, 8)

    def forward(self, x):
        return self.lm_head(self.blocks[1].mlp(self.blocks[0].mlp(x)))


@pytest.mark.parametrize(
    ("keep", "kept"),
    [
        ("lm_head", ["lm_head"]),
        (["blocks.1"], ["blocks.1.mlp.0", "blocks.1.mlp.2"]),
        (["mlp.2", "*head"], ["blocks.0.mlp.2", "blocks.1.mlp.2", "lm_head"]),
    ],
)
def test_layers_are_kept_by_pattern(keep, kept):
    precision, x = Quantization("int8", "int8", keep=keep, auto_keep=False), torch.randn(30, 8)
    network = tfc.convert(Named(), (x,), precision=precision, calibration=[(x,)])
    assert list(network.kept) == kept and len(stored_types(network)) == 2 * (5 - len(kept))


def with_outliers(rows, width=32):
    x = torch.randn(rows, width)
    x[:, 3] *= 300
    return x


def deaf_to_outliers(width=32):
    layer = nn.Linear(width, width)
    layer.weight.data[:, 3] /= 300
    return layer


@pytest.mark.parametrize(("smoothing", "is_close"), [("auto", True), (0.5, True), (None, False)])
def test_smoothing_moves_outliers_into_the_weights(smoothing, is_close):
    model, x = deaf_to_outliers(), with_outliers(200)
    precision = Quantization("int8", "int8", smoothing=smoothing, auto_keep=False)
    network = tfc.convert(model, (x,), precision=precision, calibration=[(x,)])
    assert (error_of(network, model, x) < 0.03) == is_close


class Spiky(nn.Module):
    """One of its eight layers reads rows of very different sizes, which a norm then evens out."""

    def __init__(self):
        super().__init__()
        self.before, self.spiky = stack(16, 16, 16, 16), nn.Linear(16, 16, bias=False)
        self.after = nn.Sequential(*(nn.Linear(16, 16, bias=False) for _ in range(4)))

    def forward(self, x):
        hidden = (x + self.before(x)) * (3 * x[:, :1]).exp()
        return self.after(F.rms_norm(self.spiky(hidden), (16,), eps=1e-20)) - 80


def test_the_layer_that_does_the_harm_is_found_and_reported():
    model, inputs = Spiky(), (torch.randn(400, 16),)
    report = tfc.verify(model, inputs, precision="int8", calibration=[inputs])
    assert report.ok and "spiky" in report.kept and len(report.quantized) >= 6, report
    assert "Kept in float" in str(report)
    with torch.inference_mode():
        assert "spiky" in tfc.convert(model, inputs, precision="int8", calibration=[inputs]).kept


def test_verify_fails_a_ruined_network_whose_outputs_share_an_offset():
    inputs, plain = (torch.randn(400, 16),), Quantization("int8", "int8", auto_keep=False)
    report = tfc.verify(Spiky(), inputs, precision=plain, calibration=[inputs])
    assert report.errors["output 0"] < 0.01 and not report.ok
    assert (
        min(report.errors[f"output 0, {kind}"] for kind in ("centred error", "top class differs"))
        > 0.3
    )


@pytest.mark.parametrize(
    ("verdict", "ok"), [(True, True), (False, False), (0.01, True), (0.5, False)]
)
def test_verify_takes_a_metric_of_the_users_own(verdict, ok):
    model, x = mlp(), torch.randn(5, 8)

    def metric(actual, expected):
        assert torch.equal(expected, model(x)) and 0 < (actual - expected).abs().max() < 0.1
        return torch.tensor(verdict)

    assert tfc.verify(model, (x,), precision=Quantization(), metric=metric).ok == ok


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ({"calibrator": "max"}, 1000),
        ({"calibrator": "percentile", "percentile": 90}, 0.9),
        ({}, 1000),
    ],
)
def test_each_calibrator_gives_its_range(options, limit):
    model, x = nn.Linear(1, 1, bias=False), torch.linspace(0, 1, 1000)[:, None]
    nn.init.ones_(model.weight)
    x[0] = 1000
    precision = Quantization("int8", "int8", auto_keep=False, **options)
    network = tfc.convert(model, (x,), precision=precision, calibration=[(x,)])
    assert tfc.evaluate(network, x * 9)[0].max() == pytest.approx(limit, rel=0.02)


def test_mse_clips_a_rare_outlier():
    model, x = nn.Linear(1, 1, bias=False), torch.randn(400_000, 1)
    x[0] = 120
    errors = []
    for calibrator in ("mse", "max"):
        precision = Quantization("int8", "int8", calibrator=calibrator, auto_keep=False)
        network = tfc.convert(model, (x,), precision=precision, calibration=[(x,)])
        errors.append(error_of(network, model, x))
    assert errors[0] < 0.75 * errors[1]


@pytest.mark.parametrize("precision", ["int8", "fp8"])
@pytest.mark.parametrize("pooled", [False, True])
def test_a_masks_constant_gives_no_scale(precision, pooled):
    def forward(x, real, layer):
        masked = x + (1 - real) * -1e9
        return layer(masked.amax(1)) if pooled else layer(masked) * real

    model, x, real = (
        Function(forward, layer=nn.Linear(8, 8)),
        torch.randn(9, 4, 8),
        torch.ones(9, 4, 1),
    )
    real[:, 2:] = 0
    network = tfc.convert(model, (x, real), precision=precision, calibration=[(x, real)])
    assert not network.kept and error_of(network, model, x, real) < 0.08


def test_a_residual_input_is_quantized_so_that_the_addition_fuses():
    def block(x, first, second):
        return (second(first(x).relu()) + x).relu()

    model = Function(block, first=nn.Conv2d(4, 4, 3, padding=1), second=nn.Conv2d(4, 4, 1))
    x = torch.randn(8, 4, 6, 6)
    network = tfc.convert(model, (x,), precision="int8", calibration=[(x,)])
    makers = {layer.get_output(0): type_of(layer) for layer in layers(network)}
    (add,) = [layer for layer in layers(network, "ELEMENTWISE") if layer.metadata == "add"]
    assert [makers[add.get_input(i)] for i in range(2)] == ["CONVOLUTION", "DEQUANTIZE"]
    assert len(layers(network, "QUANTIZE")) == 2  # It shares the first convolution's.
    assert error_of(network, model, x) < 0.02
    tfc.build(network)


@pytest.mark.parametrize(("size", "dtype"), [(1, "HALF"), (1000, "FLOAT")])
def test_attention_runs_in_float16_if_its_values_fit(size, dtype):
    x, precision = torch.randn(4, 6, 16) * size, Quantization("int8", "int8", auto_keep=False)
    network = tfc.convert(transformer(), (x,), precision=precision, calibration=[(x,)])
    assert [x.get_output(0).dtype.name for x in layers(network, "ATTENTION_OUTPUT")] == [dtype]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("precision", ["int8", Quantization("int4")])
def test_a_half_precision_model_is_quantized_too(dtype, precision):
    model, x = stack(64, 64, 8).to(dtype), torch.randn(50, 64, dtype=dtype)
    network = tfc.convert(model, (x,), precision=precision, calibration=[(x,)])
    assert len(network.quantized) == 2 and error_of(network, model, x) < 0.17
    tfc.build(network)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "int3"}, "weights='int3'"),
        ({"activations": "int4"}, "activations='int4'"),
        ({"activations": "int8"}, "needs calibration"),
        ({"group_size": 128}, "no effect without weights='int4'"),
        ({"smoothing": 0.5}, "no effect without activations"),
        ({"activations": "int8", "smoothing": 2}, "smoothing=2"),
        ({"activations": "int8", "percentile": 99}, "calibrator='percentile'"),
        ({"keep": ["lm_haed"]}, "'lm_haed', which names no layer.*lm_head"),
    ],
)
def test_a_bad_setting_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        tfc.convert(Named(), (torch.ones(2, 8),), precision=Quantization(**options))


@pytest.mark.parametrize("precision", [None, "fp16"])
@pytest.mark.parametrize("kind", ["INT8", "FP8", "INT4"])
def test_torchaos_weight_only_models_stay_small(kind, precision):
    ao = pytest.importorskip("torchao.quantization")
    config = {
        "INT8": ao.Int8WeightOnlyConfig,
        "FP8": ao.Float8WeightOnlyConfig,
        "INT4": lambda: ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(64)),
    }[kind]()
    model, x = stack(512, 1024, 512), torch.randn(3, 2, 512)
    ao.quantize_(model, config)
    network = tfc.convert(model, (x,), precision=precision)
    assert stored_types(network) == [kind] * 2
    assert error_of(network, model, x) < (2e-3 if precision else 1e-5)
    assert len(tfc.build(network).plan) < 2**20 * (
        1.05 if kind == "INT4" else 1.5
    )  # with 0.4 MB of code
