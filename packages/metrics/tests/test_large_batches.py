"""Batches that span several blocks, and so take paths that the invariants' small ones do not."""

import math

import numpy as np
import pytest
import torch
from optional import sk, skimage, special, stats
from registry import CASES, assert_same, tensors

import pentad.metrics as pm
from pentad.metrics._statistics._log_softmax import log_probability


def measured(metric, device, *batch):
    return metric.to(device).double()(*(x.to(device) for x in batch)).item()


@pytest.mark.parametrize("case", [case for case in CASES if case.is_numeric], ids=str)
@pytest.mark.filterwarnings("ignore")
def test_one_large_batch_on_a_device_equals_small_ones_on_the_cpu(case, device):
    """It needs no oracle, so it runs on a GPU machine that has only torch."""
    rng = np.random.default_rng(0)
    rows = (2_000 if "host" in case.traits else 150_000) // next(
        iter(case.draw(rng, 1).values())
    ).size
    batch = tensors(case.draw(rng, rows))
    whole, split = case.build().to(device), case.build()
    whole.update(**{name: x.to(device) for name, x in batch.items()})
    for columns in zip(*(x.chunk(20) for x in batch.values()), strict=True):
        split.update(**dict(zip(batch, columns, strict=True)))
    assert_same(whole.value(), split.value())


@pytest.mark.parametrize("first", [1e4, -1e7])
@pytest.mark.parametrize(
    ("cls", "oracle"),
    [
        (pm.MeanSquaredError, sk.mean_squared_error),
        (pm.R2Score, sk.r2_score),
        (pm.ExplainedVariance, sk.explained_variance_score),
        (pm.PearsonCorrCoef, lambda a, b: stats.pearsonr(a, b).statistic),
        (
            lambda: pm.PeakSignalNoiseRatio(2.0),
            lambda a, b: skimage.peak_signal_noise_ratio(a, b, data_range=2),
        ),
    ],
)
def test_a_large_mean_or_an_outlier_costs_no_digits(cls, oracle, first, device):
    torch.manual_seed(0)
    target = torch.randn(150_001) + 1e4
    target[0] = first
    preds = target + torch.randn(150_001)
    expected = oracle(target.double().numpy(), preds.double().numpy())
    assert measured(cls(), device, preds, target) == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("shift", [0, 5000, -5000])
def test_perplexity_is_the_same_for_logits_of_any_size(shift, device):
    torch.manual_seed(0)
    logits, target = torch.randn(301, 1000) + shift, torch.randint(1, 1000, (301,))
    logits[:, 0] = -math.inf
    logs = special.log_softmax(logits.double().numpy(), 1)[np.arange(301), target]
    found = measured(pm.Perplexity(), device, logits[None], target[None])
    assert found == pytest.approx(math.exp(-logs.mean()), rel=1e-12)


@pytest.mark.parametrize(
    "levels",
    [
        [0.0, 1e-45, 0.25, 1.0, math.inf],
        [-math.inf, -2.0, -1e-45, -0.0, 0.0, 3.0, math.inf],
        [1.0, 1 + 1e-12, 1e300],
    ],
)
def test_auroc_counts_ties_among_any_scores(levels, device):
    torch.manual_seed(0)
    levels = torch.tensor(levels, dtype=torch.float64)
    scores = (levels if levels.max().isfinite() else levels.float())[
        torch.randint(len(levels), (5000,))
    ]
    target = torch.randint(2, (5000,))
    expected = sk.roc_auc_score(target, stats.rankdata(scores))
    assert measured(pm.AUROC("binary"), device, scores, target) == pytest.approx(expected, 1e-12)


@pytest.mark.parametrize("shape", [(2, 3, 150, 131), (1, 2, 37, 12, 40)])
def test_ssim_spans_several_bands_and_blocks(shape, device):
    torch.manual_seed(0)
    a, b = torch.rand(2, *shape, dtype=torch.float64)
    options = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": 0}
    pairs = zip(a.numpy(), b.numpy(), strict=True)
    expected = np.mean(
        [skimage.structural_similarity(*pair, data_range=1, **options) for pair in pairs]
    )
    found = measured(pm.StructuralSimilarityIndexMeasure(1.0), device, a, b)
    assert found == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("mean", "scale"), [(0, 1), (1e4, 1), (0, 1e-24), (0, 1e19), (-95, 1), (85, 2)]
)
def test_float32_sums_stay_within_their_bound(mean, scale, dtype):
    torch.manual_seed(0)
    a, b = (torch.randn(2, 301, 1003) * scale + mean).to(dtype)
    target = a.argmax(1)
    for build, batch, exact in (
        (pm.MeanSquaredError, (a, b), (a.double() - b.double()).square().mean()),
        (pm.Perplexity, (a, target), torch.nn.functional.cross_entropy(a.double(), target).exp()),
    ):
        metric = build()
        metric.update(*batch)
        assert metric.double().value() == pytest.approx(exact.item(), rel=1e-6, abs=0)


@pytest.mark.parametrize("mean", [0, 20, 1e6])
def test_large_moments_are_exact_near_zero_and_far_from_it(mean):
    torch.manual_seed(0)
    target = torch.randn(70_001) + mean
    preds = target + torch.randn(70_001)
    a, b = target.double().numpy(), preds.double().numpy()
    assert measured(pm.R2Score(), "cpu", preds, target) == pytest.approx(
        sk.r2_score(a, b), abs=1e-11
    )
    assert measured(pm.PearsonCorrCoef(), "cpu", preds, target) == pytest.approx(
        np.corrcoef(a, b)[0, 1], abs=1e-11
    )


@pytest.mark.parametrize(("size", "gap", "top"), [(1003, 5, 0), (299_999, 10.4, -117), (5, 1, 9e3)])
def test_perplexity_keeps_its_bound_where_every_rounding_is_alike(size, gap, top):
    rows = max(8, 20_000 // size)
    logits = (top - gap - torch.linspace(0, 1, rows))[:, None].repeat(1, size)
    logits[:, 0], target = top, torch.zeros(rows, dtype=torch.int64)
    exact = torch.nn.functional.cross_entropy(logits.double(), target, reduction="none")
    assert (log_probability(logits, target, True) + exact).abs().max() < 1e-6


@pytest.mark.parametrize("cls", [pm.MeanSquaredError, pm.R2Score, pm.CosineSimilarity])
def test_autocast_and_a_lower_matmul_precision_change_nothing(cls):
    batch = torch.rand(2, 70_001, 1)
    expected = cls()(*batch)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast("cpu"):
            assert cls()(*batch) == expected
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("mean", [0, 20, 1e6])
def test_r2_of_large_float32_batches_keeps_its_bound_and_its_total_to_itself(mean):
    torch.manual_seed(0)
    target = torch.randn(70_001) + mean
    preds = target + torch.randn(70_001) + 1
    both = pm.MetricCollection([pm.R2Score(), pm.ExplainedVariance()])
    for rows in (slice(9), slice(9, 40_000), slice(40_000, None)):
        both.update(preds[rows], target[rows])
    both.load_running_total(both.running_total())
    oracles = sk.r2_score, sk.explained_variance_score
    expected = [1 - oracle(target.double(), preds.double()) for oracle in oracles]
    assert [1 - x.item() for x in both.double().value().values()] == pytest.approx(expected, 1e-6)
    with pytest.raises(ValueError, match="not a tuple of 10"):
        pm.ExplainedVariance().load_running_total(both["r2_score"].running_total())
