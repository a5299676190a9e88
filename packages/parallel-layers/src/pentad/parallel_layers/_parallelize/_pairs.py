"""Finds pairs: column-parallel and row-parallel layers with no communication in between.

It goes by the layers' order, sizes and usual names. A wrong guess costs only traffic, since
sharding propagation all-gathers wherever the model's code needs more than a shard.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import nn

from .._modules import base_of, features_of, is_transformers_model

_ATTENTION_INPUT = re.compile(
    r"(^|_)w?(q|k|v|qk|kv|qkv|query|key|value|c_attn)(_|$)", re.IGNORECASE
)
_MLP_INPUT = re.compile(r"(^|_)(gate|up)(_|$)")
_HEAD_ATTRIBUTES = {"head_dim", "head_size", "heads", "n_head", "n_heads", "num_heads"}


@dataclass
class Pair:
    """Layers that share an input, and the layer that takes what is made of their outputs.

    Attributes:
        columns: The first layers.
        row: The last layer.
        inside: The modules that may see hidden features.
        is_attention: Its hidden features are heads.
        bottlenecks: Low-rank layers in front of some columns, as in latent attention.
    """

    columns: list[nn.Module]
    row: nn.Module
    inside: list[nn.Module]
    is_attention: bool = False
    bottlenecks: list[nn.Module] = field(default_factory=list)


class _Linear(NamedTuple):
    """A layer that has no pair yet. `depth` counts the modules between it and their owner."""

    module: nn.Module
    name: str
    outputs: int
    inputs: int
    hint: str | None
    depth: int = 0


class PairFinder:
    """Pairs the linear layers of each module, and then what its children have left over.

    Args:
        hints: "colwise" or "rowwise" for the layers that a plan names.
        only_hinted: Leave all other layers out.
        excluded: Layers to leave out.

    Attributes:
        pairs: By the module whose `forward` runs them.
    """

    def __init__(
        self, hints: Mapping[nn.Module, str], only_hinted: bool, excluded: Collection[nn.Module]
    ) -> None:
        self.pairs: dict[nn.Module, list[Pair]] = {}
        self._hints, self._only_hinted, self._seen = hints, only_hinted, set(excluded)

    def visit(self, module: nn.Module, name: str = "") -> list[_Linear]:
        """Find the pairs in a module and below it, and return the layers that are left over."""
        if (module := base_of(module)) in self._seen:
            return []
        self._seen.add(module)
        if (features := features_of(module)) is not None:
            hint = self._hints.get(module)
            return [_Linear(module, name, *features, hint)] if hint or not self._only_hinted else []
        if isinstance(module, nn.MultiheadAttention):
            return []
        runs: list[list[_Linear]] = [[]]
        has_blocks = False
        for key, child in module.named_children():
            left = self.visit(child, name if key.isdigit() else key)
            runs[-1] += [layer for layer in left if layer.depth < 2 or layer.hint]
            if any(each in self.pairs for each in child.modules()):
                has_blocks |= isinstance(child, nn.ModuleList)
                runs.append([])
            elif (
                _is_sequential(module) and not left and any(p.ndim > 1 for p in child.parameters())
            ):
                runs.append([])
        if isinstance(module, nn.ModuleList | nn.ModuleDict):  # which are never called
            return [layer for run in runs for layer in run]
        left = []
        for run in runs:
            # Layers around a stack of blocks make the residual stream, which must stay whole.
            left += run if has_blocks and not self._only_hinted else self._pair(module, run)
        if is_transformers_model(module) and not self._only_hinted:
            return []
        return [layer._replace(depth=layer.depth + 1) for layer in left]

    def _pair(self, owner: nn.Module, layers: list[_Linear]) -> list[_Linear]:
        groups: list[tuple[list[_Linear], _Linear]] = []
        pending: list[_Linear] = []
        left: list[_Linear] = []
        if len(layers) > 1 and not _is_column(layers[0]) and all(map(_is_column, layers[1:])):
            layers = layers if _is_sequential(owner) else [*layers[1:], layers[0]]  # row first
        for layer in layers:
            if _is_sequential(owner) and not layer.hint:
                left += pending[:-1]
                pending = pending[-1:]
            if pending and _is_row(owner, layer, pending, len(layers), first=not groups):
                groups.append((pending, layer))
                pending = []
            elif layer.hint == "rowwise":
                left.append(layer)
            else:
                pending.append(layer)
        for layer in pending:  # as the third layer of a gated MLP, where it is defined last
            if groups and not _is_sequential(owner) and _joins(layer, *groups[-1]):
                groups[-1][0].append(layer)
            else:
                left.append(layer)
        if groups:
            self.pairs.setdefault(owner, []).extend(self._make(owner, *group) for group in groups)
        return left

    def _make(self, owner: nn.Module, columns: list[_Linear], row: _Linear) -> Pair:
        bottlenecks = [c.module for c in columns if any(_feeds(c, other, row) for other in columns)]
        columns = [column for column in columns if column.module not in bottlenecks]
        is_attention = len(columns) > 2 or any(_ATTENTION_INPUT.search(c.name) for c in columns)
        members = [layer.module for layer in (*columns, row)]
        inside = list(self._inside(owner, members))
        return Pair(members[:-1], row.module, inside, is_attention, bottlenecks)

    def _inside(self, owner: nn.Module, members: list[nn.Module]) -> Iterator[nn.Module]:
        children = list(owner.children())
        if _is_sequential(owner):
            places = [
                at for at, c in enumerate(children) if not set(members).isdisjoint(c.modules())
            ]
            children = children[places[0] : places[-1] + 1]
        for child in children:
            if not any(each in self.pairs for each in child.modules()):
                yield from child.modules()


def _is_sequential(module: nn.Module) -> bool:
    return type(module).forward is nn.Sequential.forward


def _is_column(layer: _Linear) -> bool:
    if layer.hint:
        return layer.hint == "colwise"
    return bool(_ATTENTION_INPUT.search(layer.name) or _MLP_INPUT.search(layer.name))


def _is_row(
    owner: nn.Module, layer: _Linear, pending: list[_Linear], count: int, first: bool
) -> bool:
    if layer.hint == "rowwise":
        return True
    chained = pending[-1].outputs in (layer.inputs, 2 * layer.inputs)
    if _is_sequential(owner) and not layer.hint:
        return chained
    if _is_column(layer) or all(column.outputs < layer.inputs for column in pending):
        return False
    if layer.outputs not in [column.inputs for column in pending]:  # not back to the model's width
        alone = count == 2 and not (layer.depth or pending[0].depth)
        return alone and chained and layer.inputs != pending[0].inputs
    # Of four layers in attention, whatever they are called, the first three are its inputs.
    four = first and count >= 4 and not _HEAD_ATTRIBUTES.isdisjoint(vars(owner))
    return not (four and len(pending) < 3 and pending[0].outputs == layer.inputs)


def _joins(layer: _Linear, columns: list[_Linear], row: _Linear) -> bool:
    fits = layer.inputs == columns[0].inputs and layer.outputs == row.inputs
    return layer.hint == "colwise" or (
        fits and (_is_column(layer) or layer.inputs != layer.outputs)
    )


def _feeds(first: _Linear, second: _Linear, row: _Linear) -> bool:
    """Whether the two are the factors of one projection, as `kv_a_proj` and `kv_b_proj` are."""
    stems = {layer.name.partition("_")[0] for layer in (first, second)}
    sizes = first.inputs == row.outputs != second.inputs and second.inputs <= first.outputs
    return sizes and stems in ({"q"}, {"kv"}) and not first.hint
