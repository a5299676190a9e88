"""Half precision, and post-training quantization to INT8 and FP8."""

import pytest
import torch
from helpers import Function, check, convnet, layers, mlp, transformer
from torch import nn
from torch.export import Dim

import pentad.trt_fx_converters as tfc

MODELS = {
    "mlp": (mlp, (8,)),
    "convnet": (convnet, (3, 8, 8)),
    "transformer": (transformer, (6, 16)),
    "transposed": (lambda: nn.ConvTranspose1d(4, 4, 3, 2, groups=2), (4, 5)),
}
ERRORS = {"fp16": 3e-3, "bf16": 2e-2, "int8": 4e-2, "fp8": 9e-2}


def error_of(network, model, x):
    return float(
        (tfc.evaluate(network, x)[0] - model(x).detach()).norm() / model(x).detach().norm()
    )


def dtypes(network, kind):
    return {layer.get_output(0).dtype.name for layer in layers(network, kind)}


@pytest.mark.parametrize("precision", ERRORS)
@pytest.mark.parametrize("name", MODELS)
def test_reduced_precision_is_close_to_float32_and_builds(name, precision):
    make, shape = MODELS[name]
    model, quantized = make(), precision in ("int8", "fp8")
    network = tfc.convert(
        model,
        (torch.randn(2, *shape),),
        dynamic_shapes=({0: Dim("batch", max=32)},),
        precision=precision,
        calibration=[(torch.randn(64, *shape),)] if quantized else None,
    )
    assert 1e-6 < error_of(network, model, torch.randn(16, *shape)) < ERRORS[precision]
    assert dtypes(network, "QUANTIZE") == ({precision.upper()} if quantized else set())
    assert dtypes(network, "NORMALIZATION") | dtypes(network, "REDUCE") <= {"FLOAT"}
    tfc.build(network)


def test_in_fp16_a_sum_and_a_large_constant_do_not_overflow():
    model = Function(lambda x, a: (a(x).abs() * 1e6).square().sum(), a=nn.Linear(8, 64))
    network = check(model, (torch.randn(64, 8),), precision="fp16", rtol=1e-2)
    assert dtypes(network, "MATRIX_MULTIPLY") == {"HALF"}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_model_keeps_its_own_dtype(dtype):
    inputs = (torch.randn(2, 3, 8, 8, dtype=dtype),)
    check(convnet().to(dtype), inputs, rtol=0.05, atol=0.02)


def test_a_bfloat16_transposed_convolution_builds():
    model = nn.ConvTranspose1d(1, 1, 4, 2, 1, 1, dilation=2).bfloat16()
    check(model, (torch.randn(1, 4).bfloat16(),), rtol=0.05, atol=0.02)


def test_weights_are_scaled_by_channel_and_a_zero_channel_is_harmless():
    model, x = nn.Linear(16, 3, bias=False), torch.randn(200, 16)
    model.weight.data *= torch.tensor([[1e3], [1e-3], [0]])
    result = tfc.evaluate(tfc.convert(model, (x,), precision="int8", calibration=[(x,)]), x)[0]
    errors = (result - model(x)).norm(dim=0) / model(x).norm(dim=0)
    assert (errors[:2] < 0.02).all() and not result[:, 2].any()


def test_a_known_range_gives_the_scale():
    model = nn.Sequential(nn.Hardtanh(-1, 127), nn.Linear(1, 1, bias=False))
    nn.init.ones_(model[1].weight)
    x = torch.linspace(-300, 300, 1000)[:, None]
    network = tfc.convert(model, (x,), precision="int8", calibration=[(x,)])
    torch.testing.assert_close(tfc.evaluate(network, x)[0], x.clamp(-1, 127).round())


def test_calibration_is_read_once_in_batches_of_any_length_and_order():
    model, x, data = mlp(), torch.randn(4, 8), torch.randn(24, 8)
    results = []
    for batches in (data.split(4), data.flip(0).split(12), [data]):
        network = tfc.convert(model, (x,), precision="int8", calibration=([b] for b in batches))
        results.append(tfc.evaluate(network, x)[0])
    assert torch.equal(results[0], results[1]) and torch.equal(results[0], results[2])


@pytest.mark.parametrize(
    ("precision", "calibration", "message"),
    [
        ("int8", None, "needs calibration"),
        ("fp16", [(torch.ones(2, 8),)], "calibration is for precision 'int8' or 'fp8'"),
        ("int8", [], "calibration is empty"),
        ("int8", torch.ones(2, 8), "iterable of input tuples"),
        ("int8", [torch.ones(2, 8)], "item 1 must be a tuple"),
        ("int8", [(torch.ones(2, 8),), (torch.ones(2, 7),)], "item 2: axis 1"),
        ("int8", [(torch.ones(2, 8), torch.ones(2))], "item 1: expected 1 input"),
        ("fp8", [(torch.full((2, 8), torch.nan),)], "no finite value"),
    ],
)
def test_bad_calibration_is_named(precision, calibration, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tfc.convert(mlp(), (torch.ones(2, 8),), precision=precision, calibration=calibration)
