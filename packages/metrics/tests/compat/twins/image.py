"""The twins of the image metrics."""

import torch

from twins.case import add


def images():
    first = torch.rand(8, 2, 13, 14) * torch.arange(1, 9)[:, None, None, None] / 8
    return first, (first + 0.1 * torch.randn_like(first)).abs()


def volumes():
    return tuple(torch.rand(2, 8, 1, 12, 12, 13))


REDUCTIONS = ["elementwise_mean", "sum", "none"]
SSIM = "image.StructuralSimilarityIndexMeasure"
add("image.PeakSignalNoiseRatio", [images], data_range=[1.0, (0.1, 0.8)], base=[10.0, 2.0])
add(
    "image.PeakSignalNoiseRatio",
    [images],
    data_range=[1.0],
    dim=[(1, 2, 3), (2, 3)],
    reduction=REDUCTIONS,
)
add(SSIM, [images], data_range=[None, 1.0, (0.1, 0.8)], reduction=REDUCTIONS)
add(
    SSIM,
    [images],
    gaussian_kernel=[True, False],
    sigma=[(0.8, 0.8)],
    kernel_size=[5],
    k1=[0.1],
    k2=[0.2],
)
add(SSIM, [volumes], data_range=[1.0])


def pictures():
    return images()[:1]


def larger_images():
    return tuple(x.repeat(1, 1, 2, 2)[..., 1:, :] for x in images())


class Pooled(torch.nn.Module):
    __name__, num_features = "pooled", 2

    def forward(self, images):
        return images.mean((2, 3))


add("image.TotalVariation", [pictures], reduction=["sum", "mean", None])
MULTISCALE = "image.MultiScaleStructuralSimilarityIndexMeasure"
two = {"betas": [(0.4, 0.6)]}
add(MULTISCALE, [larger_images], **two, data_range=[None, (0.1, 0.8)], reduction=REDUCTIONS)
add(MULTISCALE, [larger_images], **two, gaussian_kernel=[False], normalize=["simple", None])
#: Each of these takes a flag for the whole batch, so it has a test of its own.
GENERATIVE = {
    "image.FrechetInceptionDistance": {},
    "image.KernelInceptionDistance": {"subsets": 3, "subset_size": 8, "degree": 2, "gamma": 3.0},
}
