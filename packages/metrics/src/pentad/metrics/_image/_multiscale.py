"""Multi-scale SSIM (MS-SSIM)."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal, Unpack

import torch
import torch.nn.functional as F
from torch import Tensor

from pentad.metrics._core import _inputs
from pentad.metrics._core._catalogue import Options
from pentad.metrics._core._functional import tensor_of
from pentad.metrics._core._inputs import Data
from pentad.metrics._image._data_range import DataRange, clamped
from pentad.metrics._image._ssim import StructuralSimilarityIndexMeasure
from pentad.metrics._statistics._reduction import Reduction

#: The exponents that Wang, Simoncelli and Bovik fitted, from the finest scale on.
BETAS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)


class MultiScaleStructuralSimilarityIndexMeasure(StructuralSimilarityIndexMeasure):
    """MS-SSIM: the product over scales of SSIM's contrast and structure term, each to a power.

    Each scale halves the sides by average pooling, and the coarsest takes the whole SSIM. See
    `StructuralSimilarityIndexMeasure` for the other arguments.

    Args:
        betas: each scale's power. With five, and the default window, sides are at least 176.
        normalize: a negative term counts as 0 (`"relu"`), every term `x` as `(x + 1) / 2`
            (`"simple"`), or with None a negative one gives NaN.

    Examples:
        >>> import torch
        >>> from pentad.metrics import MultiScaleStructuralSimilarityIndexMeasure
        >>> images = torch.rand(1, 1, 176, 176)
        >>> MultiScaleStructuralSimilarityIndexMeasure(data_range=1.0)(images, images)
        tensor(1.)
    """

    def __init__(
        self,
        data_range: DataRange | None,
        *,
        gaussian_kernel: bool = True,
        sigma: float = 1.5,
        kernel_size: int | None = None,
        k1: float = 0.01,
        k2: float = 0.03,
        betas: Sequence[float] = BETAS,
        normalize: Literal["relu", "simple"] | None = "relu",
        reduction: Reduction = "elementwise_mean",
        **options: Unpack[Options],
    ) -> None:
        super().__init__(
            data_range,
            gaussian_kernel=gaussian_kernel,
            sigma=sigma,
            kernel_size=kernel_size,
            k1=k1,
            k2=k2,
            reduction=reduction,
            **options,
        )
        self._betas = tuple(_inputs.positive("each of betas", beta) for beta in betas)
        _inputs.integer("len(betas)", len(self._betas), 1)
        self._normalize = _inputs.one_of("normalize", normalize, "relu", "simple", None)
        self._key = (*self._key, self._betas, normalize)

    def _least_side(self) -> int:
        return self._size << len(self._betas) - 1

    def _scales(self, images: Tensor) -> Iterator[Tensor]:
        yield images
        pool = F.avg_pool2d if images.dim() == 4 else F.avg_pool3d
        images = images if self._like_torchmetrics else clamped(images, self._ends)
        for _ in self._betas[1:]:
            images = pool(images.double(), 2)
            yield images

    def _ranges(self, images: Tensor) -> list[list[float]]:
        """TorchMetrics takes each scale's own range."""
        ranges = super()._ranges
        if self._like_torchmetrics:
            return [ranges(scale)[0] for scale in self._scales(images)]
        return ranges(images) * len(self._betas)

    def _each_image(self, preds: Tensor, target: Tensor, widths: Sequence[float] = ()) -> Tensor:
        widths = widths or [1.0] * len(self._betas)
        scales = zip(self._scales(preds), self._scales(target), widths, strict=True)
        terms = torch.stack(
            [
                self._at_one_scale(a, b, width, luminance=number == len(widths))
                for number, (a, b, width) in enumerate(scales, 1)
            ],
            1,
        )
        if self._normalize:
            terms = terms.relu() if self._normalize == "relu" else (terms + 1) / 2
        return terms.pow(terms.new_tensor(self._betas)).prod(1)


def multiscale_structural_similarity_index_measure(
    preds: Data,
    target: Data,
    data_range: DataRange | None,
    *,
    gaussian_kernel: bool = True,
    sigma: float = 1.5,
    kernel_size: int | None = None,
    k1: float = 0.01,
    k2: float = 0.03,
    betas: Sequence[float] = BETAS,
    normalize: Literal["relu", "simple"] | None = "relu",
    reduction: Reduction = "elementwise_mean",
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`MultiScaleStructuralSimilarityIndexMeasure` of one batch."""
    metric = MultiScaleStructuralSimilarityIndexMeasure(
        data_range,
        gaussian_kernel=gaussian_kernel,
        sigma=sigma,
        kernel_size=kernel_size,
        k1=k1,
        k2=k2,
        betas=betas,
        normalize=normalize,
        reduction=reduction,
        validate=validate,
    )
    return tensor_of(metric, preds=preds, target=target, weight=weight)
