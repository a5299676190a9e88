"""TorchMetrics' text metrics."""

from __future__ import annotations

import functools
from typing import Any

from pentad import metrics as native
from pentad.metrics.compat._modules import absent, install
from pentad.metrics.compat._twin import Row

_BLEU = "n_gram=4 smooth=False"
install(
    __name__,
    [
        Row(
            "BLEUScore",
            "bleu",
            f"{_BLEU} weights=None",
            functools.partial(native.BLEUScore, tokenize="none"),
        ),
        Row(
            "SacreBLEUScore",
            "sacre_bleu",
            f"{_BLEU} tokenize='13a' lowercase=False weights=None",
            native.BLEUScore,
        ),
        Row("Perplexity", "perplexity", "ignore_index=None", has_gradient=True),
        Row("WordErrorRate", "wer", ""),
        Row("CharErrorRate", "cer", ""),
    ],
)


def __getattr__(name: str) -> Any:
    return absent(__name__, name)
