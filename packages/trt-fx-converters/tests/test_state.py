"""Models that change their buffers, and engines with several profiles."""

import copy
import types
from pathlib import Path

import pytest
import torch
from helpers import Function, layers, mlp
from simulated_gpu import Gpu
from torch import nn
from torch.export import Dim

import pentad.trt_fx_converters as tfc

SAMPLE = Path(__file__).parent / "samples" / "format-2.engine"
LENGTH = ({2: Dim("length", min=1, max=16)},)


class Streaming(nn.Module):
    """A causal convolution that remembers the end of its last chunk, and counts its calls."""

    def __init__(self, in_place=True):
        super().__init__()
        self.in_place, self.convolution = in_place, nn.Conv1d(2, 3, 3)
        self.register_buffer("history", torch.randn(1, 2, 2))
        self.register_buffer("calls", torch.tensor(0))

    def forward(self, x):
        whole = torch.cat([self.history, x], 2)
        if self.in_place:
            self.history.copy_(whole[..., -2:])
        else:
            self.history = whole[..., -2:]
        self.calls += 1
        return self.convolution(whole) + self.calls


class Cached(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("cache", torch.zeros(1, 2, 6, 4))
        self.register_buffer("length", torch.tensor(0))

    def forward(self, x):
        self.cache.index_copy_(2, torch.arange(x.shape[2]) + self.length, x)
        self.length.add_(x.shape[2])
        return self.cache.sum(2)


def chunks():
    return [torch.randn(1, 2, length) for length in (4, 1, 7)]


def assert_streams(run, model, inputs, reset):
    """Twice, with a reset between."""
    for _ in range(2):
        twin = copy.deepcopy(model)
        torch.testing.assert_close([run(x) for x in inputs], [twin(x) for x in inputs])
        reset()


@pytest.mark.parametrize("in_place", [True, False])
def test_a_network_follows_a_streaming_convolution(in_place):
    model, inputs = Streaming(in_place), chunks()
    model(inputs[0].clone().requires_grad_())  # leaves a buffer with a gradient's history
    assert tfc.verify(model, (inputs[0],)).ok
    model.history = model.history.detach()
    before = copy.deepcopy(model.state_dict())
    network = tfc.convert(model, (inputs[0],), dynamic_shapes=LENGTH, output_names=["y"])
    assert_streams(lambda x: tfc.evaluate(network, x)[0], model, inputs, network.reset)
    assert tfc.verify(model, (inputs[0],), dynamic_shapes=LENGTH).ok
    assert tfc.verify(torch.export.export(model, (inputs[0],))).ok
    torch.testing.assert_close(model.state_dict(), before)
    torch.testing.assert_close(network.state, dict(model.named_buffers()))


def test_verify_finds_a_state_that_goes_wrong_in_a_later_call():
    class Forgetful(Streaming):
        def forward(self, x):
            result = super().forward(x)
            if not torch.compiler.is_exporting():
                self.history.zero_()
            return result

    assert not tfc.verify(Forgetful(), (chunks()[0],)).ok


def test_state_in_a_plain_attribute_is_refused():
    class Hidden(nn.Module):
        def __init__(self):
            super().__init__()
            self.total, self.last = torch.zeros(2), torch.zeros(2)

        def forward(self, x, adds):
            self.last = x * 2
            self.total = self.total + x if adds else self.total
            return self.total + self.last

    with pytest.warns(UserWarning, match="assigned during export"):
        with pytest.raises(ValueError, match=r"attribute total.*register_buffer"):
            tfc.convert(Hidden(), (torch.ones(2), True))
        tfc.convert(Hidden(), (torch.ones(2), False))


def test_a_tensor_that_is_changed_inside_a_plain_object_becomes_state():
    class Boxed(nn.Module):
        def __init__(self):
            super().__init__()
            self.box = types.SimpleNamespace(total=torch.ones(2))

        def forward(self, x):
            return self.box.total.add_(x) * 2 + torch.tensor([1.0, 2.0]).add_(x)

    model, inputs = Boxed(), list(torch.randn(3, 2))
    network = tfc.convert(model, (inputs[0],))
    assert model.box.total.tolist() == [1, 1]
    assert_streams(lambda x: tfc.evaluate(network, x)[0], model, inputs, network.reset)
    assert tfc.verify(model, (inputs[0],)).ok


def test_calibration_sees_the_state_that_earlier_calls_left():
    class Delayed(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(8, 8, bias=False)
            self.register_buffer("last", torch.zeros(4, 8))

        def forward(self, x):
            result = self.linear(self.last) + x / 100
            self.last.copy_(x)
            return result

    data = [(torch.randn(4, 8),) for _ in range(9)]
    report = tfc.verify(Delayed(), data[0], precision="int8", calibration=data)
    assert report.ok and report.quantized == ("linear",)


def test_a_partitioned_model_keeps_its_state():
    model, inputs = nn.Sequential(Streaming(), Function(torch.lgamma)), chunks()
    compiled = tfc.compile(model, (inputs[0],), dynamic_shapes=LENGTH, runtime="evaluator")
    assert_streams(compiled, model, inputs, compiled.reset)


@pytest.mark.parametrize("graphs", [False, True])
@pytest.mark.parametrize("model", [Streaming, Cached])
@pytest.mark.parametrize("real", [False, pytest.param(True, marks=pytest.mark.target("tensorrt"))])
def test_an_engine_updates_its_state_in_place(tmp_path, monkeypatch, model, graphs, real):
    model = model()
    inputs = chunks() if isinstance(model, Streaming) else list(torch.randn(3, 1, 2, 2, 4))
    shapes = LENGTH if isinstance(model, Streaming) else None
    network = tfc.convert(model, (inputs[0],), dynamic_shapes=shapes)
    assert len(layers(network, "KV_CACHE_UPDATE")) == isinstance(model, Cached)
    tfc.build(network).save(tmp_path / "engine")
    engine, addresses = tfc.load(tmp_path / "engine"), set()
    engine.cuda_graph = graphs
    if not real:
        Gpu(network, monkeypatch)

    def run(x):
        result = engine(x.cuda() if real else x).cpu()
        addresses.update(each.data_ptr() for each in engine.state.values())
        return result

    assert_streams(run, model, inputs, engine.reset)
    assert len(addresses) == 2


def test_transformers_static_cache_becomes_state():
    decoders = pytest.importorskip("decoders")
    from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

    model, tokens = decoders.build(), decoders.prompts(5)["input_ids"]
    model.generation_config.use_cache, model.generation_config.cache_implementation = True, "static"
    step = TorchExportableModuleWithStaticCache(model, batch_size=1, max_cache_len=8)
    calls = [{"input_ids": tokens[:, [i]], "cache_position": torch.tensor([i])} for i in range(5)]
    network = tfc.convert(step, calls[0])
    logits = torch.cat([tfc.evaluate(network, **each)[0] for each in calls], 1)
    torch.testing.assert_close(logits, model(tokens).logits, rtol=1e-4, atol=1e-4)
    assert len(layers(network, "KV_CACHE_UPDATE")) == 4
    assert tfc.verify(step, calls[0]).ok
    tfc.build(network)


def test_the_second_format_still_opens_and_is_written_as_it_was(tmp_path):
    engine = tfc.load(SAMPLE)
    assert engine.plan == b"a stand-in for a plan"
    assert {name: x.tolist() for name, x in engine.state.items()} == {"mean": [1.5, -2], "calls": 0}
    with pytest.raises(ValueError, match=r"no profile.*x: float32\[1..1\]; or x: float32\[4..8\]"):
        engine(torch.zeros(2))
    engine.save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == SAMPLE.read_bytes()


@pytest.fixture
def two_inputs():
    rows, model = {0: Dim("rows", min=1, max=64)}, mlp()
    inputs = torch.randn(3, 8), torch.randn(3, 1)
    both = Function(lambda x, scale: model(x) * scale)
    return both, tfc.convert(both, inputs, dynamic_shapes=((rows, rows),))


@pytest.mark.parametrize("real", [False, pytest.param(True, marks=pytest.mark.target("tensorrt"))])
def test_a_call_takes_the_first_profile_that_holds_it(two_inputs, monkeypatch, real):
    model, network = two_inputs
    name = network.trt.get_input(0).name
    spans = [(1, 1, 1), (1, 4, 8), (32, 32, 64)]
    engine = tfc.build(network, profiles=[{name: [(n, 8) for n in span]} for span in spans])
    gpu = None if real else Gpu(network, monkeypatch)
    for rows in (40, 1, 5, 1):
        inputs = torch.randn(rows, 8), torch.randn(rows, 1)
        result = engine(*(x.cuda() if real else x for x in inputs))
        torch.testing.assert_close(result.cpu(), model(*inputs))
    assert real or [context.profile for context in gpu.contexts] == [2, 0, 1]
    with pytest.raises(ValueError, match=r"no profile of the engine holds the shapes \(9, 8\)"):
        engine(torch.zeros(9, 8), torch.zeros(9, 1))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(1, 8), (2, 8)], "three shapes"),
        ([(4, 8), (2, 8), (8, 8)], "must rise"),
        ([(1, 8), (2, 8), (65, 8)], "within the bounds"),
        ([(1, 8), (1, 8), (1, 9)], "axis 1"),
    ],
)
def test_a_bad_profile_is_named(two_inputs, shapes, message):
    network = two_inputs[1]
    with pytest.raises(ValueError, match=message):
        tfc.build(network, profiles=[{network.trt.get_input(0).name: shapes}])
    with pytest.raises(ValueError, match="names 'other'"):
        tfc.build(network, profiles=[{"other": shapes}])


def test_a_state_that_is_assigned_is_used():
    class Sum(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(2))

        def forward(self, x):
            return self.total.add_(x) * 1

    network = tfc.convert(Sum(), (torch.ones(2),))
    network.state["total"] = torch.tensor([10, 20])
    saved = copy.deepcopy(network.state)
    assert tfc.evaluate(network, torch.ones(2))[0].tolist() == [11, 21]
    network.state.update(saved)
    assert tfc.evaluate(network, torch.ones(2))[0].tolist() == [11, 21]
    with pytest.raises(ValueError, match=r"has shape \(2,\), but was given \(1,\)"):
        network.state["total"] = torch.ones(1)
