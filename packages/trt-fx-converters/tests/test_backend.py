"""`torch.compile(backend="pentad_trt")`, found through its entry point."""

import logging

import pytest
import torch
from helpers import Function, convnet, layers, mlp, opaque, transformer

pytestmark = pytest.mark.target("cpu", "tensorrt")


@pytest.fixture(autouse=True)
def _fresh_dynamo(built):
    torch.compiler.reset()
    with torch.no_grad():
        yield


def compiled(model, **options):
    return torch.compile(model, backend="pentad_trt", **options)


def same(fast, model, *inputs):
    torch.testing.assert_close(fast(*inputs), model(*inputs), rtol=1e-4, atol=1e-4)


def test_weights_are_built_into_one_engine_that_is_reused(device, built):
    model = convnet().to(device)
    fast = compiled(model)
    for _ in range(2):
        same(fast, model, torch.randn(2, 3, 8, 8, device=device))
    assert [network.trt.num_inputs for network in built] == [1]


def test_changed_weights_are_noticed(device):
    model, x = mlp().to(device), torch.randn(3, 8, device=device)
    fast = compiled(model)
    same(fast, model, x)
    model.load_state_dict(mlp().state_dict())
    same(fast, model, x)
    model[0].weight.data = torch.randn(16, 8, device=device)
    same(fast, model, x)


@pytest.mark.parametrize("mapped", [False, True])
def test_a_write_through_data_is_noticed_and_a_read_builds_nothing(device, built, tmp_path, mapped):
    model, x = mlp(), torch.randn(3, 8, device=device)
    if mapped:
        torch.save(model.state_dict(), tmp_path / "weights.pt")
        model.load_state_dict(torch.load(tmp_path / "weights.pt", mmap=True), assign=True)
    fast = compiled(model.to(device))
    address = model[2].weight.data_ptr()
    same(fast, model, x)
    assert model[2].weight.data_ptr() == address
    same(fast, model, x)
    assert len(built) == 1
    model[2].weight.data[1] += 1  # as merging an adapter, or a moving average, does
    same(fast, model, x)
    assert len(built) == 2


def test_instances_of_one_class_keep_their_own_weights(device, built):
    models, x = [mlp().to(device) for _ in range(2)], torch.randn(3, 8, device=device)
    for model in models * 2:
        same(compiled(model), model, x)
    assert len(built) == 2


def test_one_engine_serves_a_range_of_sizes(device, built):
    model = transformer().to(device)
    model.activation_relu_or_gelu = 0  # else torch 2.11 traces the layer as one fused operator
    fast = compiled(Function(lambda x, layer: layer(x).reshape(x.shape[0], -1), layer=model))
    for batch, length in [(2, 5), (3, 6), (12, 2), (2, 24), (2, 25), (1, 7)]:
        x = torch.randn(batch, length, 16, device=device)
        torch.testing.assert_close(fast(x), model(x).flatten(1), rtol=1e-4, atol=1e-4)
    assert len(built) == 4  # static; up to four times (3, 6); beyond that; a batch of one


def test_the_bounds_of_mark_dynamic_become_the_profile(device, built):
    model, x = mlp().to(device), torch.randn(3, 8, device=device)
    torch._dynamo.mark_dynamic(x, 0, min=2, max=500)
    fast = compiled(model)
    same(fast, model, x)
    same(fast, model, torch.randn(500, 8, device=device))
    assert len(built) == 1


def test_a_profile_keeps_to_sizes_that_the_model_can_take(device):
    model = Function(
        lambda x, conv: conv(x).reshape(1, -1, 4).sum(2), conv=torch.nn.Conv1d(1, 1, 9)
    ).to(device)
    fast = compiled(model, dynamic=True)
    for length in (16, 20, 400):
        same(fast, model, torch.randn(1, 1, length, device=device))


