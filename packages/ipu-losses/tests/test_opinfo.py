"""torch's own OpInfo samples give torch's values and gradients."""

import importlib

import pytest
import torch
import torch.nn.functional as F

import pentad.ipu_losses as losses

pytestmark = [
    pytest.mark.skipif(torch.__version__ < "2.11", reason="its database needs another NumPy"),
    pytest.mark.usefixtures("quiet_about_axes"),
    pytest.mark.xdist_group("opinfo"),
]


def _linear(hidden, matrix, target, linear_bias=None, ignore_index=None, **rest):
    rest["ignore_index"] = -100 if ignore_index is None else ignore_index
    return losses.linear_cross_entropy(hidden, matrix, target, bias=linear_bias, **rest)


# Ours, and torch's if that is not the operator itself. Our losses take logits.
LOSSES = {
    "cross_entropy": (losses.cross_entropy, None),
    "nll_loss": (
        losses.cross_entropy,
        lambda x, y, **options: F.nll_loss(x.log_softmax(min(1, x.dim() - 1)), y, **options),
    ),
    "binary_cross_entropy": (
        lambda p, y, **options: losses.binary_cross_entropy(p.logit(), y, **options),
        None,
    ),
    "binary_cross_entropy_with_logits": (losses.binary_cross_entropy, None),
    "linear_cross_entropy": (_linear, None),
}


@pytest.mark.parametrize(
    "dtype", [torch.float32, pytest.param(torch.float64, marks=pytest.mark.deep)]
)
@pytest.mark.parametrize("name", LOSSES)
def test_every_sample(name, path, device, dtype):
    pytest.importorskip("expecttest")
    database = importlib.import_module("torch.testing._internal.common_methods_invocations").op_db
    operators = [op for op in database if op.name == f"nn.functional.{name}"]
    if not operators:
        pytest.skip(f"this torch has no {name}")
    torch.manual_seed(0)
    ours, theirs = LOSSES[name]
    compared = 0
    for op in operators:
        for sample in op.sample_inputs(device, dtype, requires_grad=True):
            arguments = (sample.input, *sample.args)
            # torch's chunked form is held to its plain one, which is the definition.
            options = {key: value for key, value in sample.kwargs.items() if key != "options"}
            expected = (theirs or op.op)(*arguments, **options)
            got = ours(*arguments, **options, path=path)
            if expected.isnan().any():  # Out of scope: torch's mean over no rows. Ours is 0.
                assert got == 0, sample
                continue
            leaves = [x for x in (*arguments, *options.values()) if getattr(x, "requires_grad", 0)]
            upstream = torch.rand_like(expected)
            for a, b in zip(*((y, *_gradients(y, leaves, upstream)) for y in (got, expected))):
                scale = max(1, b.abs().max().item()) if b.numel() else 1
                torch.testing.assert_close(a, b, rtol=1e-4, atol=3e-5 * scale)
            compared += 1
    assert compared >= 10


def _gradients(result, leaves, upstream):
    found = [None] * len(leaves)
    if result.requires_grad:
        found = torch.autograd.grad(result, leaves, upstream, allow_unused=True)
    return [torch.zeros_like(x) if g is None else g for x, g in zip(leaves, found)]
