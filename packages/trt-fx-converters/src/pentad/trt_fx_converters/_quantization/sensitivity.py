"""Finds the sites whose quantization does the most harm to the outputs.

Trying each site in turn would take a forward pass apiece. One backward pass gives them all: for a
random direction v among the centred outputs, a site that moves its result by d moves v.outputs by
about gradient.d, and the mean square of that is its share of the outputs' squared error.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _quality
from .._evaluator import Evaluator
from .._layers.quantization import rounded, scale_for
from .._lowering.quantizer import Recipe, Site

Piece = Sequence[Tensor]
Compute = Callable[[dict[Any, Tensor]], Tensor]

_MOST_KEPT = 0.3  # of the products with weights, unless quality would be lost
_AIM = 1 / 5  # of the error at which it would
# A site is worth keeping if it does so much more harm than the mean of those that are left.
_OUTSTANDING = 1.25
_SMALL_OUTPUT, _DIRECTIONS_IF_SMALL = 100_000, 3


def _operands(site: Site, recipe: Recipe, x: Tensor) -> dict[Any, Tensor]:
    """What the site's layer reads once it is quantized."""
    if recipe.activation is not None:
        storage, limit, smoothing = recipe.activation
        if smoothing is not None and site.axes.channels is not None:
            x = (x.movedim(site.axes.channels, -1) / smoothing).movedim(-1, site.axes.channels)
        scale = scale_for(torch.tensor(limit(None)), storage)
        x = rounded(x / scale, storage).float() * scale
    weight = [] if recipe.weight is None else [recipe.weight.dequantized()]
    return dict(zip(site.ports, [x, *weight], strict=True))


def harms(
    evaluator: Evaluator, recipes: Mapping[Site, Recipe], pieces: Iterable[Piece]
) -> dict[Site, float]:
    """Each site's part of the squared centred error of the outputs."""
    total, local = collections.Counter[Site](), collections.Counter[Site]()
    generator, count = torch.Generator().manual_seed(0), 0
    moved: dict[Site, tuple[Tensor, Tensor]] = {}

    def probe(site: Site, x: Tensor, compute: Compute) -> Tensor:
        result = compute({})
        with torch.no_grad():
            change = compute(_operands(site, recipes[site], x)) - result
            change = change.nan_to_num_(0, 0, 0)
            local[site] += float(change.square().sum() / result.square().sum().clamp(min=1e-30))  # type: ignore[assignment]
        # A leaf of its own, since later layers may write to the result.
        leaf = result.new_zeros(()).expand(result.shape).requires_grad_()
        moved[site] = leaf, change
        return result + leaf

    probes = {site.ports[0]: functools.partial(probe, site) for site in recipes}
    for count, piece in enumerate(pieces, 1):  # noqa: B007
        with torch.inference_mode(False):
            results = evaluator.run([x.clone() for x in piece], around=probes, with_gradients=True)
            outputs = [each for each in results if each.requires_grad and each.numel()]
            small = sum(each.numel() for each in outputs) < _SMALL_OUTPUT
            repeats = (_DIRECTIONS_IF_SMALL if small else 1) if outputs else 0
            for left in reversed(range(repeats)):
                directions = [_direction(each.detach(), generator) for each in outputs]
                leaves = [leaf for leaf, _ in moved.values()]
                slopes = torch.autograd.grad(
                    outputs, leaves, directions, retain_graph=left > 0, allow_unused=True
                )
                for (site, (_, change)), slope in zip(moved.items(), slopes, strict=True):
                    if slope is not None:
                        total[site] += _mean_square(site, slope * change) / repeats / len(outputs)  # type: ignore[assignment]
        moved.clear()
    # Outputs that have no gradient, such as class indices, leave only each site's own error.
    found = total if any(total.values()) else local
    return {site: found[site] / max(count, 1) for site in recipes}


def _direction(output: Tensor, generator: torch.Generator) -> Tensor:
    signs = torch.empty(output.shape).bernoulli_(0.5, generator=generator).mul_(2).sub_(1)
    _, signal = _quality.centred_squares(output, output)
    direction = _quality.centred(signs) * _quality.is_regular(output)
    return direction.div_(max(signal, 1e-30) ** 0.5).to(output)


def _mean_square(site: Site, terms: Tensor) -> float:
    """Terms that err together are summed first: a token's, or those of one channel of an image."""
    together = [-1] if site.axes.inner is not None else list(range(2, terms.dim()))
    return float(terms.nan_to_num_(0, 0, 0).sum(together or None).double().square().sum())


def error(evaluator: Evaluator, recipes: Mapping[Site, Recipe], pieces: Iterable[Piece]) -> float:
    """The largest centred error among the outputs, with these sites quantized."""

    def quantized(site: Site, x: Tensor, compute: Compute) -> Tensor:
        return compute(_operands(site, recipes[site], x))

    around = {site.ports[0]: functools.partial(quantized, site) for site in recipes}
    sums = torch.zeros(len(evaluator.outputs), 2, dtype=torch.float64)
    for piece in pieces:
        pairs = list(zip(evaluator.run(piece, around=around), evaluator.run(piece), strict=True))
        floats = any(each.is_floating_point() for _, each in pairs)
        for index, (actual, expected) in enumerate(pairs):
            if expected.is_floating_point():
                sums[index] += torch.tensor(_quality.centred_squares(actual, expected))
            elif not floats:  # The share that differs, squared to stand beside the other errors.
                wrong, size = _quality.centred_squares(actual, expected)
                sums[index] += torch.tensor([wrong**2 / max(size, 1), size])
    return max(_quality.ratio(*pair) for pair in sums.tolist())


def to_keep(
    harm: Mapping[Site, float], products: int, limit: float, measure: Callable[[set[Site]], float]
) -> set[Site]:
    """The sites to leave in float, of a network that has so many `products` with weights.

    `measure` gives the true error with some sites kept, and `limit` is the most that it may be.
    """
    order = sorted(harm, key=lambda site: -harm[site])
    allowance = int(_MOST_KEPT * products) - (products - sum(s.after is None for s in order))
    left, count = sum(harm.values()), 0
    for site in order:
        allowance -= site.after is None
        outstanding = harm[site] > _OUTSTANDING * left / (len(order) - count)
        if allowance < 0 or left <= (_AIM * limit) ** 2 or not outstanding:
            break
        count += 1
        left = sum(harm[each] for each in order[count:])
    stride = max(1, len(order) // 20)
    while count < len(order) and not measure(set(order[:count])) <= 0.9 * limit:
        count, stride = count + stride, max(stride + 1, stride * 3 // 2)
    return set(order[:count])