def test_graph_breaks_numbers_and_unsupported_nodes(device, caplog):
    def function(x, count, scale):
        first = x[0]
        y = opaque(x.sin()).repeat(count, 1)
        torch._dynamo.graph_break()
        first.add_(1)
        return y.cos() * scale + x.sum()

    fast = compiled(function)
    with caplog.at_level(logging.INFO, "pentad.trt_fx_converters"):
        for count, scale in [(2, 0.5), (3, 1.5), (4, 2.5)]:
            x = torch.randn(2, 3, device=device)
            ours, theirs = x.clone(), x.clone()
            torch.testing.assert_close(fast(ours, count, scale), function(theirs, count, scale))
            torch.testing.assert_close(ours, theirs)
    assert "tests.opaque" in caplog.text
    assert "opaque(x.sin())" in caplog.text


def test_a_buffer_that_the_model_changes_stays_live(device, built):
    class Counter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(2))

        def forward(self, x):
            return self.total.add_(x) * 2

    fast = compiled(Counter().to(device))
    assert [fast(torch.ones(2, device=device))[0].item() for _ in range(3)] == [2, 4, 6]
    assert len(built) == 1


def test_a_backward_pass_is_an_error(device):
    model, x = mlp().to(device), torch.randn(3, 8, device=device)
    with torch.enable_grad():
        result = compiled(model)(x)
        torch.testing.assert_close(result, model(x))
        with pytest.raises(RuntimeError, match="is for inference"):
            (result.sum() + model[0].bias.sum()).backward()


def test_it_works_in_inference_mode(device):
    with torch.inference_mode():
        model = mlp().to(device)
        same(compiled(model), model, torch.randn(3, 8, device=device))


def test_options_reach_the_conversion(device, built):
    compiled(mlp().to(device), options={"precision": "fp16"})(torch.randn(3, 8, device=device))
    products = layers(built[0], "MATRIX_MULTIPLY")
    assert [layer.get_output(0).dtype.name for layer in products] == ["HALF", "HALF"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"options": {"precison": "fp16"}}, "no option .'precison'."),
        ({"options": {"precision": "int8"}}, "needs calibration"),
        ({"mode": "max-autotune"}, "no mode 'max-autotune'"),
    ],
)
def test_what_it_cannot_honour_is_refused(device, settings, message):
    with pytest.raises(Exception, match=message):
        compiled(mlp().to(device), **settings)(torch.randn(3, 8, device=device))


class Counter(torch.nn.Module):
    def __init__(self, part):
        super().__init__()
        self.part = part
        self.register_buffer("count", torch.zeros(2))

    def forward(self, x):
        self.count += x
        return self.part(self.count), self.count * 2


@pytest.mark.parametrize("part", [lambda x: x, lambda x: x[1:]], ids=["whole", "view"])
def test_a_buffer_that_is_added_to_stays_the_same_tensor(device, part):
    model, x = Counter(part).to(device), torch.ones(2, device=device)
    held, fast = model.count, compiled(model)
    with torch.inference_mode():
        seen, _ = fast(x)
    held.fill_(5)
    assert model.count is held and seen[-1] == 5
    assert fast(x)[1].tolist() == [12, 12]


def test_a_float_setting_is_built_in_under_dynamic_shapes(device, built):
    nn = torch.nn
    model = nn.Sequential(nn.BatchNorm1d(4), nn.Dropout(0.1), nn.LayerNorm(9)).eval().to(device)
    fast, x = compiled(model, dynamic=True), torch.randn(2, 4, 9, device=device)
    same(fast, model, x)
    assert [network.trt.num_inputs for network in built] == [1]
    model[0].eps = 0.5
    same(fast, model, x)


def test_a_float_that_keeps_changing_does_not_keep_building(device, built):
    model = Function(lambda x, time, net: net(x) * time, net=mlp()).to(device)
    fast, x = compiled(model, dynamic=True), torch.randn(3, 8, device=device)
    for time in (0.9, 0.7, 0.5, 0.3):
        same(fast, model, x, time)
    assert len(built) == 2
