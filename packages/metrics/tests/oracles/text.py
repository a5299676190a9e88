"""sacreBLEU, rouge-score, seqeval, RapidFuzz and Transformers' SQuAD scores."""

from fractions import Fraction

import numpy as np
import pytest
from optional import levenshtein, rouge, sacrebleu, seqeval, squad

from oracles import _repeated


def edit_distance(preds, target, weight, options):
    costs = 1, 1, options["substitution_cost"]
    each = [levenshtein.distance(a, b, weights=costs) for a, b in zip(preds, target, strict=True)]
    return np.average(each, weights=weight)


def corpus(name, **given):
    def oracle(preds, target, weight, _):
        scorer = getattr(sacrebleu, name)(**given)
        rows = scorer._extract_corpus_statistics(preds, list(zip(*target, strict=True)))
        return scorer._aggregate_and_compute(_repeated(weight, rows)[0]).score / 100

    return oracle


def rouge_means(preds, target, weight, options):
    scorer = rouge.RougeScorer(["rouge1", "rouge2", "rougeL", "rougeLsum"], options["use_stemmer"])
    each = list(map(scorer.score_multi, target, preds))
    return {
        f"{key}_{side}": np.average([getattr(x[key], side) for x in each], weights=weight)
        for key in each[0]
        for side in ("fmeasure", "precision", "recall")
    }


def answers(preds, target, weight, _):
    each = [squad(*pair) for pair in zip(preds, target, strict=True)]
    # It rounds to float32. An F1 of so few words is a fraction with a small denominator.
    return {
        name: np.average(
            [float(100 * Fraction(x[name].item() / 100).limit_denominator(99)) for x in each],
            weights=weight,
        )
        for name in ("exact_match", "f1")
    }


def entities(function):
    def oracle(preds, target, weight, options):
        given = {"average": options.get("average", "micro"), "zero_division": 0}
        if options.get("strict"):
            given |= {"mode": "strict", "scheme": pytest.importorskip("seqeval.scheme").IOB2}
        return np.nan_to_num(getattr(seqeval, function)(*_repeated(weight, target, preds), **given))

    return oracle
