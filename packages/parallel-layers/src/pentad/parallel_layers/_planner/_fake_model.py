"""Makes a copy of a model that has shapes and no memory, and a batch for it."""

import copy
import itertools
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from .. import _checks
from .._modules import features_of, is_from, is_transformers_model
from .._parallelize import grid_of


def model_from(source: Any) -> nn.Module:
    """The model itself, or one on the meta device from a Transformers configuration."""
    if isinstance(source, nn.Module):
        if grid_of(source) is not None:
            raise ValueError("the model is on a grid; pass it before parallelize, or its config")
        return source
    is_path = isinstance(source, str | os.PathLike)
    if not is_path and not is_from("transformers", source):
        raise TypeError(
            f"model is a {type(source).__name__}; pass a module, a Transformers configuration, or "
            "the path of a config.json"
        )
    if is_path and not (source := Path(source).expanduser()).exists():
        raise FileNotFoundError(f"{source} does not exist; pass a config.json, or its folder")
    import transformers

    config = transformers.AutoConfig.from_pretrained(source) if is_path else copy.deepcopy(source)
    kind = getattr(transformers, next(iter(config.architectures or ()), ""), None)
    auto = "AutoModelForSeq2SeqLM" if config.is_encoder_decoder else "AutoModelForCausalLM"
    with torch.device("meta"):
        model: nn.Module = (kind or getattr(transformers, auto).from_config)(config)
    return model


def fake_copy(model: nn.Module, dtype: torch.dtype, fake_mode: Any) -> nn.Module:
    """A copy in training mode whose tensors are fake CPU tensors, with parameters in `dtype`."""
    fakes: dict[int, Any] = {}
    with fake_mode:
        for buffer in model.buffers():
            fakes[id(buffer)] = torch.empty(buffer.shape, dtype=buffer.dtype, device="cpu")
        for old in model.parameters():
            own = dtype if old.is_floating_point() else old.dtype
            new = torch.empty(old.shape, dtype=own, device="cpu")
            fakes[id(old)] = nn.Parameter(new, old.requires_grad)
    twin = copy.deepcopy(model, fakes).train()
    for part in filter(is_transformers_model, twin.modules()):
        part.config.use_cache = False  # type: ignore[union-attr]
        for module in part.modules():  # the planner's own option decides
            if getattr(module, "gradient_checkpointing", False):
                vars(module)["gradient_checkpointing"] = False
    return twin


def balanced_experts(
    module: Any, x: torch.Tensor, chosen: torch.Tensor, weights: torch.Tensor
) -> torch.Tensor:
    """Costs what Transformers' fused experts do, without looking at the routing."""
    up, down = (stack[0] for stack in module.parameters() if stack.ndim == 3)
    if getattr(module, "is_transposed", False):
        up, down = up.T, down.T
    hidden = F.linear(x.repeat(chosen.shape[1], 1), up)
    hidden = module._apply_gate(hidden) if module.has_gate else module.act_fn(hidden)
    rows = F.linear(hidden, down) * weights.reshape(-1, 1)
    return rows.view(-1, *x.shape).sum(0).to(x.dtype)


def blocks_of(module: nn.Module) -> list[list[nn.Module]]:
    """The outermost stacks of repeated blocks, which FSDP and checkpointing take one by one."""
    children = [child for child in module.children() if list(child.parameters())]
    composite = [child for child in children if list(child.children())]
    if isinstance(module, nn.ModuleList | nn.Sequential) and composite:
        return [composite]
    return [stack for child in children for stack in blocks_of(child)]


def one_example(model: Any, seq_len: int, inputs: Any) -> dict[Any, torch.Tensor]:
    """The model's arguments for a batch of one. None stands for the positional argument."""
    if isinstance(inputs, torch.Tensor):
        inputs = {None: inputs}
    if inputs is not None:
        if not isinstance(inputs, Mapping):
            raise TypeError(
                f"inputs is a {type(inputs).__name__}; pass a tensor, or a dict of them"
            )
        for name, value in inputs.items():
            _checks.tensor(f"inputs[{name!r}]", value)
        return {name: value[:1] for name, value in inputs.items()}
    ids = torch.ones(1, seq_len, dtype=torch.int64, device="cpu")
    if (main := getattr(model, "main_input_name", None)) == "input_ids":
        wanted = {
            "input_ids": True,
            "decoder_input_ids": model.config.is_encoder_decoder,
            "labels": model.get_output_embeddings() is not None,
        }
        return {name: ids for name, is_wanted in wanted.items() if is_wanted}
    first = next(m for m in model.modules() if list(m.parameters(recurse=False)))
    if main is None and isinstance(first, nn.Embedding):
        return {None: ids}
    if main is None and isinstance(first, nn.MultiheadAttention) and first.batch_first:
        return {None: torch.zeros(1, seq_len, first.embed_dim, device="cpu")}
    if main is None and (features := features_of(first)) is not None:
        return {None: torch.zeros(1, seq_len, features.inputs, device="cpu")}
    raise ValueError(
        f"the shapes of a {type(model).__name__}'s inputs do not follow from seq_len; pass an "
        "example batch as inputs="
    )


def prime_batch_size(model: nn.Module, example: Mapping[Any, torch.Tensor]) -> int:
    """A prime that divides no other size, so that it shows which tensors grow with the batch."""
    tensors = (*model.parameters(), *model.buffers(), *example.values())
    sizes = {size + near for t in tensors for size in t.shape for near in (-1, 0, 1)} - {0}
    primes = (n for n in itertools.count(11) if all(n % d for d in range(2, math.isqrt(n) + 1)))
    return next(prime for prime in primes if all(size % prime for size in sizes))
