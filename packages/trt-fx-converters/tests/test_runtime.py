"""The runtime: its logic on a simulated GPU, and whole engines on a real one."""

import threading

import pytest
import torch
from helpers import Function, convnet, mlp, transformer
from simulated_gpu import Context, Gpu
from torch.export import Dim

import pentad.trt_fx_converters as tfc
from pentad.trt_fx_converters import _trt
from pentad.trt_fx_converters._engine.runtime import Bindings, bindable, common_device

BATCH = Dim("batch", min=1, max=8)
on_gpu = pytest.mark.target("tensorrt")


def several(x, ids):
    return x[:, ids] * 2, (x > 0).sum(), x[:, :0]


@pytest.fixture
def bound():
    inputs, dynamic = (torch.randn(3, 4), torch.tensor([0, 3])), (({0: BATCH}, None),)
    context = Context(tfc.convert(Function(several), inputs, dynamic_shapes=dynamic), [])
    return context, Bindings(context, context.signature, torch.device("cpu"))


def test_results_fill_new_tensors_and_shapes_are_set_only_as_they_change(bound):
    context, bindings = bound
    calls = [(torch.randn(4, rows).T, torch.tensor([9, 2, 1])[1:]) for rows in (3, 3, 8)]
    results = [bindings.launch([bindable(x) for x in inputs], stream=7) for inputs in calls]
    torch.testing.assert_close(results, [several(*inputs) for inputs in calls])
    assert (context.calls.count("shape"), context.calls.count("run on 7")) == (4, 3)


@pytest.mark.parametrize(
    ("failing", "message"),
    [("shape", "cannot run on shapes"), ("address", "cannot bind"), ("run on 0", "could not run")],
)
def test_a_failure_is_raised_and_the_next_call_recovers(bound, failing, message):
    (context, bindings), ids = bound, torch.tensor([1, 2])
    bindings.launch([x := torch.randn(2, 4), ids], 0)
    context.failing = failing
    with pytest.raises((RuntimeError, ValueError), match=message):
        bindings.launch([torch.randn(5, 4), ids], 0)
    context.failing = None
    torch.testing.assert_close(bindings.launch([x, ids], 0), several(x, ids))


