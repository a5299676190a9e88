"""From a Transformers decoder to a network over a KV cache, checked against the model."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _convert, _quality, _trt
from .._errors import TRAINING_MODE
from .._evaluator import evaluate
from .._graph import program as programs
from .._graph import tracing
from .._graph.kv_cache import UPDATE_CACHE
from .._graph.program import Program
from .._lowering.dtypes import HALVES
from .._network import Network
from .._precision import Precision, quality_limit, quantization_of
from .._torch_compat import ValueRanges, expression
from . import inputs, samples
from .step import Step

aten = torch.ops.aten

_CHECKED_TOKENS = 6
_MOST_RANKED_LOGITS = 256  # of one piece of calibration data


def convert(
    model: Any,
    max_length: int,
    max_batch: int,
    precision: Precision,
    calibration: Iterable[Any] | None,
) -> Network:
    _check_model(model, max_length)
    step, settings = Step(model), quantization_of(precision)
    tokens, mask = _padded_sample(model, min(max_batch, 2), min(max_length, _CHECKED_TOKENS))
    expected = _own_logits(step, tokens, mask)
    _check_step(step, tokens, mask, max_length, expected)

    program = _program(step, tokens, mask, max_length, max_batch)
    if model.dtype == torch.float32 and precision is not None:
        _narrow(program, HALVES.get(str(precision), torch.float16))
    _convert.check_keep(program, precision)
    pieces = None
    if settings is not None:
        if calibration is None:
            calibration = [samples.written_by(model, samples.ROWS, min(max_length, samples.LENGTH))]
        pieces = [
            inputs.for_step(row, row >= 0, 0, max_length, min(row.shape[1], _MOST_RANKED_LOGITS))
            for row in samples.rows_of(calibration, max_length)
        ]
    network = _convert.lower(program, precision, pieces, carries_state=False).network
    network._name_outputs(["logits"])

    actual = _stepwise(lambda *given: evaluate(network, *given)[0], tokens, mask, max_length)
    network.reset()
    error = _quality.ratio(*_quality.centred_squares(actual, expected))
    if precision is None and not error <= _tolerance(model):
        raise RuntimeError(f"the network's logits differ from the model's by {error:.3g}")
    if not error <= 2 * quality_limit(settings):  # on so few tokens, the limit itself is too near
        warnings.warn(
            f"with precision={precision!r} the logits differ from the model's by {error:.3g} of "
            "their spread, so the text will be poor: try 'bf16', or keep more layers in float",
            stacklevel=3,
        )
    return network


def _check_model(model: Any, max_length: int) -> None:
    name, config = type(model).__name__, getattr(model, "config", None)
    if config is None or not hasattr(model, "generate") or config.is_encoder_decoder:
        raise TypeError(f"{name} is no causal language model: load one with AutoModelForCausalLM")
    if model.training:
        raise ValueError(f"{name} is {TRAINING_MODE}")
    tracing.check_unsharded(model)
    if not _trt.HAS_KV_CACHE:
        raise RuntimeError(f"{_trt.FLAVOUR} {_trt.VERSION} lacks the KV-cache layer of 10.15")
    text = config.get_text_config()
    rope = getattr(text, "rope_parameters", None) or {}
    limit = None if rope else getattr(text, "max_position_embeddings", None)
    if rope.get("rope_type") == "longrope":  # Past this, the whole cache would be computed anew.
        limit = rope["original_max_position_embeddings"]
    if limit is not None and max_length > limit:
        raise ValueError(f"max_length={max_length}, but {name}'s positions serve at most {limit}")


def _padded_sample(model: Any, rows: int, length: int) -> tuple[Tensor, Tensor]:
    tokens = samples.written_by(model, rows, length)
    mask = torch.ones_like(tokens)
    mask[-1, : int(length > 3)] = 0
    return tokens, mask


def _own_logits(step: Step, tokens: Tensor, mask: Tensor) -> Tensor:
    """After the last two tokens, from the model with no cache."""
    ids, positions, *_ = (
        x.to(step.model.device) for x in inputs.for_step(tokens, mask, 0, mask.shape[1])
    )
    options = {"position_ids": positions} if "position_ids" in step.accepts else {}
    with torch.no_grad():
        output = step.model(ids, attention_mask=mask.to(ids.device), use_cache=False, **options)
    logits: Tensor = output.logits[:, -2:].cpu()
    return logits


def _stepwise(run: Callable[..., Tensor], tokens: Tensor, mask: Tensor, length: int) -> Tensor:
    """The same logits, from a prompt and then one step."""
    prompt = run(*inputs.for_step(tokens[:, :-1], mask[:, :-1], 0, length))
    return torch.cat([prompt, run(*inputs.for_step(tokens, mask, tokens.shape[1] - 1, length))], 1)


def _tolerance(model: Any) -> float:
    return 1e-3 if model.dtype.itemsize >= 4 else 0.15


def _check_step(step: Step, tokens: Tensor, mask: Tensor, length: int, expected: Tensor) -> None:
    caches: Sequence[Tensor] = step.empty_caches(len(tokens), length)

    def run(*given: Tensor) -> Tensor:
        nonlocal caches
        logits, *caches = step(*(each.to(step.model.device) for each in given), caches)
        result: Tensor = logits.cpu()
        return result

    problem = f"{type(step.model).__name__} does not work over a static KV cache"
    try:
        with torch.no_grad():
            actual = _stepwise(run, tokens, mask, length)
    except (AttributeError, IndexError, RuntimeError, TypeError) as error:
        raise ValueError(f"{problem}: {error}") from error
    difference = _quality.ratio(*_quality.centred_squares(actual, expected))
    if not difference <= _tolerance(step.model):
        raise ValueError(f"{problem}: its logits change by {difference:.3g} of their spread")


def _program(step: Step, tokens: Tensor, mask: Tensor, max_length: int, max_batch: int) -> Program:
    dim, device = torch.export.Dim, step.model.device
    # Tracing takes an axis that is at most 2 long to be exactly 2, so the bound is set afterwards.
    rows = {0: dim("batch", min=1, max=max(max_batch, 3))} if max_batch > 1 else {}
    both = {**rows, 1: dim("length", min=1, max=max_length)}
    caches = step.empty_caches(len(tokens), max_length)
    given = inputs.for_step(tokens[:, :-1], mask[:, :-1], 0, max_length, logits=2)
    example = (*(each.to(device) for each in given), caches)
    kept = {0: dim("logits", min=1, max=max_length)}
    shapes: Any = (both, both, rows, {}, kept, [rows] * len(caches))
    names = [f"{inputs.CACHE}{i // 2}.{('keys', 'values')[i % 2]}" for i in range(len(caches))]
    exported = tracing.export(step, example, shapes)
    if rows:
        batch = exported.graph.find_nodes(op="placeholder")[-1].meta["val"].shape[0]
        exported.range_constraints[expression(batch)] = ValueRanges(1, max_batch)
    return programs.read(exported, example, returned_state=names)


def _narrow(program: Program, dtype: torch.dtype) -> None:
    """Keeps the cache in the type that attention runs in, so that no step casts all of it.

    The embeddings are stored in that type too, and so a head that is tied to them shares them.
    """
    for node in program.graph.find_nodes(op="call_function", target=aten.embedding.default):
        node.meta["stored_as"] = dtype
    for node, state in program.state.items():
        if state.initial is None and state.final.target is UPDATE_CACHE:
            program.state[node] = state._replace(port=dataclasses.replace(state.port, dtype=dtype))
