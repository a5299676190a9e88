"""The portable path is one static graph, in operators that PopTorch lowers.

This is evidence that PopTorch can compile it, not proof: test_ipu.py is the proof.
"""

import sys
import types
from unittest import mock

import pytest
import torch
from graphs import Training, batch
from torch.utils._python_dispatch import TorchDispatchMode

import pentad.ipu_losses as losses

# Each has a handler in PopTorch 3.4. Add one only after finding its handler in PopTorch's source.
LOWERED = set(
    """
    _log_softmax _softmax _unsafe_view add addmm all amax any arange bitwise_and bitwise_not cat
    clamp_min clone detach div eq exp expand expm1 full_like gather ge gt index_select isnan le
    log log1p lt masked_fill mean mm mul ne neg new_full new_ones new_zeros ones_like permute pow
    rand reciprocal roll rsub scatter scatter_add select sigmoid slice squeeze stack sub sum t
    tanh to unbind unsqueeze view where zeros_like
    """.split()  # noqa: SIM905
)
every_loss = pytest.mark.parametrize("name", Training.NAMES)
needs_export = pytest.mark.skipif(torch.__version__ < "2.3", reason="torch.export is newer")


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        name = function.__name__.split(".")[0]
        self.calls.append(("to" if name == "_to_copy" else name, getattr(result, "shape", None)))
        return result


def record(function, *inputs):
    """The operators called on the meta device, where a read on the host is an error."""
    inputs = [x.to("meta") for x in inputs]
    with Recorder() as recorder:
        function(*inputs)
    return recorder.calls


@every_loss
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_only_lowered_operators_are_used_and_no_value_is_read(name, dtype):
    images, *rest = batch(0)
    calls = record(Training(name).to("meta", dtype), images.to(dtype), *rest)
    assert {operator for operator, _ in calls} - LOWERED == set()


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: losses.cross_entropy(x, y, label_smoothing=0.1),
        lambda x, y: losses.cutmix(x, y[:, 0], 0.5),
        lambda x, y: losses.binary_cross_entropy(x[:, 0], y, reduction="none"),
        lambda x, y: losses.LabelSmoothing(None, 0.1).label_smoothing_loss(x, y),
    ],
)
def test_spatial_inputs_use_only_lowered_operators(function):
    calls = record(function, torch.zeros(2, 3, 4), torch.zeros(2, 4).long())
    assert {operator for operator, _ in calls} - LOWERED == set()


@pytest.mark.parametrize("name", [n for n in Training.NAMES if n != "wrapper"])
def test_operators_and_shapes_do_not_depend_on_the_values(name):
    model, traces = Training(name, "portable"), []
    for labels in (torch.zeros(6).long(), torch.full((6,), -100)):
        images, _, lam, center = batch(0)
        with Recorder() as recorder:
            model(images, labels, lam, center)
        traces.append(recorder.calls)
    assert traces[0] == traces[1]


@needs_export
@every_loss
def test_an_export_serves_other_values_and_batch_sizes(name):
    model, rows = Training(name), torch.export.Dim("rows", min=3, max=64)
    exported = torch.export.export(model, batch(0), dynamic_shapes=[{0: rows}] * 4).module()
    torch.testing.assert_close(exported(*batch(1, 9)), model(*batch(1, 9)))


@needs_export
@every_loss
@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.deep)])
def test_it_compiles_as_one_graph(name, backend):
    torch.compiler.reset()
    model = Training(name)
    results = [m(*batch(1)) for m in (torch.compile(model, fullgraph=True, backend=backend), model)]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(r, model.layer.weight) for r in results))


def test_function_transforms_take_the_portable_path():
    logits, labels = torch.randn(4, 3), torch.tensor([0, 2, 1, 1])
    per_row = torch.func.vmap(torch.func.grad(losses.cross_entropy))(logits, labels)
    torch.testing.assert_close(per_row, logits.softmax(1) - torch.eye(3)[labels])


def test_an_ipu_tensor_goes_to_poptorchs_marker_with_both_arguments():
    """Stand-ins take the place of PopTorch and of its tensor."""
    stand_in_tensor = types.SimpleNamespace(device=torch.device("ipu"))
    stand_in_poptorch = types.SimpleNamespace(identity_loss=lambda x, reduction: (x, reduction))
    with mock.patch.dict(sys.modules, poptorch=stand_in_poptorch):
        assert losses.identity_loss(stand_in_tensor) == (stand_in_tensor, "none")
