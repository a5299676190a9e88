"""Finds pairs: column-parallel and row-parallel layers with no communication in between."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import nn

from .._torch_compat import own_modules, own_parameters


class _PairPlan(NamedTuple):
    """Paths from a pair's owner. Attention has a `head_dim`, an MLP an `activation`."""

    columns: tuple[str, ...]
    row: str
    head_dim: str | None = None
    parts: int = 1
    activation: str | None = None


_PROJECTIONS = _PairPlan(("q_proj", "k_proj", "v_proj"), "o_proj", "head_dim")
_GATED = _PairPlan(("gate_proj", "up_proj"), "down_proj", activation="act_fn")
_BERT = _PairPlan(
    ("self.query", "self.key", "self.value"), "output.dense", "self.attention_head_size"
)
_BERT_MLP = _PairPlan(
    ("intermediate.dense",), "output.dense", activation="intermediate.intermediate_act_fn"
)

# By the name of a class in Transformers. Look-alikes are not guessed at: some mix their heads.
LLAMA_STYLE = ("Llama", "Mistral", "Qwen2", "Qwen3", "Gemma", "Gemma2", "Granite", "SmolLM3")
_PLANS = {
    **{f"{family}Attention": _PROJECTIONS for family in LLAMA_STYLE},
    **{f"{family}MLP": _GATED for family in LLAMA_STYLE},
    "GPT2Attention": _PairPlan(("c_attn",), "c_proj", "head_dim", parts=3),
    "GPT2MLP": _PairPlan(("c_fc",), "c_proj", activation="act"),
    "BertAttention": _BERT,
    "BertLayer": _BERT_MLP,
    "RobertaAttention": _BERT,
    "RobertaLayer": _BERT_MLP,
    "ViTAttention": _PROJECTIONS,
    "ViTMLP": _PairPlan(("fc1",), "fc2", activation="activation_fn"),
}
_ELEMENTWISE = (
    *(nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.GELU, nn.SiLU, nn.ELU, nn.Mish, nn.Hardswish),
    *(nn.Tanh, nn.Sigmoid, nn.Softplus, nn.Dropout, nn.Identity),
)
_ELEMENTWISE_FUNCTIONS = F.relu, F.gelu, F.silu, torch.relu, torch.tanh, torch.sigmoid


@dataclass
class Pair:
    """Layers that share an input, and the layer that takes what is made of their outputs.

    Attributes:
        columns: The first layers.
        row: The last layer.
        inside: The modules that may see hidden features.
        head_dim: The size of a head, if this is attention.
        parts: The number of projections that one column fuses.
        activation: The path from the owner to the activation, if that is not among its layers.
        structure: What the owner was made of when the pair was found.
    """

    columns: list[nn.Module]
    row: nn.Module
    inside: list[nn.Module]
    head_dim: int | None = None
    parts: int = 1
    activation: str | None = None
    structure: list[object] | None = None

    def is_intact(self, owner: nn.Module, structure: list[object]) -> bool:
        """Whether each hidden feature or head is still known to be treated on its own."""
        if self.activation and not _is_elementwise(_follow(owner, self.activation)):
            return False
        return self.structure in (None, structure)  # pickles of 0.1.0 have none

    @property
    def splits(self) -> tuple[str, str]:
        """The splits of the columns and of the row."""
        return ("heads", "merge") if self.head_dim else ("column", "row")

    @property
    def groups(self) -> int:
        """The number of key-value heads."""
        return min(map(out_features, self.columns)) // self.parts // (self.head_dim or 1)


def is_transposed(module: nn.Module) -> bool:
    """Whether this is GPT-2's linear layer, whose weight is `[in, out]`."""
    return type(module).__name__ == "Conv1D" and _from_transformers(module)


def out_features(module: Any) -> int:
    """The size of a linear layer's output."""
    return int(module.nf if is_transposed(module) else module.out_features)


def pairs_in(owner: nn.Module) -> Iterator[Pair]:
    """Yield the pairs that `owner.forward` runs."""
    if "forward" in vars(owner):
        return
    if type(owner).forward is nn.Sequential.forward:
        yield from _sequential_pairs(list(own_modules(owner).values()))
    elif plan := _plan_for(owner):
        *columns, row = (_follow(owner, path) for path in (*plan.columns, plan.row))
        head_dim = _follow(owner, plan.head_dim) if plan.head_dim else None
        if all(map(_is_plain_linear, (*columns, row))) and bool(head_dim) == bool(plan.head_dim):
            inside = list(owner.modules())[1:]
            yield Pair(columns, row, inside, head_dim, plan.parts, plan.activation)


def structure_of(owner: nn.Module) -> list[object]:
    """What a later change to a pair's owner would show in. Elementwise layers count as one kind."""
    found: list[object] = []
    for child in own_modules(owner).values():
        if child is None or _is_elementwise(child):
            found.append(None)
        else:
            below = () if type(owner).forward is nn.Sequential.forward else structure_of(child)
            found.append((child, type(child), vars(child).get("forward"), below))
    return found


def _is_elementwise(layer: Any) -> bool:
    if not isinstance(layer, nn.Module):
        return layer in _ELEMENTWISE_FUNCTIONS
    forward = getattr(layer.forward, "original", layer.forward)
    if getattr(forward, "__func__", None) is not type(layer).forward:
        return False
    known = type(layer) in _ELEMENTWISE or type(layer).__module__ == "transformers.activations"
    return known and not own_parameters(layer)


def _plan_for(owner: nn.Module) -> _PairPlan | None:
    if not _from_transformers(owner) or getattr(owner, "is_cross_attention", False):
        return None
    plan = _PLANS.get(type(owner).__name__)
    # Before version 5, attention reshaped by its configured number of heads.
    old = int(sys.modules["transformers"].__version__.partition(".")[0]) < 5
    return None if plan and plan.head_dim and old else plan


def _sequential_pairs(layers: list[Any]) -> Iterator[Pair]:
    start = None
    for index, layer in enumerate(layers):
        if not _is_plain_linear(layer):
            start = start if _is_elementwise(layer) else None
        elif start is None:
            start = index
        else:
            yield Pair([layers[start]], layer, layers[start : index + 1])
            start = None


def _is_plain_linear(module: Any) -> bool:
    if not (type(module) is nn.Linear or is_transposed(module)):
        return False
    return "forward" not in vars(module) and "weight" in own_parameters(module)


def _from_transformers(module: nn.Module) -> bool:
    return type(module).__module__.startswith("transformers.")


def _follow(value: Any, path: str) -> Any:
    for name in path.split("."):
        value = getattr(value, name, None)
    return value
