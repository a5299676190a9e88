"""Builds the engine of a language model."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterable
from typing import Any

from .. import _convert
from .._engine.build import build, check_settings
from .._engine.evaluated import check_runtime
from .._engine.module import Engine
from .._engine.targets import Target
from .._precision import Precision
from .model import CausalLM, EvaluatedLM

_USUAL_PROMPT = 256
_SHORTEST = 4  # Tracing needs an example with axes longer than 1, and shorter than the cache.


def causal_lm(
    model: Any,
    max_length: int,
    max_batch: int = 1,
    precision: Precision = None,
    *,
    calibration: Iterable[Any] | None = None,
    runtime: str = "tensorrt",
    progress: bool = False,
    workspace: int | None = None,
    optimization_level: int | None = None,
    target: Target = None,
) -> CausalLM:
    """Builds one engine that generates text from a Transformers model, over a KV cache.

    It has a profile for prompts and one for single tokens. The logits of a padded prompt and of one
    step are first checked against the model's own. The other arguments are those of `build`.

    Args:
        model: from `AutoModelForCausalLM`, in `eval()` mode. It is not changed.
        max_length: the most tokens in a sequence, the prompt included.
        max_batch: the most sequences at once.
        precision: as in `convert`. Under any, a float32 model's cache and embeddings are in 16
            bits.
        calibration: token ids, or a tokenizer's results. Weights alone need none: the model then
            writes a sample of its own.
        runtime: "evaluator" builds the engine too, but computes its network on the CPU.

    Raises:
        ValueError: the model keeps something other than keys and values, or fails the check.
        UnsupportedError: as `convert` does.
    """
    from . import conversion

    check_runtime(runtime)
    for name, value, least in (("max_length", max_length, _SHORTEST), ("max_batch", max_batch, 1)):
        if not isinstance(value, int) or value < least:
            raise ValueError(f"{name}={value!r} must be a whole number, at least {least}")
    _convert.check_options(precision, None if calibration is None else ())
    check_settings(workspace, optimization_level, target)

    network = conversion.convert(model, max_length, max_batch, precision, calibration)
    profiles: list[dict[str, Any]] = [
        {
            "input_ids": ((1, least), (max_batch, min(usual, most)), (max_batch, most)),
            "logits_at": ((1,), (1,), (1,)),
        }
        # Were a step's length fixed at 1, the builder would store the weights again for it.
        for least, usual, most in ((1, 1, 2), (3, _USUAL_PROMPT, max_length))
    ]
    contents = build(
        network,
        progress=progress,
        workspace=workspace,
        optimization_level=optimization_level,
        target=target,
        profiles=profiles,
    )._contents
    about = {
        "model": model.name_or_path or type(model).__name__,
        "vocab_size": model.get_input_embeddings().weight.shape[0],
        "max_length": max_length,
        "max_batch": max_batch,
        "generation_config": json.loads(model.generation_config.to_json_string()),
    }
    contents = dataclasses.replace(contents, generation=about)
    return CausalLM(contents) if runtime == "tensorrt" else EvaluatedLM(Engine(contents), network)
