"""What is particular to the row kernels: sizes, layouts, rounding, threads and processes."""

import math
import os
import subprocess
import sys
import textwrap

import pytest
import torch
import torch.nn.functional as F

import pentad.ipu_losses as losses
from pentad.ipu_losses._kernels import backends
from pentad.ipu_losses._kernels.interface import LOG_SUM, TOP, Backward, RowTargets

NARROW = [torch.float32, torch.bfloat16, torch.float16]


def value_and_gradient(function, logits, *arguments, **options):
    logits = logits.detach().requires_grad_()
    value = function(logits, *arguments, **options)
    return value.detach(), torch.autograd.grad(value.sum(), logits)[0]


def assert_as_torch(logits, target, **options):
    ours = value_and_gradient(losses.cross_entropy, logits, target, **options)
    exact = {k: v.double() if torch.is_tensor(v) else v for k, v in options.items()}
    target = target.double() if target.is_floating_point() else target
    value, gradient = value_and_gradient(F.cross_entropy, logits.double(), target, **exact)
    torch.testing.assert_close(ours[0], value.float(), rtol=2e-6, atol=1e-6)
    torch.testing.assert_close(
        ours[1], gradient.to(logits.dtype), rtol=3 * torch.finfo(logits.dtype).eps + 2e-6, atol=3e-7
    )


def python(code, **env):
    command = [sys.executable, "-c", textwrap.dedent(code)]
    env = {k: v for k, v in {**os.environ, **env}.items() if v is not None}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("classes", [1, 15, 17, 100, 4096, 9001])
def test_any_class_count_in_strided_rows(backend, device, dtype, classes):
    torch.manual_seed(0)
    wide = (3 * torch.randn(10, classes + 5) + 40).to(device, dtype)
    logits, labels = wide[::2, 3 : 3 + classes], torch.randint(classes, (10,), device=device)[::2]
    weight = torch.rand(2 * classes, device=device)[::2]
    assert_as_torch(logits, labels, label_smoothing=0.1, reduction="none")
    assert_as_torch(logits, torch.rand(classes, 5, device=device).softmax(0).T, weight=weight)
    assert_as_torch(logits.T.contiguous().T, labels)
    assert_as_torch(logits[:1].expand(5, -1), labels[:1].expand(5), reduction="sum")


@pytest.mark.parametrize("start", [0, 4500])
def test_a_long_stretch_of_impossible_classes(backend, device, start):
    logits = torch.randn(2, 9000, device=device)
    logits[:, start : start + 4500] = -math.inf
    assert_as_torch(logits, torch.tensor([4500 - start, 8999 - start], device=device))


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("junk", [[math.nan, 0], [0, math.inf], [-math.inf, -math.inf]])
def test_a_row_that_torch_makes_nan_is_nan_and_spoils_no_other(backend, device, dtype, junk):
    logits, labels = torch.tensor([junk, [0, 0]]).to(device, dtype), torch.tensor([0, 1]).to(device)
    rows, gradient = value_and_gradient(losses.cross_entropy, logits, labels, reduction="none")
    assert rows[0].isnan() and gradient[0].isnan().any()
    assert rows[1].item() == pytest.approx(math.log(2)) and gradient[1].tolist() == [0.5, -0.5]


def test_a_confident_rows_gradient_is_rounded_only_once(backend, device):
    logits = torch.tensor([[8.0, 0.0]], device=device).bfloat16()
    _, gradient = value_and_gradient(losses.cross_entropy, logits, torch.tensor([0], device=device))
    assert gradient[0].tolist() == pytest.approx([-1 / (1 + math.e**8), 1 / (1 + math.e**8)], 1e-2)


def test_the_result_may_be_changed_in_place(backend, device):
    logits, labels = torch.zeros(2, 2, device=device, requires_grad=True), torch.tensor([0, 1])
    for reduction in ("none", "sum", "mean"):
        loss = losses.cross_entropy(logits, labels.to(device), reduction=reduction)
        loss *= 2
        loss.sum().backward()
    assert logits.grad.tolist() == [[-2.5, 2.5], [2.5, -2.5]]


@pytest.fixture(params=["avx512", "avx2", "baseline"])
def instruction_set(request, monkeypatch):
    assert losses.kernel_backend() == "cpp"
    if request.param not in backends.CPP.instruction_sets:
        pytest.skip(f"this processor lacks {request.param}")
    index = backends.CPP.instruction_sets.index(request.param)
    monkeypatch.setattr(backends.CPP, "instruction_set", index)


