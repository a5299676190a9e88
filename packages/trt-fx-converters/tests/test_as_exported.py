"""Models as people export them: keywords, loose bounds, autocast, float64, and several threads."""

import threading

import pytest
import torch
from helpers import Function, check, mlp, opaque
from torch import nn
from torch.export import Dim

import pentad.trt_fx_converters as tfc

close = torch.testing.assert_close
A, B = torch.tensor([1.0, 2]), torch.tensor([10.0, 30])


class Difference(nn.Module):
    def forward(self, a, b, scale=1):
        return (a - b) * scale


@pytest.mark.parametrize("exported", [False, True])
def test_keyword_inputs_are_taken_by_name(exported, tmp_path):
    model, example = Difference(), {"scale": 2, "b": B, "a": A}
    source = torch.export.export(model, (), example) if exported else model
    network = tfc.convert(source, {"a": A, "scale": 2, "b": B})
    compiled = tfc.compile(source, example, runtime="evaluator")
    for named in ({"a": A, "b": B}, example):
        close(tfc.evaluate(network, **named)[0], model(**example))
        close(compiled(**named), model(**example))
    assert tfc.verify(source, example).ok
    with pytest.raises(TypeError, match=r"\['a', 'c'\]"):
        tfc.evaluate(network, a=A, c=B)
    tfc.build(network).save(tmp_path / "model.engine")
    signature = tfc.load(tmp_path / "model.engine")._contents.signature
    assert signature.positional((), example) == network._signature().positional((), example)


def test_by_position_keywords_have_forwards_order_or_warn_that_it_is_unknown():
    close(tfc.evaluate(tfc.convert(Difference(), {"b": B, "a": A}), A, B)[0], A - B)
    network = tfc.convert(torch.export.export(Difference(), (), {"b": B, "a": A}))
    with pytest.warns(UserWarning, match="keywords b, a.*pass them by name"):
        tfc.evaluate(network, A, B)


def test_calibration_may_be_dicts():
    model = Function(lambda x, layer: layer(x), layer=nn.Linear(2, 2))
    data = [{"input": torch.randn(5, 2)}]
    network = tfc.convert(model.parts.layer, data[0], precision="int8", calibration=data)
    close(tfc.evaluate(network, **data[0])[0], model(data[0]["input"]), rtol=0, atol=0.05)


def test_outputs_are_named():
    model = Function(lambda x: (x + 1, x))
    engine = tfc.build(tfc.convert(model, (A,), output_names=["next", "same"]))
    assert "(next: float32[2], same: float32[2])" in repr(engine)
    for names in (["one"], ["twice", "twice"], ["inputs_0", "other"]):
        with pytest.raises(ValueError, match="must be 2 names"):
            tfc.convert(model, (A,), output_names=names)


def test_verify_finds_a_dicts_entries_by_their_keys():
    class Shuffled(nn.Module):
        calls = iter([["x", "y"], ["y", "x"]])

        def forward(self, given):
            return {key: given[key] * 2 for key in next(self.calls)}

    assert tfc.verify(Shuffled(), ({"x": A, "y": B},)).ok
    exported = torch.export.export(Function(lambda d: d["x"] - d["y"]), ({"x": A, "y": B},))
    assert tfc.verify(exported, ({"y": B, "x": A},)).ok


@pytest.mark.parametrize("exported", [False, True])
@pytest.mark.parametrize(
    ("dim", "least"),
    [
        (Dim.DYNAMIC(min=1, max=8), 1),
        (Dim.AUTO(min=1, max=8), 1),
        (Dim("n", min=0, max=8), 0),
        (Dim("n", min=2, max=8), 2),
    ],
)
def test_an_axis_may_be_as_short_as_was_stated(dim, least, exported):
    model, example, options = mlp(), (torch.ones(4, 8),), {"dynamic_shapes": ({0: dim},)}
    source = torch.export.export(model, example, **options) if exported else model
    options = {} if exported else options
    network, x = tfc.convert(source, example, **options), torch.randn(least, 8)
    close(tfc.evaluate(network, x)[0], model(x))
    close(tfc.compile(source, example, runtime="evaluator", **options)(x), model(x))
    assert f"[{least}..8, 8]" in repr(tfc.build(network))


def test_an_axis_that_cannot_be_empty_starts_at_one():
    shapes = (({0: Dim("n", max=8)},),)
    for function in (lambda x: x.amax(0), lambda x: x.topk(1, 0)[0], lambda x: x[-1]):
        assert "[1..8, 3]" in repr(
            tfc.build(tfc.convert(Function(function), (torch.ones(4, 3),), dynamic_shapes=shapes))
        )


