"""Reads a plan in Transformers' patterns and words."""

from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

from torch import nn

from .._modules import base_modules, expert_count, features_of, is_transformers_model

# The style that each word stands for here. None leaves a module as it would be without the word.
_WORDS = {
    **dict.fromkeys(("colwise", "packed_colwise", "local_colwise"), "colwise"),
    **dict.fromkeys(("rowwise", "packed_rowwise", "local_rowwise"), "rowwise"),
    **dict.fromkeys(("colwise_gather_output", "colwise_rep"), "colwise_gather_output"),
    **dict.fromkeys(("rowwise_split_input", "rowwise_rep"), "rowwise_split_input"),
    **dict.fromkeys(("replicate", "replicated_with_grad_allreduce", "mla_kv_a_proj"), "replicate"),
    **dict.fromkeys(("sequence_parallel", "grouped_gemm", "moe_tp_experts", "ep_dispatch_experts")),
    "embedding_rowwise": "rowwise",
    "embedding_colwise": "colwise",
}


def own_hints(model: nn.Module) -> dict[nn.Module, str]:
    """The layers that Transformers' own plans pair. What those gather, we may not need to."""
    hints = {}
    for root, pattern, word in _own_entries(model):
        if (style := _WORDS.get(word)) in ("colwise", "rowwise"):
            hints.update(dict.fromkeys(_matches(root, pattern), str(style)))
    return hints


def read_plan(model: nn.Module, tp_plan: Any) -> dict[nn.Module, str]:
    """The style of each module that a user's plan names."""
    if not isinstance(tp_plan, Mapping):
        raise TypeError(
            f"tp_plan is a {type(tp_plan).__name__}; pass a dict from patterns of module names to "
            "words such as 'colwise', or leave it out"
        )
    roots = [model, *filter(is_transformers_model, model.modules())]
    # A model's own plan names layers that only some of its configurations have.
    own = {(pattern, word) for _, pattern, word in _own_entries(model)}
    styles = {}
    for pattern, word in tp_plan.items():
        if not isinstance(word, str) or (word not in _WORDS and (pattern, word) not in own):
            raise ValueError(f"tp_plan has {word!r} for {pattern!r}; use one of {list(_WORDS)}")
        found = next(filter(None, (list(_matches(root, pattern)) for root in roots)), [])
        if not found and (pattern, word) not in own:
            names = [name for name, module in base_modules(model) if features_of(module)]
            raise ValueError(
                f"tp_plan's pattern {pattern!r} matches no module; its linear layers have names "
                f"such as {names[:3]}, and * stands for one part of a name"
            )
        if (style := _WORDS.get(word)) is not None:
            shardable = [module for module in found if style == "replicate" or _can_shard(module)]
            if len(shardable) < len(found) and (pattern, word) not in own:
                raise ValueError(
                    f"tp_plan has {word!r} for {pattern!r}, which is a {type(found[0]).__name__}; "
                    "name linear layers and embeddings"
                )
            styles.update(dict.fromkeys(shardable, style))
    return styles


def _can_shard(module: nn.Module) -> bool:
    kinds = nn.Embedding | nn.MultiheadAttention
    return isinstance(module, kinds) or bool(features_of(module) or expert_count(module))


def _own_entries(model: nn.Module) -> Iterator[tuple[nn.Module, str, str]]:
    for root in filter(is_transformers_model, model.modules()):
        for pattern, word in (getattr(root, "_tp_plan", None) or {}).items():
            yield root, pattern, word


def _matches(root: nn.Module, pattern: str) -> Iterator[nn.Module]:
    """The modules that a pattern names, itself or by one of its parameters."""
    parts = str(pattern).split(".")
    for name, module in base_modules(root):
        path = name.split(".") if name else []
        if len(path) in (len(parts), len(parts) - 1) and all(map(fnmatchcase, path, parts)):
            own = (key for key, _ in module.named_parameters(recurse=False))
            if len(path) == len(parts) or any(fnmatchcase(key, parts[-1]) for key in own):
                yield module
