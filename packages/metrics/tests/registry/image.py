"""The cases of the image metrics."""

import data
import oracles as o
from oracles import signals, statistics

import pentad.metrics as pm
from registry.case import add

SSIM, WANG = pm.StructuralSimilarityIndexMeasure, {"use_sample_covariance": False}
add(pm.PeakSignalNoiseRatio, data.reals(2, 4, 4, low=0, high=1), o.psnr, data_range=1.0)
add(pm.PeakSignalNoiseRatio, data.reals(9, 9, low=0, high=1), o.psnr, data_range=1.0, dim=(1, 2))
add(SSIM, data.reals(2, 12, 37, low=0, high=1), o.ssim(gaussian_weights=True, **WANG), data_range=1)
uniform = {"gaussian_kernel": False, "kernel_size": 3, "sample_covariance": True}
add(SSIM, data.reals(1, 3, 4, 5, low=0, high=1), o.ssim(win_size=3), data_range=1, **uniform)
add(pm.TotalVariation, data.pictures, signals.total_variation, reduction="sum")
add(
    pm.MultiScaleStructuralSimilarityIndexMeasure,
    data.reals(2, 7, 8, low=0, high=1),
    statistics.by_row(signals.two_scales),
    data_range=1,
    gaussian_kernel=False,
    kernel_size=3,
    betas=(0.4, 0.6),
    normalize="simple",
)
add(
    pm.FrechetInceptionDistance,
    data.features,
    signals.of_two_samples(signals.frechet),
    "host counts",
)
mmd = signals.of_two_samples(signals.squared_mmd)
add(pm.KernelInceptionDistance, data.features, mmd, "host counts grows", subsets=2)
