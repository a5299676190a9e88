"""What `linear_cross_entropy` does on an accelerator, where its products are in half precision."""

from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

import pentad.ipu_losses as losses
from pentad.ipu_losses._fused_linear import operands


def products_in(dtype):
    return mock.patch.object(operands, "product_dtype", return_value=dtype)


@pytest.mark.skipif(torch.__version__ < "2.2", reason="it has no float16 products on a CPU")
@pytest.mark.parametrize(
    ("size", "spread", "scale"),
    # Summed over the rows before the mean divides, the first overflows. The second's small
    # probabilities vanish unless they are scaled first.
    [(200.0, 0.0, 1.0), (1.0, 19.0, 2.0**22)],
)
def test_in_float16_the_loss_scale_comes_before_any_rounding(device, size, spread, scale):
    hidden = torch.full((1024, 2), size, device=device, requires_grad=True)
    matrix = torch.tensor([[spread / 2] * 2, [0, 0], [0, 0]], device=device, requires_grad=True)
    labels = torch.ones(1024, dtype=torch.int64, device=device)
    if spread:
        hidden = (hidden / 1024).detach().requires_grad_()
        matrix = (matrix * 1024).detach().requires_grad_()
    with products_in(torch.float16):
        (got,) = torch.autograd.grad(
            losses.linear_cross_entropy(hidden, matrix, labels) * scale, matrix
        )
    (expected,) = torch.autograd.grad(
        F.cross_entropy(F.linear(hidden, matrix), labels) * scale, matrix
    )
    torch.testing.assert_close(got, expected, rtol=1e-2, atol=0)


def test_each_part_of_the_weights_gradient_is_written_once(device):
    class Writes(TorchDispatchMode):
        elements = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            writes = function.__name__.split(".")[0].rstrip("_") in (
                "mm",
                "addmm",
                "add",
                "copy",
                "mul",
            )
            if writes and result.dim() == 2 and result.shape[0] != 600 and result.shape[1] == 7:
                self.elements += result.numel()
            return result

    hidden, matrix = (torch.randn(n, 7, device=device).bfloat16() for n in (600, 3000))
    labels = torch.randint(3000, (600,), device=device)
    with products_in(torch.bfloat16), Writes() as writes:
        losses.linear_cross_entropy(hidden, matrix.requires_grad_(), labels).backward()
    assert writes.elements == matrix.numel()