def test_only_a_tensor_that_tensorrt_cannot_read_is_copied():
    memory = torch.arange(256.0)
    aligned = memory[-memory.data_ptr() % 256 // 4 :]
    assert bindable(aligned) is aligned
    for view in (aligned[1:], aligned[::2], aligned[:1].expand(3), aligned._neg_view()):
        copy = bindable(view)
        assert copy is not view and copy.is_contiguous() and torch.equal(copy, view)


def test_an_input_on_the_cpu_is_named(bound):
    with pytest.raises(ValueError, match="'inputs_0' is on cpu"):
        common_device(bound[0].signature.inputs[:1], [torch.ones(1)])


@pytest.fixture
def simulated(monkeypatch):
    model = mlp().requires_grad_(False)
    network = tfc.convert(model, (torch.randn(3, 8),), dynamic_shapes=({0: Dim("rows", max=20)},))
    return model, tfc.build(network), Gpu(network, monkeypatch)


def test_a_run_is_ordered_after_the_callers_work_and_after_the_last_run(simulated):
    (model, engine, gpu), x = simulated, torch.randn(3, 8)
    torch.testing.assert_close(engine(x), model(x))
    gpu.current = gpu.stream()
    for _ in range(2):
        engine(x)
    assert [call for call in gpu.calls if call not in ("shape", "address")] == [
        *("1 waits for 0", "run on 1", "0 waits for 1"),
        *("2 waits for 0", "run on 2", "run on 2"),
    ]


def test_a_graph_is_recorded_once_for_each_shape_and_the_oldest_is_dropped(simulated, monkeypatch):
    model, engine, gpu = simulated
    monkeypatch.setattr(_trt, "IS_RTX", False)
    engine.cuda_graph = True
    batches = [torch.randn(rows, 8) for rows in (1, 1, 2, 3, 4, 5, 6, 7, 8, 1, 9, 1, 2)]
    with torch.inference_mode():
        first = engine(batches[0])
    torch.testing.assert_close([first, *map(engine, batches[1:])], list(map(model, batches)))
    assert (len(gpu.contexts), gpu.calls.count("run on a graph")) == (10, 13)


def test_tensorrt_rtx_records_its_own_graphs_on_addresses_that_stay(simulated):
    model, engine, gpu = simulated
    engine.cuda_graph, batches, addresses = True, torch.randn(3, 2, 8), []
    for x in batches:
        torch.testing.assert_close(engine(x), model(x))
        addresses.append(dict(gpu.contexts[0].addresses))
    assert addresses[0] == addresses[2] and "run on a graph" not in gpu.calls
    assert gpu.contexts[0].config.cuda_graph_strategy.name == "WHOLE_GRAPH_CAPTURE"
    gpu.is_capturing = True
    with pytest.raises(RuntimeError, match="cannot be part of a CUDA graph that you capture"):
        engine(x)


def test_compiled_kernels_are_kept_for_the_next_engine(simulated, tmp_path):
    (_, engine, gpu), path = simulated, tmp_path / "kernels"
    engine.save(tmp_path / "model.engine")
    for stored in (None, b"kernels"):
        (loaded := tfc.load(tmp_path / "model.engine", runtime_cache=path))(torch.ones(1, 8))
        assert gpu.contexts[-1].config.cache.stored == stored
    with pytest.raises(RuntimeError, match="before the engine's first call"):
        loaded.runtime_cache = None
    engine.runtime_cache = tmp_path / "model.engine"
    with pytest.raises(ValueError, match="not a runtime cache"):
        engine(torch.ones(1, 8))


@pytest.mark.parametrize(
    ("capability", "advice"), [((7, 5), "target='sm75'"), ((9, 0), "H100.*`tensorrt` flavour")]
)
def test_a_gpu_that_the_engine_was_not_built_for_is_refused_by_name(simulated, capability, advice):
    _, engine, gpu = simulated
    gpu.capability = capability
    with pytest.raises(RuntimeError, match=f"for sm80, sm86.*the GPU is sm.*{advice}"):
        engine(torch.ones(1, 8))


@on_gpu
@pytest.mark.parametrize("cuda_graph", [False, True])
@pytest.mark.parametrize(
    ("precision", "error"), [(None, 1e-4), ("fp16", 1e-2), ("bf16", 5e-2), ("int8", 5e-2)]
)
@pytest.mark.parametrize(("make", "shape"), [(convnet, (3, 8, 8)), (transformer, (6, 16))])
def test_a_loaded_engine_matches_eager(make, shape, precision, error, cuda_graph, tmp_path):
    model, calibration = make(), [(torch.randn(64, *shape),)] if precision == "int8" else None
    network = tfc.convert(
        model,
        (torch.randn(2, *shape),),
        dynamic_shapes=({0: BATCH},),
        precision=precision,
        calibration=calibration,
    )
    tfc.build(network).save(tmp_path / "model.engine")
    engine = tfc.load(tmp_path / "model.engine")
    engine.cuda_graph = cuda_graph
    batches = [torch.randn(rows, *shape) for rows in (2, 8, 1, 2)]
    results = [engine(x.cuda().mT.contiguous().mT) for x in batches]
    for x, result in zip(batches, results, strict=True):
        assert (result.cpu() - model(x)).norm() < error * model(x).norm()


@on_gpu
def test_threads_with_their_own_streams_share_an_engine():
    model, batches, results = mlp(), torch.randn(4, 3, 8), {}
    engine = tfc.build(tfc.convert(model, (batches[0],)))

    def work(index):
        with torch.cuda.stream(torch.cuda.Stream()):
            x = batches[index].cuda()
            results[index] = [engine(x) for _ in range(50)][-1].cpu()

    threads = [threading.Thread(target=work, args=(index,)) for index in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    torch.testing.assert_close(torch.stack([results[i] for i in range(4)]), model(batches))


@on_gpu
def test_a_call_never_waits_for_the_gpu():
    x = torch.randn(3, 8, device="cuda")
    engine = tfc.build(tfc.convert(mlp().cuda(), (x,)))
    first = engine(x)
    torch.cuda._sleep(1 << 30)
    second = engine(x)
    assert not torch.cuda.current_stream().query()
    assert torch.equal(first, second)
