"""From a float network and data to a recipe for each of its sites."""

from __future__ import annotations

import collections
import fnmatch
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from tqdm.auto import tqdm

from .. import _ranges
from .._evaluator import Evaluator
from .._layers.quantization import STORAGE
from .._lowering.quantizer import Activation, Plan, Recipe, Site
from .._network import Network
from .._precision import Quantization, quality_limit
from .._trt import ITensor
from . import rounding, sensitivity
from .statistics import Channels, Extremes, Histogram, without_masks

# The sizes within which a tensor is safe in float16, with room for inputs unlike calibration's.
_HALF_LEAST, _HALF_MOST = 2.0**-10, 2.0**13
# Ranking the sites needs fewer pieces than their ranges do, and costs more for each.
_MOST_RANKED_PIECES = 8


def matches(names: Sequence[str], pattern: str) -> bool:
    forms = (pattern, f"*.{pattern}", f"{pattern}.*", f"*.{pattern}.*")
    return any(fnmatch.fnmatchcase(name, form) for name in names for form in forms)


def _progress(items: Iterable[Any], title: str) -> Iterator[Any]:
    yield from tqdm(items, desc=title, leave=False, delay=2)


class Planner:
    """One float network, as a `Quantizer` without a plan has made it.

    Args:
        results: the tensor of each node.
        pieces: the inputs to measure on. There may be none.
    """

    def __init__(
        self,
        settings: Quantization,
        network: Network,
        sites: Sequence[Site],
        results: Mapping[str, ITensor],
        pieces: Sequence[Sequence[Tensor]],
    ) -> None:
        self.settings, self.sites, self.results, self.pieces = settings, sites, results, pieces
        self.storage = STORAGE.get(settings.activations or "")
        weighted = [site for site in sites if site.weight is not None]
        self.products = len(weighted)
        chosen = {s for s in weighted if not any(matches(s.names, p) for p in settings.keep)}
        self.candidates = [s for s in sites if s in chosen or (self.storage and s.after in chosen)]
        # Products that read one tensor along one axis share its smoothing and its Q/DQ pair.
        self.readers: dict[tuple[ITensor, int | None], list[Site]] = collections.defaultdict(list)
        for site in self.candidates:
            self.readers[site.x, site.axes.channels].append(site)
        self.channels: dict[tuple[ITensor, int | None], Channels] = {}
        for key, (first, *_) in self.readers.items():
            if first.weight is not None and first.axes.inner is not None:
                gptq = bool(pieces) and rounding.takes_int4(first.weight, first.axes, settings)
                if gptq or self.storage:
                    self.channels[key] = Channels(first.weight.shape[first.axes.inner], gptq)
        live = [value.trt for site in sites for value in site.tensors if value.constant is None]
        watched = [*results.values(), *live, *(x for x, _ in self.readers)]
        self.extremes = {tensor: Extremes() for tensor in watched}
        self.evaluator = Evaluator(network, [*watched, *(p for site in sites for p in site.ports)])

    def plan(self) -> Plan:
        self._measure("Calibrating", self._note_sizes)
        recipes = self._recipes()
        if self.settings.auto_keep and self.pieces and recipes:
            recipes = self._without_the_harmful(recipes)
        ranges = {name: self.extremes[tensor].range for name, tensor in self.results.items()}
        return Plan(
            [recipes.get(site) or Recipe(self._float_type(site)) for site in self.sites],
            {name: found for name, found in ranges.items() if found and self.storage},
        )

    def _measure(self, title: str, note: Callable[[ITensor, Tensor], None]) -> None:
        for piece in _progress(self.pieces, title):
            self.evaluator.run(piece, note)

    def _note_sizes(self, tensor: ITensor, value: Tensor) -> None:
        if tensor in self.extremes:
            self.extremes[tensor].add(value)
            for axis in (-1, -2):
                if (tensor, axis) in self.channels:
                    self.channels[tensor, axis].add(value, axis)

    def _recipes(self) -> dict[Site, Recipe]:
        activations, recipes = self._activations(), {}
        for key, sites in _progress(self.readers.items(), "Rounding weights"):
            activation, channels, factor = activations.get(key), self.channels.pop(key, None), None
            smoothing = None if activation is None else activation.smoothing
            if channels is not None and channels.products is not None:
                divisor = 1 if smoothing is None else smoothing.outer(smoothing)
                factor = rounding.inverse_factor(channels.products / divisor, channels.rows)
            for site in sites:
                weight, stored = site.weight, None
                if weight is not None:
                    if smoothing is not None:
                        inner = site.axes.inner
                        weight = (weight.movedim(inner, -1) * smoothing).movedim(-1, inner)
                    stored = rounding.store(weight, site.axes, self.settings, factor)
                dtype = torch.float32 if activation else self._float_type(site)
                if stored and dtype == torch.float16 and stored.scale.median() < 2.0**-17:
                    dtype = torch.float32  # Its scales would lose their digits.
                recipes[site] = Recipe(dtype, activation, stored)
        return recipes

    def _activations(self) -> dict[tuple[ITensor, int | None], Activation]:
        if self.storage is None:
            return {}
        smoothing: dict[Any, Tensor | None] = dict.fromkeys(self.readers)
        for key, sites in self.readers.items():
            if self.extremes[key[0]].range is None:
                raise ValueError(
                    f"calibration gave no finite value for an operand of {sites[0].names[1]}"
                )
            if key in self.channels:
                rows = [
                    site.weight.movedim(site.axes.inner, -1).flatten(0, -2)
                    for site in sites
                    if site.weight is not None and site.axes.inner is not None
                ]
                weight = torch.cat(rows).float()
                smoothing[key] = self.channels[key].smoothing(weight, self.settings, self.storage)
        histograms = {key: Histogram(factors is not None) for key, factors in smoothing.items()}

        def note(tensor: ITensor, value: Tensor) -> None:
            for axis in (None, -1, -2):
                if (key := (tensor, axis)) in histograms:
                    values, factors = without_masks(value), smoothing[key]
                    if factors is not None and axis is not None:
                        values = values.movedim(axis, -1) / factors
                    histograms[key].add(values)

        self._measure("Choosing scales", note)
        return {
            key: Activation(
                self.storage,
                functools.cache(functools.partial(each.limit, self.settings, self.storage)),
                smoothing[key],
            )
            for key, each in histograms.items()
        }

    def _without_the_harmful(self, recipes: dict[Site, Recipe]) -> dict[Site, Recipe]:
        pieces = self.pieces[:: -(-len(self.pieces) // _MOST_RANKED_PIECES)]

        def without(kept: set[Site]) -> dict[Site, Recipe]:
            return {s: r for s, r in recipes.items() if s not in kept and s.after not in kept}

        def measure(kept: set[Site]) -> float:
            return sensitivity.error(self.evaluator, without(kept), _progress(pieces, "Checking"))

        harm = sensitivity.harms(self.evaluator, recipes, _progress(pieces, "Ranking layers"))
        limit = quality_limit(self.settings)
        return without(sensitivity.to_keep(harm, self.products, limit, measure))

    def _float_type(self, site: Site) -> torch.dtype:
        """The model's own type if that is narrow; else float16 where all that was seen fits it."""
        if site.declared != torch.float32:
            return site.declared
        sizes = []
        for value in site.tensors:
            seen = self.extremes[value.trt] if value.constant is None else Extremes()
            if value.constant is not None:
                seen.add(value.constant)
            if seen.range is None:
                return torch.float32
            sizes.append(_ranges.magnitude(seen.range))
        # A small bias matters little, so only the least live tensor and the weight must be large.
        needed = [
            s
            for s, v in zip(sizes, site.tensors, strict=True)
            if s and (v.constant is None or v.rank > 1)
        ]
        scores = sizes[0] * sizes[1] if site.is_attention else 0
        fits = max([*sizes, scores]) <= _HALF_MOST and min(needed, default=1) >= _HALF_LEAST
        return torch.float16 if fits else torch.float32