@pytest.mark.parametrize("precision", ["fp16", "bf16", "int8"])
@pytest.mark.parametrize("form", ["autocast off", "autocast off, retraced", "outer product"])
def test_rotary_angles_stay_in_float32(precision, form):
    frequencies = 10000 ** -torch.linspace(0, 1, 8)[None]

    def forward(positions, x, layer):
        if "retraced" in form:
            x = x.clone()
            x[0].add_(1)
        if form == "outer product":
            angles = positions[:, None].float() @ frequencies
        else:
            with torch.autocast("cpu", enabled=False):
                angles = torch.stack([positions, positions], 1).float() @ frequencies.expand(2, 8)
        return angles.cos(), layer(x)

    model, inputs = (
        Function(forward, layer=nn.Linear(8, 8)),
        (torch.arange(9000, 9016), torch.randn(16, 8)),
    )
    calibration = [inputs] if precision == "int8" else None
    actual = tfc.evaluate(
        tfc.convert(model, inputs, precision=precision, calibration=calibration), *inputs
    )
    close(actual[0], model(*inputs)[0], rtol=0, atol=2e-3)
    assert 1e-5 < (actual[1] - model(*inputs)[1]).abs().max() < 0.1


@pytest.mark.parametrize("dynamic", [None, ({2: Dim.AUTO(max=20), 3: Dim.AUTO(max=20)},)])
@pytest.mark.parametrize(
    "pool",
    [
        nn.AvgPool2d(1280, ceil_mode=True),
        nn.AvgPool2d(400, 3, 199, count_include_pad=False),
        nn.MaxPool2d(1280, ceil_mode=True),
    ],
)
def test_a_window_beyond_tensorrts_largest_converts(pool, dynamic):
    check(
        pool, (torch.randn(2, 3, 7, 7),), dynamic, [(torch.randn(2, 3, 9, 6),)] if dynamic else ()
    )


def test_a_mean_over_a_large_image_converts():
    check(nn.AdaptiveAvgPool2d(2), (torch.randn(1, 1, 700, 700),))


def test_experts_convert():
    weights = torch.randn(3, 8, 4)

    def forward(x, experts):
        ends = torch.histc(experts, 3, 0, 2).cumsum(0, dtype=torch.int32)
        return torch._grouped_mm(x.bfloat16(), weights.bfloat16().repeat(1, 1, 2), ends)

    inputs = (torch.randn(5, 8), torch.tensor([0.0, 0, 2, 2, 2]))
    check(forward, inputs, rtol=2e-2, atol=2e-2)


def test_float64_converts_when_truncating_is_asked_for():
    scale = torch.arange(4, dtype=torch.float64) / 3

    def forward(x, exact):
        return (x.double() * scale).cos().float(), exact + torch.ones(4, dtype=torch.float64)

    model, inputs = Function(forward), (torch.randn(4), torch.randn(4).double())
    with pytest.raises(tfc.UnsupportedError, match="truncate_double=True"):
        tfc.convert(model, inputs)
    network = tfc.convert(model, inputs, truncate_double=True)
    close(tfc.evaluate(network, *inputs), tuple(x.float() for x in model(*inputs)))
    tfc.build(network)
    assert tfc.verify(model, inputs, truncate_double=True).ok
    compiled = tfc.compile(model, inputs, truncate_double=True, runtime="evaluator")
    close(compiled(*inputs), model(*inputs), rtol=1e-6, atol=1e-6)
    assert not compiled.findings and scale.dtype == torch.float64


def test_threads_may_convert_one_model_while_another_looks_at_it():
    model, x, networks, kinds = mlp(), torch.randn(2, 8), [], set()
    model[0].register_forward_hook(lambda *_: kinds.add(type(model[2].weight)))

    def work():
        networks.extend(tfc.convert(model, (x,)) for _ in range(3))

    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(networks) == 9 and kinds == {nn.Parameter}
    close([tfc.evaluate(each, x)[0] for each in networks], [model(x)] * 9)


@pytest.mark.parametrize("precision", [None, tfc.Quantization("int8", keep="b")])
def test_a_partitioned_model_runs_on_the_evaluator(precision):
    model = Function(lambda x, a, b: b(opaque(a(x))), a=mlp(8, 8, 8), b=nn.Linear(8, 2))
    x = torch.randn(3, 8)
    compiled = tfc.compile(model, (x,), precision=precision, runtime="evaluator")
    close(compiled(x), model(x), rtol=0, atol=0.02 if precision else 1e-5)
    assert [bool(each.plan) for each in compiled.engines] == [True, True]
    assert compiled.kept == (("parts.b",) if precision else ())
    with pytest.raises(ValueError, match="runtime='cpu'"):
        tfc.compile(model, (x,), runtime="cpu")
