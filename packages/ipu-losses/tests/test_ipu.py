"""The losses under PopTorch, on an IPU or on the IPU Model."""

import copy

import pytest
import torch
from graphs import Training, batch
from torch import nn

import pentad.ipu_losses as losses

pytestmark = pytest.mark.target("ipu")


def assert_trains_as_on_the_cpu(model, batches):
    import poptorch

    reference = copy.deepcopy(model)
    optimizer = torch.optim.SGD(reference.parameters(), lr=0.1)
    options = poptorch.Options()
    options.useIpuModel(not poptorch.ipuHardwareIsAvailable())
    compiled = poptorch.trainingModel(
        model, options, poptorch.optim.SGD(model.parameters(), lr=0.1)
    )
    try:
        compiled.compile(*batches[0])
        assert compiled.isCompiled()
        for inputs in batches:
            expected = reference(*inputs)
            optimizer.zero_grad()
            (expected[0] if isinstance(expected, tuple) else expected).backward()
            optimizer.step()
            torch.testing.assert_close(compiled(*inputs), expected, rtol=1e-4, atol=1e-5)
        compiled.copyWeightsToHost()
        for ours, theirs in zip(model.parameters(), reference.parameters()):
            assert torch.allclose(ours, theirs, rtol=1e-4, atol=1e-5)
    finally:
        compiled.destroy()


@pytest.mark.parametrize("name", Training.NAMES)
def test_each_loss_trains_as_on_the_cpu(name):
    assert_trains_as_on_the_cpu(Training(name), [batch(seed) for seed in range(3)])


@pytest.mark.parametrize("weight", [None, torch.tensor([0.5, 1.0, 2.0, 1.0])])
def test_the_wrapper_trains_with_a_metric_as_on_the_cpu(weight):
    def accuracy(logits, labels):
        return (logits.argmax(1) == labels).float().mean()

    parts = losses.LabelSmoothing(nn.NLLLoss(weight), 0.1).get_losses_list()
    network = nn.Sequential(nn.Flatten(), nn.Linear(8, 4))
    model = losses.TrainingModelWithLoss(network, parts, [accuracy])
    assert_trains_as_on_the_cpu(model, [batch(seed)[:2] for seed in range(3)])


def test_the_fused_path_is_refused():
    import poptorch

    options = poptorch.Options()
    options.useIpuModel(True)
    with pytest.raises((ValueError, poptorch.Error), match="path='fused'"):
        poptorch.inferenceModel(Training("index", "fused"), options).compile(*batch(0))
