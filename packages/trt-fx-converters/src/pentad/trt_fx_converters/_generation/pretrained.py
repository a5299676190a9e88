"""What the command line asks of Transformers: a model by name, and text in and out."""

from __future__ import annotations

from typing import Any

import torch
import transformers

from .model import CausalLM

_USUAL_LENGTH = 2048


def load_model(name: str) -> Any:
    """In float32, so that any `precision` applies to it."""
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()


def usual_length(model: Any) -> int:
    limit = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    return min(_USUAL_LENGTH, limit or _USUAL_LENGTH)


def print_text(
    engine: CausalLM, prompt: str, tokenizer_name: str | None, chat: bool, **options: Any
) -> None:
    """Streams the new text to the standard output."""
    name = tokenizer_name or engine._about["model"]
    try:
        tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
    except (OSError, ValueError) as error:
        raise ValueError(
            f"{name} has no tokenizer, so name one with --tokenizer: {error}"
        ) from error
    if chat:
        turn = [{"role": "user", "content": prompt}]
        prompt = tokenizer.apply_chat_template(turn, add_generation_prompt=True, tokenize=False)
    tokens = tokenizer(prompt, add_special_tokens=not chat, return_tensors="pt").input_ids
    streamer = transformers.TextStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True)
    engine.generate(tokens.long(), torch.ones_like(tokens), streamer=streamer, **options)