@pytest.mark.parametrize("dtype", NARROW)
def test_each_instruction_set_at_each_length_of_tail(instruction_set, dtype):
    torch.manual_seed(0)
    for classes in (*range(1, 35), 100_003):
        logits, labels = (9 * torch.randn(3, classes)).to(dtype), torch.randint(classes, (3,))
        assert_as_torch(logits, labels, label_smoothing=0.2)
        assert_as_torch(logits, labels, label_smoothing=0.2, weight=torch.rand(classes) + 0.5)


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("mode", ["multiclass", "multilabel"])
def test_the_pixel_kernels_at_each_length_of_tail(instruction_set, dtype, mode):
    torch.manual_seed(0)
    for pixels in (0, 1, 7, 16, 513, 20_003):
        logits, labels = (4 * torch.randn(2, 3, pixels)).to(dtype), torch.randint(4, (2, pixels))
        logits.masked_fill_(labels[:, None] == 3, math.nan).requires_grad_()
        hot = (labels[:, None] == torch.arange(3)[:, None]).masked_fill(labels[:, None] == 3, 0)
        hot = hot.byte().masked_fill(labels[:, None] == 3, 3)
        for target in (labels, hot, hot.half(), hot.long()):
            values = [
                losses.tversky_loss(logits, target, alpha=0.2, mode=mode, ignore_index=3, path=path)
                for path in ("fused", "portable")
            ]
            torch.testing.assert_close(*values)
            gradients = [torch.autograd.grad(x * max(pixels, 1), logits) for x in values]
            torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("dtype", NARROW[1:])
def test_half_precision_is_read_and_rounded_as_torch_does(instruction_set, dtype):
    every = torch.arange(-(2**15), 2**15).short().view(dtype)
    finite = every[every.isfinite()][:, None]
    assert torch.equal(backends.sums(finite, RowTargets())[:, TOP], finite[:, 0].float())
    # With no mass, the gradient of a dense target of -1 is the upstream.
    between = (finite[1:, 0].float() / 2 + finite[:-1, 0].float() / 2).repeat(3)
    values = between * torch.tensor([1, 1 + 1e-6, 1 - 1e-6]).repeat_interleave(len(finite) - 1)
    values = torch.cat([values, torch.tensor([65519, 65520, 1e38, 1e-8, math.nan])])
    out = torch.zeros(len(values), 1, dtype=dtype)
    given = Backward(out, backends.sums(out, RowTargets()), values)
    backends.gradient(out, RowTargets(dense=-torch.ones(out.shape)), given)
    torch.testing.assert_close(out[:, 0], values.to(dtype), rtol=0, atol=0, equal_nan=True)


def test_the_exponential_is_accurate_over_its_range(instruction_set):
    logits = torch.stack([torch.zeros(20001), torch.linspace(-100, 0, 20001)], 1)
    expected = logits[:, 1].double().exp().log1p().float()
    torch.testing.assert_close(
        backends.sums(logits, RowTargets())[:, LOG_SUM], expected, rtol=0, atol=2e-7
    )


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
def test_it_uses_torchs_own_threads_and_survives_a_fork():
    status, output = python(
        """
        import os, signal, torch
        from pentad.ipu_losses import cross_entropy
        from pentad.ipu_losses._kernels.backends import CPP
        assert CPP._parallel
        torch.set_num_threads(1)
        x, y = torch.randn(300, 999), torch.randint(999, (300,))
        alone, before = cross_entropy(x, y, reduction="none"), len(os.listdir("/proc/self/task"))
        torch.set_num_threads(3)
        assert torch.equal(cross_entropy(x, y, reduction="none"), alone)
        threads = len(os.listdir("/proc/self/task"))
        x.exp()
        assert len(os.listdir("/proc/self/task")) == threads >= before + 2
        if os.fork() == 0:
            signal.alarm(60)
            os._exit(not torch.equal(cross_entropy(x, y, reduction="none"), alone))
        assert os.wait()[1] == 0
        """
    )
    assert status == 0, output


def test_the_kernels_can_be_turned_off(monkeypatch):
    monkeypatch.setenv("PENTAD_LOSS_KERNELS", "0")
    assert backends.choose.__wrapped__(torch.device("cpu"), torch.float32).name == "torch"


def test_a_target_on_another_device_is_never_read():
    with pytest.raises(ValueError, match="target is on meta, but the logits are on cpu"):
        losses.cross_entropy(torch.zeros(2, 3), torch.zeros(2, dtype=torch.int64, device="meta"))


