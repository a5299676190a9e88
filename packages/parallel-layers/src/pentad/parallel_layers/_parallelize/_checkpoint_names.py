"""Translates the names in a checkpoint as Transformers would, which renames and fuses layers."""

import importlib
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from .._modules import is_transformers_model


class Place(NamedTuple):
    """Where a saved tensor belongs.

    Attributes:
        name: The model's tensor.
        expert: Its index along the first dimension, if the model stacks what was saved apart.
        section: Its place among `sections` of one size, which are joined along `dim`.
    """

    name: str
    expert: int | None = None
    section: int = 0
    sections: int = 1
    dim: int = 0

    def box(self, shape: Sequence[int]) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The start and the shape of its part, in a tensor of `shape`."""
        start, size = [0] * len(shape), list(shape)
        if self.expert is not None:
            start[0], size[0] = self.expert, 1
        if self.sections > 1:
            size[self.dim] //= self.sections
            start[self.dim] = self.section * size[self.dim]
        return tuple(start), tuple(size)


def translator(model: Any, names: Collection[str]) -> Callable[[str], Place | None]:
    """A function that finds the place of a saved name among the model's `names`."""
    prefix, transforms = f"{getattr(model, 'base_model_prefix', '')}.", _transforms(model)

    def known(key: str) -> str | None:
        return next((n for n in (key, prefix + key, key.removeprefix(prefix)) if n in names), None)

    def translate(key: str) -> Place | None:
        if key in names:
            return Place(key)
        for each in transforms:
            if not getattr(each, "operations", None):
                key = each.rename_source_key(key)[0]
        if name := known(key):
            return Place(name)
        for each in filter(_stacks_experts, transforms):
            fused, pattern = each.rename_source_key(key)
            if pattern is not None and (name := known(fused)):
                expert, parts = int(re.findall(r"\.(\d+)\.", key)[-1]), each.source_patterns
                return Place(
                    name, expert, parts.index(pattern), len(parts), each.operations[-1].dim
                )
        return None

    return translate


def _transforms(model: Any) -> list[Any]:
    if not is_transformers_model(model):
        return []
    try:
        mapping = importlib.import_module("transformers.conversion_mapping")
        return list(mapping.get_model_conversion_mapping(model))
    except (ImportError, AttributeError):  # releases before 5 keep their names
        return []


def _stacks_experts(transform: Any) -> bool:
    """Other transforms change values, and what they would make is reported as missing."""
    steps: list[Any] = getattr(transform, "operations", None) or []
    kinds = [type(step).__name__ for step in steps]
    return kinds in (["MergeModulelist"], ["MergeModulelist", "Concatenate"]) and steps[0].dim == 0
