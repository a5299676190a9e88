"""Distances between the features of real and of generated images: FID and KID."""

from __future__ import annotations

import abc
import contextlib
import math
from collections.abc import Callable
from typing import Any, Unpack

import numpy as np
import torch
from torch import Tensor, nn

from pentad.metrics._core import _inputs, _layout
from pentad.metrics._core._catalogue import CatalogueMetric, Options, Statistics
from pentad.metrics._core._functional import tensor_of, value_of
from pentad.metrics._core._inputs import Data
from pentad.metrics._core._undefined import undefined
from pentad.metrics._statistics import _samples
from pentad.metrics._torch_compat import Conversion

Extractor = Callable[[Tensor], Any] | None
_KERNEL_BLOCK = 1 << 18


def _features(extractor: Callable[[Tensor], Any], images: Tensor) -> Any:
    """In eval mode and the extractor's own dtype, so that no image's depend on its batch."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.no_grad())
        stack.enter_context(torch.autocast(images.device.type, enabled=False))
        if isinstance(extractor, nn.Module):
            for module in extractor.modules():
                stack.callback(setattr, module, "training", module.training)
            first = next(extractor.eval().parameters(), images)
            is_cast = images.is_floating_point() and first.is_floating_point()
            images = images.to(first.device, first.dtype if is_cast else None)
        return extractor(images)


class _TwoSamples(CatalogueMetric):
    """Its statistics are a pair: those of the real rows, and of the generated ones."""

    higher_is_better = False

    def __init__(
        self, kind: str, feature: Extractor, reset_real_features: bool, **options: Unpack[Options]
    ) -> None:
        if feature is not None and not callable(feature):
            raise ValueError(
                f"feature={feature!r} names a layer of Inception, which this package does not "
                "hold: pass a module that gives (N, D) features, or None and the features"
            )
        super().__init__((kind,), **options)
        # In a tuple it is no submodule: a model's casts and its state_dict leave it alone.
        self._extractor, self._resets_real = (feature,), reset_real_features

    @property
    def statistics_key(self) -> None:
        """Extractors have no names to compare."""

    def _on_conversion(self, conversion: Conversion) -> None:
        before = self._statistics_device
        super()._on_conversion(conversion)
        if isinstance(self._extractor[0], nn.Module) and self._statistics_device != before:
            self._extractor[0].to(self._statistics_device)

    def forward(self, imgs: Data, real: Data, weight: Data | None = None) -> Statistics:
        imgs = _inputs.tensor("imgs", imgs, keeps_narrow=True)
        if not imgs.numel():
            return ()
        real = _inputs.squeezed(_inputs.tensor("real", real, imgs), imgs.shape[:1])
        if real.shape not in ((), imgs.shape[:1]):
            raise ValueError(f"real has shape {tuple(real.shape)}: give one flag, or one a row")
        weight = _inputs.weights(weight, imgs.shape[:1], imgs, self.validate)
        if weight is not None:
            _inputs.check_counts(self.name, weight)
            imgs, real, weight = (x[weight != 0] for x in (imgs, real.expand(len(imgs)), weight))
            if not len(imgs):
                return ()
        _inputs.check_labels("real", real, 2)
        rows = self._rows(imgs)
        if not real.dim():
            return (self._side(rows, weight), ()) if real else ((), self._side(rows, weight))
        return tuple(
            self._side(rows[own], weight if weight is None else weight[own]) if own.any() else ()
            for own in (real.to(rows.device) == 1, real.to(rows.device) == 0)
        )

    def _rows(self, imgs: Tensor) -> Tensor:
        (extractor,) = self._extractor
        rows = _inputs.tensor("features", _features(extractor, imgs) if extractor else imgs, imgs)
        rows = rows[None] if rows.dim() == 1 and len(imgs) == 1 else rows
        if rows.dim() < 2 or len(rows) != len(imgs) or rows.shape[2:].numel() > 1:
            raise ValueError(
                f"the features of {len(imgs)} images have shape {tuple(rows.shape)}, but must have "
                "(N, D): pass a module that extracts them as feature="
            )
        if self.validate:
            _inputs.check_finite(features=rows)
        return rows.flatten(1).double()

    @abc.abstractmethod
    def _side(self, rows: Tensor, weight: Tensor | None) -> Statistics: ...

    @abc.abstractmethod
    def _merge_side(self, a: Statistics, b: Statistics) -> Statistics: ...

    @abc.abstractmethod
    def _check_side(self, side: Statistics) -> None: ...

    def _merge(self, a: Statistics, b: Statistics) -> Statistics:
        return tuple(
            self._merge_side(x, y) if x and y else x or y for x, y in zip(a, b, strict=True)
        )

    def _check_layout(self, statistics: Statistics) -> None:
        if len(statistics) != 2:
            _layout.damaged("its statistics are not a pair")
        for side in filter(len, statistics):
            self._check_side(side)

    def _too_few(self) -> float:
        return undefined(self.name, "it needs two real samples and two generated ones")

    def reset(self) -> None:
        """Forgets all batches; with `reset_real_features=False`, only the generated images."""
        kept = [] if self._resets_real else self._running_total.parts
        self._running_total.replace([(part[0], ()) for part in kept if part and part[0]])


def _same_width(a: int, b: int) -> None:
    if a != b:
        raise ValueError(f"some samples have {a} features, but others have {b}")


def _factor(covariance: Tensor) -> Tensor:
    """A matrix `A` with `A A^T = covariance`, without the directions that are only rounding."""
    lower: Tensor
    lower, failed = torch.linalg.cholesky_ex(covariance)
    if not failed and lower.diagonal().min() > 1e-4 * lower.diagonal().max():
        return lower
    values, vectors = torch.linalg.eigh(covariance)
    kept = values > values[-1] * 1e-13
    lower = vectors[:, kept] * values[kept].sqrt()
    return lower


class FrechetInceptionDistance(_TwoSamples):
    """FID: `|m1 - m2|^2 + tr(S1 + S2 - 2 sqrt(S1 S2))`, of the features' means and covariances.

    Call it as `metric.update(imgs, real=True)`, with one flag for the batch or one a row. Weights
    are whole counts. Published FIDs are comparable only if the extractor is their Inception.

    Args:
        feature: a module or function from images to `[N, D]` features, which runs in eval mode.
            With None, `imgs` are the features.
        reset_real_features: with False, `reset` keeps the real images' statistics.

    Examples:
        >>> from pentad.metrics import FrechetInceptionDistance
        >>> fid = FrechetInceptionDistance()
        >>> fid.update([[0.0], [2.0]], real=True)
        >>> fid.update([[3.0], [5.0]], real=False)
        >>> fid.value()
        tensor(9.)
    """

    def __init__(
        self,
        feature: Extractor = None,
        reset_real_features: bool = True,
        **options: Unpack[Options],
    ) -> None:
        super().__init__("fid", feature, reset_real_features, **options)

    def _side(self, rows: Tensor, weight: Tensor | None) -> Statistics:
        """The mean, the central sums of products, and the count."""
        count = len(rows) if weight is None else int(weight.sum())
        mean = (rows if weight is None else rows * weight[:, None]).sum(0) / count
        centred = rows - mean
        return mean, centred.T @ (centred if weight is None else centred * weight[:, None]), count

    def _merge_side(self, a: Statistics, b: Statistics) -> Statistics:
        (mean, products, count), (other, more_products, more) = a, b
        _same_width(len(mean), len(other))
        gap, share = other - mean, more / (count + more)
        products = (products + more_products).addr_(gap, gap, alpha=count * share)
        return mean + gap * share, products, count + more

    def _check_side(self, side: Statistics) -> None:
        width = math.prod(np.shape(side[0]))
        _layout.check(side, _layout.real((width,)), _layout.real((width, width)), _layout.Leaf())

    def _value(self, *sides: Any) -> Any:
        if not all(side and side[2] > 1 for side in sides):
            return self._too_few()
        _same_width(*(len(side[0]) for side in sides))
        a, b = (torch.from_numpy(products / (count - 1)) for _, products, count in sides)
        # The trace of the product's root is the sum of these singular values.
        root = torch.linalg.svdvals(_factor(a).T @ _factor(b)).sum()
        gap = sides[0][0] - sides[1][0]
        return max(0.0, float(gap @ gap) + float(a.trace() + b.trace() - 2 * root))


class KernelInceptionDistance(_TwoSamples):
    """KID: the unbiased squared MMD under the kernel `(gamma x.y + coef)^degree`.

    The value is its mean and its standard deviation over random subsets. All features are kept,
    and put in one order before the draws. See `FrechetInceptionDistance` for the call and the
    other arguments.

    Args:
        subsets: how many pairs of subsets are drawn.
        subset_size: the samples in each; all of a side that has fewer.
        degree: the kernel's power.
        gamma: the kernel's scale; by default one over the number of features.
        coef: the kernel's offset.
        seed: that of the draws.

    Examples:
        >>> from pentad.metrics import KernelInceptionDistance
        >>> kid = KernelInceptionDistance(subsets=1)
        >>> kid([[0.0], [0.0], [1.0], [1.0]], real=[True, True, False, False])
        (tensor(7.), tensor(0.))
    """

    def __init__(
        self,
        feature: Extractor = None,
        subsets: int = 100,
        subset_size: int = 1000,
        degree: int = 3,
        gamma: float | None = None,
        coef: float = 1.0,
        reset_real_features: bool = True,
        *,
        seed: int = 0,
        **options: Unpack[Options],
    ) -> None:
        super().__init__("features", feature, reset_real_features, **options)
        self._subsets = _inputs.integer("subsets", subsets, 1)
        self._size = _inputs.integer("subset_size", subset_size, 2)
        self._degree, self._seed = _inputs.integer("degree", degree, 1), seed
        self._gamma = None if gamma is None else _inputs.positive("gamma", gamma)
        self._coef = _inputs.positive("coef", coef)

    def _side(self, rows: Tensor, weight: Tensor | None) -> Statistics:
        return _samples.keep(rows, weight)

    def _merge_side(self, a: Statistics, b: Statistics) -> Statistics:
        return _samples.extend(a, b)

    def _check_side(self, side: Statistics) -> None:
        _layout.check_samples(side, _layout.real((None,)))

    def _without_samples(self) -> Any:
        return super()._without_samples(), math.nan

    def _value(self, *sides: Any) -> Any:
        samples = [_in_order(*_samples.columns(side)) for side in sides if side]
        if len(samples) < 2 or min(map(len, samples)) < 2:
            return self._too_few(), math.nan
        (x, y), random = samples, np.random.default_rng(self._seed)
        _same_width(x.shape[1], y.shape[1])
        first, second = (
            torch.from_numpy(
                np.stack([random.permutation(len(z))[: self._size] for _ in range(self._subsets)])
            )
            for z in samples
        )
        across = self._sums(x, first, y, second) / (first.shape[1] * second.shape[1])
        squares = self._within(x, first) + self._within(y, second) - 2 * across
        return float(squares.mean()), float(squares.std(correction=0))

    def _kernel(self, dots: Tensor, width: int) -> Tensor:
        return dots.mul_(self._gamma or 1 / width).add_(self._coef).pow_(self._degree)

    def _within(self, x: Tensor, subsets: Tensor) -> Tensor:
        own, size = self._kernel((x * x).sum(1), x.shape[1]), subsets.shape[1]
        return (self._sums(x, subsets, x, subsets) - own[subsets].sum(1)) / (size * (size - 1))

    def _sums(self, x: Tensor, first: Tensor, y: Tensor, second: Tensor) -> Tensor:
        """The kernel's sum over each pair of subsets."""
        width = x.shape[1]
        if len(x) * len(y) > first.numel() * second.shape[1]:
            pairs = zip(first, second, strict=True)
            return torch.stack([self._kernel(x[a] @ y[b].T, width).sum() for a, b in pairs])
        # The subsets overlap so much that each pair of samples is best evaluated once.
        left, right = (
            x.new_zeros(len(rows), len(z)).scatter_(1, rows, 1).T
            for z, rows in ((x, first), (y, second))
        )
        blocks = x.split(max(256, _KERNEL_BLOCK // len(y)))
        by_row = torch.cat([self._kernel(block @ y.T, width) @ right for block in blocks])
        return (by_row * left).sum(0)


def _in_order(rows: Any, counts: Any) -> Tensor:
    """Each row as often as it counts, in an order that depends on their content alone."""
    rows = np.ascontiguousarray(rows + 0.0)
    order = np.argsort(rows.view(f"V{rows[0].nbytes}")[:, 0])
    order = order if counts is None else order.repeat(counts[order].astype(np.int64))
    return torch.from_numpy(rows[order])


def frechet_inception_distance(
    imgs: Data,
    real: Data,
    feature: Extractor = None,
    reset_real_features: bool = True,
    *,
    weight: Data | None = None,
    validate: bool = True,
) -> Tensor:
    """`FrechetInceptionDistance` of one batch."""
    metric = FrechetInceptionDistance(feature, reset_real_features, validate=validate)
    return tensor_of(metric, imgs=imgs, real=real, weight=weight)


def kernel_inception_distance(
    imgs: Data,
    real: Data,
    feature: Extractor = None,
    subsets: int = 100,
    subset_size: int = 1000,
    degree: int = 3,
    gamma: float | None = None,
    coef: float = 1.0,
    reset_real_features: bool = True,
    *,
    seed: int = 0,
    weight: Data | None = None,
    validate: bool = True,
) -> tuple[Tensor, Tensor]:
    """`KernelInceptionDistance` of one batch."""
    metric = KernelInceptionDistance(
        feature,
        subsets,
        subset_size,
        degree,
        gamma,
        coef,
        reset_real_features,
        seed=seed,
        validate=validate,
    )
    value: tuple[Tensor, Tensor] = value_of(metric, imgs=imgs, real=real, weight=weight)
    return value
