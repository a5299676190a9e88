"""An engine as a model that Transformers' `generate` can drive."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.modeling_outputs import CausalLMOutput

from . import inputs

# These need the model's insides, a second cache, or the logits of several positions at once.
_NEED_THE_MODEL = (
    "assistant_model",
    "cache",
    "inputs_embeds",
    "output_attentions",
    "output_hidden_states",
    "past_key_values",
    "prompt_lookup_num_tokens",
)


class Driver(transformers.PreTrainedModel, transformers.GenerationMixin):
    """Serves one call of `generate`, with `use_cache=False`.

    Each step is then handed whole sequences, and runs only the tokens that the cache lacks. So
    no way of decoding can leave the cache out of step with the text.
    """

    def __init__(self, engine: Any, about: Mapping[str, Any], device: torch.device) -> None:
        super().__init__(
            transformers.PretrainedConfig.from_dict({"vocab_size": about["vocab_size"]})
        )
        self.generation_config = engine.generation_config
        self._run: Callable[..., Tensor] = engine.forward
        self._state: Callable[[], Any] = lambda: engine.state
        self._limits, self._device = (engine.max_batch, engine.max_length), device
        self._cached: Tensor | None = None  # the tokens, with -1 for padding

    @property
    def device(self) -> torch.device:
        return self._device

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        use_cache: bool | None = None,
        return_dict: bool | None = None,
    ) -> CausalLMOutput:
        (batch, length), (most_rows, longest) = input_ids.shape, self._limits
        if batch > most_rows:
            raise ValueError(
                f"there are {batch} sequences, beams included, but the engine has "
                f"max_batch={most_rows}: pass fewer, or call causal_lm with a larger max_batch"
            )
        check_length(length + 1, longest)
        tokens = input_ids.to(self._device)
        mask = (
            torch.ones_like(tokens) if attention_mask is None else attention_mask.to(self._device)
        )
        if mask.shape != tokens.shape or not length:
            raise ValueError(
                f"input_ids has shape {tuple(tokens.shape)} and attention_mask "
                f"{tuple(mask.shape)}, but both must be (batch, length), with at least one token"
            )
        text = tokens.masked_fill(mask == 0, -1)
        start = self._resume(text)
        if not start and not 0 <= tokens.min() <= tokens.max() < self.config.vocab_size:
            raise ValueError(
                f"input_ids holds ids from {tokens.min()} to {tokens.max()}, but the model has "
                f"{self.config.vocab_size} tokens: use its own tokenizer"
            )
        logits: Any = self._run(*inputs.for_step(tokens, mask, start, longest))
        self._cached = text
        return CausalLMOutput(logits=logits)

    def _resume(self, text: Tensor) -> int:
        """How many leading tokens the cache holds, once its rows follow the beams."""
        cached = self._cached
        if cached is None or len(cached) != len(text) or cached.shape[1] >= text.shape[1]:
            return 0
        prefix = text[:, : cached.shape[1]]
        if not torch.equal(prefix, cached):
            found, parents = (prefix[:, None] == cached).all(2).max(1)
            if not found.all():
                return 0
            for name, each in self._state().items():
                if name.startswith(inputs.CACHE):
                    each[: len(text)] = each[parents]
        return cached.shape[1]


def check_length(length: int, longest: int) -> None:
    if length > longest:
        raise ValueError(
            f"the prompt and the new tokens come to {length}, but the engine has "
            f"max_length={longest}: ask for fewer, or call causal_lm with a larger max_length"
        )


def check_options(defaults: Any, options: Mapping[str, Any]) -> None:
    for name, unset in (*((each, False) for each in _NEED_THE_MODEL), ("guidance_scale", 1)):
        value = options.get(name, getattr(defaults, name, None))
        if value is not None and not (isinstance(value, int | float) and value == unset):
            raise ValueError(
                f"{name} needs the model itself: an engine takes tokens, keeps its own cache, and "
                "gives the next token's logits alone"
            )
