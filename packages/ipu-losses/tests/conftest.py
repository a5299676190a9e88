import importlib.util
import os
import sys
import warnings

import numpy as np
import pytest
import torch

from pentad.ipu_losses._kernels import backends

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # which Triton reads when it is imported


@pytest.fixture(params=["portable", "fused"])
def path(request):
    return request.param


def _interpreted_triton():
    if sys.platform != "linux" or sys.version_info < (3, 11):
        pytest.skip("there is no Triton for this Python")
    triton = pytest.importorskip("triton")
    if torch.cuda.is_available():
        pytest.skip("Triton runs on the GPU here, and not in its interpreter")
    if triton.__version__.startswith(("3.5", "3.6")):
        pytest.skip("this Triton's interpreter fails on NumPy 2.4")
    return importlib.import_module("pentad.ipu_losses._kernels.triton_kernels").TritonBackend()


@pytest.fixture(params=["cpp", "triton", "torch"])
def backend(request, device, monkeypatch):
    """Makes one back end serve all that it can. On a CPU, Triton runs in its interpreter."""
    yield from _serve(request.param, device, monkeypatch)


@pytest.fixture(params=["portable", "cpp", "triton", "torch"])
def route(request, device, monkeypatch):
    """A value for `path`: the portable one, or the fused one on each back end."""
    if request.param == "portable":
        yield "portable"
    else:
        yield from ("fused" for _ in _serve(request.param, device, monkeypatch))


def _serve(name, device, monkeypatch):
    if name == "cpp" and device != "cpu":
        pytest.skip("the C++ kernels are for a CPU")
    if name == "triton" and device == "cpu":
        chosen = _interpreted_triton()
    else:
        if name == "triton":
            pytest.importorskip("triton")
        chosen = (
            backends.TORCH if name == "torch" else backends.choose(torch.device(device), torch.half)
        )
    assert chosen.name == name
    monkeypatch.setattr(
        backends, "choose", lambda _, dtype: backends.TORCH if dtype == torch.float64 else chosen
    )
    with np.errstate(all="ignore"):  # The interpreter computes in NumPy.
        yield chosen


@pytest.fixture
def quiet_about_axes():
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The classes are taken to lie on dim 1")
        yield
