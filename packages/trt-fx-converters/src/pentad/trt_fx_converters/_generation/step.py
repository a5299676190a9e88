"""One step of a Transformers decoder as a function of its KV cache, which export can trace."""

from __future__ import annotations

import inspect
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers import cache_utils

from .._graph.kv_cache import UPDATE_CACHE

_KEYS_AND_VALUES = (cache_utils.DynamicLayer, cache_utils.DynamicSlidingWindowLayer)


class _Layer(cache_utils.CacheLayerMixin):
    """As long as the whole sequence may be. A sliding window is left to the model's mask."""

    is_compileable, is_sliding = True, False

    def __init__(self, keys: Tensor, values: Tensor, start: Tensor) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.stored, self.start, self.is_initialized = [keys, values], start, True
        self.keys, self.values = keys, values

    def lazy_initialization(self, key_states: Tensor, value_states: Tensor) -> None:
        """It starts with its memory."""

    def update(
        self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        pairs = zip(self.stored, (key_states, value_states), strict=True)
        self.stored = [UPDATE_CACHE(cache, new.to(cache.dtype), self.start) for cache, new in pairs]
        self.keys, self.values = self.stored
        return self.keys, self.values

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self.get_max_length(), 0

    def get_seq_length(self) -> Any:
        return self.start

    def get_max_length(self) -> int:
        return self.stored[0].shape[2]


class Step(torch.nn.Module):
    """Feeds the tokens from position `start` on, and gives some logits and the new caches.

    `attention_mask` is true where the cache holds a real token, the new ones included.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        # A wrapper, such as PEFT's, passes on keywords that it does not list.
        inner = (each for each in model.modules() if isinstance(each, transformers.PreTrainedModel))
        self.accepts = set(inspect.signature(next(inner, model).forward).parameters)
        self.cache_name = "cache" if "cache" in self.accepts else "past_key_values"

    def forward(
        self,
        input_ids: Tensor,
        position_ids: Tensor,
        attention_mask: Tensor,
        start: Tensor,
        logits_at: Tensor,
        caches: list[Tensor],
    ) -> tuple[Tensor, ...]:
        layers = [_Layer(*caches[i : i + 2], start=start[0]) for i in range(0, len(caches), 2)]  # type: ignore[misc]
        optional = {"position_ids": position_ids, "logits_to_keep": logits_at}
        options: dict[str, Any] = {k: v for k, v in optional.items() if k in self.accepts}
        options[self.cache_name] = transformers.Cache(layers=[*layers])
        logits = self.model(
            input_ids, attention_mask=attention_mask, use_cache=True, **options
        ).logits
        logits = logits if "logits_to_keep" in self.accepts else logits[:, logits_at]
        return logits, *(each for layer in layers for each in layer.stored)

    def empty_caches(self, batch: int, length: int) -> list[Tensor]:
        """Keys and values by turns, shaped as the model's own cache shows."""
        tokens = torch.zeros(1, 2, dtype=torch.long, device=self.model.device)
        with torch.no_grad():
            cache = self.model(tokens, attention_mask=tokens + 1, use_cache=True).get(
                self.cache_name
            )
        layers = getattr(cache, "layers", [cache])
        others = {type(each).__name__ for each in layers if type(each) not in _KEYS_AND_VALUES}
        if others or not layers or any(each.keys is None for each in layers):
            raise ValueError(
                f"{type(self.model).__name__} keeps {', '.join(sorted(others)) or 'unused layers'} "
                "between tokens, and causal_lm needs a cache of keys and values in every layer"
            )
        found = [each for layer in layers for each in (layer.keys, layer.values)]
        return [each.new_zeros(batch, each.shape[1], length, each.shape[3]) for each in found]
