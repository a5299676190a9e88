"""The twins of the text metrics."""

import random

import data
import numpy as np
import torch

from twins.case import FLAG, N, add


def sentences():
    words = ["a", "b", "B", "c,", "d\te", " "]
    return tuple(
        [" ".join(random.choices(words, k=random.randint(3, 9))) for _ in range(N)] for _ in "pt"
    )


def references():
    preds, first = sentences()
    return preds, [list(pair) for pair in zip(first, sentences()[0], strict=True)]


def tokens():
    return torch.randn(N, 3, 7), torch.randint(7, (N, 3))


add("text.BLEUScore", [references], n_gram=[2, 4, 8], smooth=[False, True])
add("text.BLEUScore", [references], n_gram=[2], weights=[[0.8, 0.2]])
add("text.SacreBLEUScore", [references], tokenize=["13a", "none", "char"], lowercase=[False, True])
add("text.WordErrorRate", [sentences])
add("text.CharErrorRate", [sentences])
add("text.Perplexity", [tokens], ignore_index=[None, 2])


def answers():
    preds, target = data.answers(np.random.default_rng(0), N).values()
    return tuple([x | {"id": str(i)} for i, x in enumerate(side)] for side in (preds, target))


def summaries():
    return tuple(data.summaries(np.random.default_rng(0), 8).values())


def few_references():
    preds, target = references()
    return [f"{each} a" for each in preds[:12]], target[:12]


for name in ("MatchErrorRate", "WordInfoLost", "WordInfoPreserved"):
    add(f"text.{name}", [sentences])
add("text.EditDistance", [sentences], substitution_cost=[0, 1, 3], reduction=["mean"])
add("text.EditDistance", [sentences], reduction=["sum", None])
add("text.SQuAD", [answers])
add("text.CHRFScore", [few_references], return_sentence_level_score=FLAG)
add(
    "text.CHRFScore",
    [few_references],
    n_char_order=[2],
    n_word_order=[0],
    beta=[1.0],
    lowercase=[True],
    whitespace=[True],
)
add("text.TranslationEditRate", [few_references], return_sentence_level_score=FLAG)
add(
    "text.TranslationEditRate",
    [few_references],
    normalize=[True],
    no_punctuation=FLAG,
    lowercase=[False],
)
add("text.ROUGEScore", [summaries], use_stemmer=FLAG, accumulate=["best", "avg"])
add("text.ROUGEScore", [summaries], normalizer=[str.upper], tokenizer=[list], rouge_keys=["rouge3"])
