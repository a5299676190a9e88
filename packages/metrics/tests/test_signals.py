"""Audio and generated images: what the registry's small cases do not reach."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from oracles import signals
from registry import assert_same

import pentad.metrics as pm


def test_long_signals_and_a_tiny_error_keep_their_digits():
    target = torch.randn(5, 40_000)
    preds = 3 * target + 1e-6 * torch.randn_like(target)
    expected = [
        signals.ratio(True)(1e3 * a, 1e3 * b)
        for a, b in zip(preds.double().numpy(), target.double().numpy(), strict=True)
    ]
    assert_same(
        pm.ScaleInvariantSignalDistortionRatio(reduction="none")(preds, target), expected, 1e-6
    )


@pytest.mark.parametrize("offset", [0, 1, 1e4])
@pytest.mark.parametrize("shape", [(5, 2, 9001), (700, 2, 31)])
@pytest.mark.parametrize(("scaled", "centred"), [(False, False), (False, True), (True, True)])
def test_large_batches_of_signals_equal_the_definition(shape, offset, scaled, centred):
    target = torch.randn(shape) + offset
    preds = target + 0.1 * torch.randn(shape)
    metric = pm.SourceAggregatedSignalDistortionRatio(scaled, centred, reduction="none").double()
    expected = map(signals.ratio(scaled, centred), preds.double().numpy(), target.double().numpy())
    assert_same(metric(preds, target), np.array(list(expected)), 1e-9)


@pytest.mark.parametrize("scale", [1, 1e-40, 3e38])
def test_total_variation_of_large_float32_images_keeps_its_bound(scale):
    images = (2 * torch.rand(2, 3, 61, 47) - 1) * scale
    expected = signals.total_variation(images.double().numpy(), None, None)
    metric = pm.TotalVariation()
    metric.update(images)
    assert metric.double().value().item() == pytest.approx(expected, rel=3e-7, abs=0)


def test_pit_takes_a_loss_of_torchs_and_refuses_a_function_that_reduces():
    target = torch.randn(4, 3, 9)
    pit = pm.PermutationInvariantTraining(F.l1_loss, eval_func="min")
    assert pit(target.flip(1) + 0.01, target) == pytest.approx(0.01, abs=1e-6)
    with pytest.raises(ValueError, match="must not reduce"):
        pm.PermutationInvariantTraining(lambda a, b: (a - b).sum())(target, target)


@pytest.mark.parametrize("noise", [0.3, 1e-7])
@pytest.mark.parametrize(
    "name",
    [
        "signal_noise_ratio",
        "scale_invariant_signal_noise_ratio",
        "scale_invariant_signal_distortion_ratio",
    ],
)
def test_pit_of_long_signals_scores_the_true_order(name, noise):
    function, target = getattr(pm.functional, name), torch.randn(2, 3, 9000).double() + 0.5
    preds = target + noise * torch.randn_like(target)
    found = pm.PermutationInvariantTraining(function)(preds.roll(1, 1), target)
    assert found == pytest.approx(float(function(preds, target)), rel=1e-9)


def test_an_extractor_runs_in_eval_mode_and_stays_out_of_the_model():
    extractor = torch.nn.Sequential(
        torch.nn.BatchNorm2d(1), torch.nn.Flatten(), torch.nn.Linear(4, 3)
    )
    fid, images = pm.FrechetInceptionDistance(extractor), torch.rand(20, 1, 2, 2)
    model = torch.nn.ModuleList([fid]).bfloat16().train()
    with torch.autocast("cpu"):
        for row, image in enumerate(images.double()):
            fid.update(image[None], real=row < 10)
    assert extractor.training and not model.state_dict()
    rows = extractor.eval()(images).detach()
    assert_same(fid.value(), pm.FrechetInceptionDistance()(rows, torch.arange(20) < 10), 1e-6)


def test_fid_of_fewer_samples_than_features_is_exact_far_from_zero():
    rows, fid = 1e4 + torch.rand(6, 40, dtype=torch.float64), pm.FrechetInceptionDistance().double()
    fid.update(rows, True), fid.update(rows + 0.5, False)
    assert_same(fid.value(), 40 * 0.25, 1e-9)


@pytest.mark.parametrize("subsets", [15, 400], ids=["one by one", "all at once"])
def test_kids_subsets_average_to_the_whole_mmd(subsets):
    x, y = np.random.default_rng(0).normal([[[0]], [[1]]], size=(2, 80, 3))
    kid = pm.KernelInceptionDistance(subsets=subsets, subset_size=20)
    mean, deviation = kid(np.vstack([x, y]), np.arange(160) < 80)
    assert abs(mean - signals.squared_mmd(x, y)[0]) < 3 * deviation / subsets**0.5


def test_images_without_an_extractor_are_refused():
    with pytest.raises(ValueError, match="pass a module"):
        pm.FrechetInceptionDistance().update(torch.rand(2, 3, 4, 4), True)
    with pytest.raises(ValueError, match="Inception"):
        pm.FrechetInceptionDistance(2048)