def test_subclasses_traces_and_other_autograd_modes_get_torchs_answer():
    from torch.autograd import forward_ad
    from torch.fx.experimental.proxy_tensor import make_fx

    class Mask(torch.Tensor):
        pass

    x, y = torch.randn(4, 3), torch.tensor([0, 2, 1, 1])
    torch.testing.assert_close(
        losses.cross_entropy(x, y.as_subclass(Mask)).item(), F.cross_entropy(x, y).item()
    )
    traced = make_fx(lambda x, y: losses.cross_entropy(x, y))(x * 0, y * 0)
    torch.testing.assert_close(traced(x, y), F.cross_entropy(x, y))
    results = []
    for loss in (losses.cross_entropy, F.cross_entropy):
        with forward_ad.dual_level():
            tangent = forward_ad.unpack_dual(loss(forward_ad.make_dual(x, x), y)).tangent
        rows = lambda x, loss=loss: loss(x, y, reduction="none")  # noqa: E731
        results.append((tangent, torch.autograd.functional.jacobian(rows, x, vectorize=True)))
    torch.testing.assert_close(*results)


@pytest.mark.skipif(sys.version_info < (3, 11), reason="there is no Triton for this Python")
def test_triton_compiles_for_sm_80_90_and_100():
    pytest.importorskip("triton")
    status, output = python(
        """
        import triton
        from triton.backends.compiler import GPUTarget
        from triton.compiler import ASTSource
        from pentad.ipu_losses._kernels import triton_kernels as ours

        types = dict(logits="*bf16", out="*bf16", labels="*i64", padding="*u8", kept="fp32")
        types.update(spread="fp32", factor="fp32", statistics="*fp32", upstream="*fp32")
        optional = ("shares", "dense", "weight", "class_spread", "padding")
        for kernel in (ours.sums_kernel, ours.gradient_kernel):
            for whole in (False, True):
                fixed = dict(BY_CLASS=whole, ROWS=32**whole, COLUMNS=4096 // 32**whole)
                # A launch makes a constant of each absent tensor, and of each integer that is 1.
                fixed.update({} if whole else dict.fromkeys(optional) | dict(labels_per_row=1))
                signature = {
                    name: "constexpr" if name in fixed
                    else types.get(name, "*fp32" if name in optional else "i32")
                    for name in kernel.arg_names
                }
                for sm in (80, 90, 100):
                    source, target = ASTSource(kernel, signature, fixed), GPUTarget("cuda", sm, 32)
                    built = triton.compile(source, target=target, options=ours.OPTIONS).asm
                    assert built["cubin"]
                    assert ("__assertfail" in built["ptx"]) == (kernel is ours.sums_kernel)
        """,
        TRITON_INTERPRET=None,
    )
    assert status == 0, output


@pytest.mark.target("cuda")
def test_on_a_gpu_nothing_waits_for_the_host():
    logits, labels = torch.randn(8, 100).cuda(), torch.randint(100, (8, 2)).cuda()
    target = losses.Mixed(labels, torch.rand(8, 2).cuda())
    value_and_gradient(losses.cross_entropy, logits, target, label_smoothing=0.1)
    torch.cuda.set_sync_debug_mode("error")
    try:
        value, _ = value_and_gradient(losses.cross_entropy, logits, target, label_smoothing=0.1)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert value.isfinite()


@pytest.mark.target("cuda")
def test_on_a_gpu_a_label_out_of_range_is_a_device_side_assertion():
    status, output = python(
        """
        import torch
        from pentad.ipu_losses import cross_entropy
        cross_entropy(torch.zeros(2, 3).cuda(), torch.tensor([0, 3]).cuda()).item()
        """
    )
    assert status != 0 and "assert" in output.lower()


@pytest.mark.target("cuda")
def test_on_a_gpu_offsets_pass_32_bits():
    if torch.cuda.mem_get_info()[0] < 12 << 30:
        pytest.skip("it needs 12 GiB of free memory")
    logits = torch.randn(2**14 + 8, 2**17, device="cuda", dtype=torch.bfloat16)
    labels = torch.randint(2**17, logits.shape[:1], device="cuda")
    rows, gradient = value_and_gradient(losses.cross_entropy, logits, labels, reduction="none")
    last = value_and_gradient(F.cross_entropy, logits[-4:].float(), labels[-4:], reduction="none")
    torch.testing.assert_close((rows[-4:], gradient[-4:]), (last[0], last[1].bfloat16()))
