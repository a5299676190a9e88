"""Hypothesis strategies for the losses' arguments, and the comparison of two results."""

import math
import sys
from unittest import mock

import oracle
import pytest
import torch
from hypothesis import strategies as st

from pentad.ipu_losses import Mixed
from pentad.ipu_losses._core import chunked

DTYPES = (torch.float64, torch.float32, torch.bfloat16, torch.float16)
GRADIENT_TOLERANCE = dict(zip(DTYPES, (1e-10, 3e-5, 2e-2, 3e-3)))


@st.composite
def problems(draw, dtypes=DTYPES, kinds=("index", "mixed", "dense"), hostile=True, fewest=1):
    """Logits, a target and the options that all losses share.

    A hostile problem has NaN and infinities wherever they must not matter, and -inf elsewhere.
    """
    torch.manual_seed(draw(st.integers(0, 2**31)))
    shape = (draw(st.integers(0, 5)), *draw(st.sampled_from([(), (), (2,), (2, 2)])))
    classes, kind = draw(st.integers(fewest, 6)), draw(st.sampled_from(kinds))
    options = {"reduction": draw(st.sampled_from(["mean", "sum", "none"]))}
    if options["reduction"] == "mean" and draw(st.booleans()):
        options["normalizer"] = draw(st.sampled_from([3, 0.5, torch.tensor(7), torch.tensor(2.5)]))
    real = torch.ones(classes, dtype=torch.bool)
    if draw(st.booleans()):
        real = options["class_mask"] = torch.rand(classes) < 0.7
        real[draw(st.integers(0, classes - 1))] = True
    ignore = options["ignore_index"] = draw(st.sampled_from([-100, 0, 255]))

    labels = real.nonzero()[:, 0][torch.randint(int(real.sum()), (*shape, draw(st.integers(1, 3))))]
    labels[torch.rand(labels.shape) < draw(st.sampled_from([0, 0, 0.4, 1]))] = ignore
    if kind == "index":
        target = labels[..., 0].to(draw(st.sampled_from([torch.int64, torch.int32])))
    elif kind == "mixed":
        target = Mixed(labels, torch.randint(3, labels.shape) / 8)
    else:
        target = (torch.randint(3, (*shape, classes)) / 8 * real).movedim(-1, 1)

    logits = torch.randn(*shape, classes) * draw(st.sampled_from([0, 1, 4]))
    if hostile:
        rows, junk = logits.view(-1, classes), [math.nan, math.inf, -math.inf]
        forbid = draw(st.booleans())
        for row, q in zip(rows, oracle.dense_rows(target, classes, ignore)):
            if q is None:
                row.fill_(draw(st.sampled_from(junk)))
            elif forbid and (q != 0).any():
                row[(q == 0) & (torch.rand(classes) < 0.5)] = -math.inf
        rows[:, ~real] = draw(st.sampled_from(junk))
    return logits.movedim(-1, 1).to(draw(st.sampled_from(dtypes))), target, options


def class_weights(classes):
    values = st.lists(st.sampled_from([0.0, 0.25, 1.0, 3.0]), min_size=classes, max_size=classes)
    return st.none() | values.map(torch.tensor)


smoothings = st.sampled_from([0.0, 0.0, 0.1, 1.0])


def tiny_chunks():
    """Makes even a small problem span several chunks."""
    return mock.patch.multiple(chunked, CPU_CHUNK=8, ACCELERATOR_CHUNK=8)


def move(value, device):
    if isinstance(value, dict):
        return {name: move(item, device) for name, item in value.items()}
    if isinstance(value, Mixed):
        return Mixed(*(item.to(device) for item in value))
    return value.to(device) if isinstance(value, torch.Tensor) else value


def assert_matches(ours, expected, inputs, device="cpu"):
    """Both functions of `inputs` agree in value and, under a random upstream, in gradient."""
    mine = [x.detach().clone().to(device).requires_grad_() for x in inputs]
    exact = [x.detach().double().requires_grad_() for x in inputs]
    with tiny_chunks():
        got, wanted = ours(*mine), expected(*exact)
        dtype = inputs[0].dtype
        assert got.dtype == (torch.float64 if dtype == torch.float64 else torch.float32)
        tolerance = GRADIENT_TOLERANCE[got.dtype]
        torch.testing.assert_close(got.cpu().double(), wanted, rtol=tolerance, atol=tolerance)
        if not wanted.isfinite().all():
            return
        upstream = torch.randn(wanted.shape)
        gradients = torch.autograd.grad(got, mine, upstream.to(got), retain_graph=True)
        again = torch.autograd.grad(got, mine, upstream.to(got))
    truths = torch.autograd.grad(wanted, exact, upstream.double(), allow_unused=True)
    tolerance = GRADIENT_TOLERANCE[dtype]
    for original, x, first, second, truth in zip(inputs, mine, gradients, again, truths):
        truth = torch.zeros(x.shape, dtype=torch.float64) if truth is None else truth
        for gradient in (first, second):
            gradient = gradient.cpu().double()
            torch.testing.assert_close(gradient, truth, rtol=tolerance, atol=tolerance)
        torch.testing.assert_close(x.detach().cpu(), original, rtol=0, atol=0, equal_nan=True)


def library(name):
    """A peer or a stack, which PopTorch's old Python does not have."""
    if sys.version_info < (3, 11):
        pytest.skip(f"there is no {name} for this Python", allow_module_level=True)
    return pytest.importorskip(name)
