"""Token sequences to calibrate and check a decoder on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

ROWS, LENGTH = 8, 96


def written_by(model: Any, rows: int, length: int) -> Tensor:
    """Text that the model samples itself, which is real enough and needs no tokenizer."""
    generator = torch.Generator().manual_seed(0)
    tokens = torch.randint(
        model.config.get_text_config().vocab_size, (rows, 1), generator=generator
    )
    options = {"do_sample": True, "top_k": 50, "min_length": length, "max_length": length}
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        ones = torch.ones_like(tokens).to(model.device)
        config = type(model.generation_config)(**options, pad_token_id=0, eos_token_id=[])
        written: Tensor = model.generate(tokens.to(model.device), config, attention_mask=ones)
    return written.cpu()


def rows_of(calibration: Iterable[Any], longest: int) -> Iterator[Tensor]:
    """Each sequence as `[1, length]`, without its padding, in pieces that fit the cache."""
    if isinstance(calibration, Mapping | Tensor):
        calibration = [calibration]
    for item in calibration:
        if isinstance(item, Mapping):
            item = item["input_ids"], item.get("attention_mask")
        tokens, mask, *_ = (*item, None) if isinstance(item, tuple | list) else (item, None)
        if not isinstance(tokens, Tensor) or tokens.is_floating_point():
            raise TypeError(
                "calibration must hold token ids, as tokenizer(text, return_tensors='pt') gives, "
                f"not {getattr(tokens, 'dtype', type(tokens).__name__)}"
            )
        tokens = torch.atleast_2d(tokens).cpu()
        kept = torch.ones_like(tokens) if mask is None else torch.atleast_2d(mask).cpu()
        for row, real in zip(tokens, kept, strict=True):
            yield from (each[None] for each in row[real != 0].split(longest) if len(each))
