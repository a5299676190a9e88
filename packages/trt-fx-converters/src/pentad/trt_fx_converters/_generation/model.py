"""An engine that generates text."""

from __future__ import annotations

import json
import os
import threading
from typing import Any

import torch

from .._engine import file
from .._engine.evaluated import EvaluatedEngine
from .._engine.module import Engine
from .._network import Network


class CausalLM(Engine):
    """A language model's engine with its KV cache, from `causal_lm` or `load`.

    Attributes:
        max_length: the most tokens in a sequence, the prompt and its padding included.
        max_batch: the most sequences at once, beams included.
        generation_config: the model's defaults for `generate`. `save` keeps changes to them.
    """

    def __init__(self, _contents: file.Contents) -> None:
        import transformers

        super().__init__(_contents)
        about = _contents.generation
        assert about is not None
        self.generation_config = transformers.GenerationConfig.from_dict(about["generation_config"])
        self._about, self._generating = about, threading.Lock()

    @property
    def max_length(self) -> int:
        return int(self._about["max_length"])

    @property
    def max_batch(self) -> int:
        return int(self._about["max_batch"])

    @property
    def device(self) -> torch.device:
        """Where `generate` runs, unless the tokens are on another GPU."""
        if isinstance(self, EvaluatedEngine) or not torch.cuda.is_available():
            return torch.device("cpu")
        return torch.device("cuda", torch.cuda.current_device())

    def generate(
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor | None = None, **options: Any
    ) -> Any:
        """Transformers' `generate`, with its options and its results, from an empty cache.

        Args:
            input_ids: `[batch, length]`, on any device. Pad a batch on the left.
            attention_mask: 0 at the padding.
            **options: such as `max_new_tokens`, `do_sample`, `eos_token_id` and `streamer`.

        Raises:
            ValueError: the call goes past `max_length` or `max_batch`, or needs the model itself.
        """
        from .driver import Driver, check_length, check_options

        if not isinstance(input_ids, torch.Tensor) or input_ids.dim() != 2:
            raise TypeError(
                "input_ids must be a tensor of (batch, length): call "
                "generate(**tokenizer(text, return_tensors='pt'))"
            )
        check_options(options.get("generation_config") or self.generation_config, options)
        if options.get("max_new_tokens") is not None:
            check_length(input_ids.shape[1] + options["max_new_tokens"], self.max_length)
        device = input_ids.device if input_ids.device.type == self.device.type else self.device
        with self._generating:
            self.reset()
            driver: Any = Driver(self, self._about, device)
            options = {**options, "attention_mask": attention_mask, "use_cache": False}
            return driver.generate(input_ids, **options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file, which `load` reads without the model."""
        self._about["generation_config"] = json.loads(self.generation_config.to_json_string())
        super().save(path)

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], *, runtime_cache: str | os.PathLike[str] | None = None
    ) -> CausalLM:
        """As `pentad.trt_fx_converters.load`, but refuses any other kind of engine."""
        engine = load(path, runtime_cache=runtime_cache)
        if not isinstance(engine, CausalLM):
            raise ValueError(f"{path} holds an engine, but not one that causal_lm made")
        return engine

    def extra_repr(self) -> str:
        return f"{self._about['model']}, max_length={self.max_length}, max_batch={self.max_batch}"

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_generating": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({**state, "_generating": threading.Lock()})


class EvaluatedLM(EvaluatedEngine, CausalLM):
    """What `runtime="evaluator"` gives."""

    @property
    def network(self) -> Network:
        return self._network


def load(
    path: str | os.PathLike[str], *, runtime_cache: str | os.PathLike[str] | None = None
) -> Engine:
    """Reads a file that `Engine.save` wrote. No GPU is needed until the engine is called.

    One that `causal_lm` made comes back as a `CausalLM`. The file holds no pickle, but a plan is
    GPU code: load only those that you trust. `runtime_cache` sets the attribute of that name.

    Raises:
        ValueError: the file is truncated, damaged, of a later format, or no engine file.
    """
    contents = file.read(path)
    engine = Engine(contents) if contents.generation is None else CausalLM(contents)
    engine.runtime_cache = runtime_cache
    return engine
