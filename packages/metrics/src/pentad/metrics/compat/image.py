"""TorchMetrics' image metrics."""

from __future__ import annotations

import dataclasses
from typing import Any

from torch import Tensor

from pentad import metrics as native
from pentad.metrics._core import _inputs
from pentad.metrics._image._multiscale import BETAS
from pentad.metrics.compat._core._modules import ROOT, absent, export, install
from pentad.metrics.compat._core._twin import (
    Options,
    Row,
    class_of,
    function_name,
    function_of,
    over,
)


@over(native.PeakSignalNoiseRatio)
def _psnr(reduction: Any, dim: Any, **options: Any) -> Any:
    reduction = "elementwise_mean" if dim is None else reduction
    return native.PeakSignalNoiseRatio(reduction=reduction, dim=dim, **options)


def _flat(options: Options, value: Tensor) -> Tensor:
    return value.flatten() if value.dim() else value


def _isotropic(name: str, value: Any) -> Any:
    if not isinstance(value, (tuple, list)):
        return value
    if len(set(value)) != 1:
        raise ValueError(f"{name}={value} differs between the axes, which is not supported")
    return value[0]


def _with_window(sigma: Any, kernel_size: Any, **options: Any) -> Options:
    """There, a Gaussian window takes its size from sigma alone."""
    name, value = ("sigma", sigma) if options["gaussian_kernel"] else ("kernel_size", kernel_size)
    return options | {name: _isotropic(name, value)}


@over(native.StructuralSimilarityIndexMeasure)
def _ssim(**options: Any) -> Any:
    for name in ("return_full_image", "return_contrast_sensitivity"):
        _inputs.one_of(name, options.pop(name), False)
    return native.StructuralSimilarityIndexMeasure(**_with_window(**options))


@over(native.MultiScaleStructuralSimilarityIndexMeasure)
def _multiscale(**options: Any) -> Any:
    return native.MultiScaleStructuralSimilarityIndexMeasure(**_with_window(**options))


def _without_inceptions(options: Options) -> Options:
    """These concern only the built-in Inception, there too."""
    unused = "normalize", "input_img_size", "feature_extractor_weights_path", "antialias"
    return {name: value for name, value in options.items() if name not in unused}


@over(native.FrechetInceptionDistance)
def _fid(**options: Any) -> Any:
    return native.FrechetInceptionDistance(**_without_inceptions(options))


@over(native.KernelInceptionDistance)
def _kid(**options: Any) -> Any:
    return native.KernelInceptionDistance(**_without_inceptions(options))


_MEAN = "reduction='elementwise_mean'"
_SCALES = (
    f"{_MEAN} data_range=None k1=0.01 k2=0.03 betas={str(BETAS).replace(' ', '')} normalize='relu'"
)
_REAL = "reset_real_features=True normalize=False"
_PSNR = Row(
    "PeakSignalNoiseRatio",
    "psnr",
    f"data_range base=10.0 {_MEAN} dim=None",
    _psnr,
    finish=_flat,
    for_function={"finish": None},
    has_gradient=True,
)
install(
    __name__,
    [
        _PSNR,
        Row(
            "StructuralSimilarityIndexMeasure",
            "ssim",
            f"gaussian_kernel=True sigma=1.5 kernel_size=11 {_MEAN} data_range=None k1=0.01 "
            "k2=0.03 return_full_image=False return_contrast_sensitivity=False",
            _ssim,
            has_gradient=True,
        ),
        Row(
            "MultiScaleStructuralSimilarityIndexMeasure",
            "ssim",
            f"gaussian_kernel=True kernel_size=11 sigma=1.5 {_SCALES}",
            _multiscale,
            function_arguments=f"gaussian_kernel=True sigma=1.5 kernel_size=11 {_SCALES}",
            has_gradient=True,
        ),
        Row("TotalVariation", "tv", "reduction='sum'", batch="img", has_gradient=True),
        Row(
            "FrechetInceptionDistance",
            "fid",
            f"feature=2048 {_REAL} input_img_size=(3,299,299) feature_extractor_weights_path=None "
            "antialias=True",
            _fid,
            function="",
            batch="imgs real",
        ),
        Row(
            "KernelInceptionDistance",
            "kid",
            f"feature=2048 subsets=100 subset_size=1000 degree=3 gamma=None coef=1.0 {_REAL}",
            _kid,
            function="",
            batch="imgs real",
        ),
    ],
)

# Outside `image`, TorchMetrics' PSNR still has a default range.
_OLD_PSNR = dataclasses.replace(_PSNR, arguments=_PSNR.arguments.replace("range", "range=3.0"))
TOP_LEVEL = {_PSNR.name: class_of(_OLD_PSNR, ROOT)}
export("functional", "", function_name(_OLD_PSNR), function_of(_OLD_PSNR))


def __getattr__(name: str) -> Any:
    return absent(__name__, name)
