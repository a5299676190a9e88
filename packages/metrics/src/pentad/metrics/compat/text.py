"""TorchMetrics' text metrics."""

from __future__ import annotations

import functools
import importlib
from typing import Any

from pentad import metrics as native
from pentad.metrics.compat._core._modules import absent, install
from pentad.metrics.compat._core._twin import Options, Row

_BLEU = "n_gram=4 smooth=False"
_EACH, _ROUGE = (
    "return_sentence_level_score=False",
    "use_stemmer=False normalizer=None tokenizer=None",
)
_ROUGE_KEYS = "rouge_keys=('rouge1','rouge2','rougeL','rougeLsum')"


def _sentences(text: str) -> Any:
    try:
        return importlib.import_module("nltk").sent_tokenize(text)
    except (ImportError, LookupError) as error:
        raise ImportError(
            "rougeLsum splits sentences with NLTK: install pentad-metrics[text] and run "
            "`python -m nltk.downloader punkt_tab`, or leave it out of rouge_keys"
        ) from error


def _as_list(options: Options, value: Any) -> Any:
    return (value[0], list(value[1][:, None])) if isinstance(value, tuple) else value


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
        Row("MatchErrorRate", "mer", ""),
        Row("WordInfoLost", "wil", ""),
        Row("WordInfoPreserved", "wip", ""),
        Row("EditDistance", "edit", "substitution_cost=1 reduction='mean'"),
        Row("SQuAD", "squad", ""),
        Row(
            "CHRFScore",
            "chrf",
            f"n_char_order=6 n_word_order=2 beta=2.0 lowercase=False whitespace=False {_EACH}",
        ),
        Row(
            "TranslationEditRate",
            "ter",
            f"normalize=False no_punctuation=False lowercase=True asian_support=False {_EACH}",
            for_function={"finish": _as_list},
        ),
        Row(
            "ROUGEScore",
            "rouge",
            f"{_ROUGE} accumulate='best' {_ROUGE_KEYS}",
            functools.partial(native.ROUGEScore, sentence_splitter=_sentences),
            function_arguments=f"accumulate='best' {_ROUGE} {_ROUGE_KEYS}",
        ),
    ],
)


def __getattr__(name: str) -> Any:
    return absent(__name__, name)
