"""The cases of the text metrics."""

import importlib.util

import data
import oracles as o
from oracles import text

import pentad.metrics as pm
from registry.case import add

add(pm.BLEUScore, data.text(2), o.bleu(), "objects")
add(
    pm.BLEUScore,
    data.text(1),
    o.bleu(smooth_method="add-k", lowercase=True),
    "objects",
    smooth=True,
    lowercase=True,
)
add(
    pm.BLEUScore,
    data.text(3),
    o.bleu(smooth_method="none", tokenize="char"),
    "objects",
    smooth=False,
    tokenize="char",
)
add(pm.WordErrorRate, data.text(), o.error_rate("wer"), "objects")
add(pm.CharErrorRate, data.text(), o.error_rate("cer"), "objects")
add(pm.Perplexity, data.tokens, o.perplexity, ignore_index=-100)

add(pm.MatchErrorRate, data.text(), o.error_rate("mer"), "objects")
add(pm.WordInfoLost, data.text(), o.error_rate("wil"), "objects")
add(pm.WordInfoPreserved, data.text(), o.error_rate("wip"), "objects")
add(pm.EditDistance, data.text(), text.edit_distance, "objects", substitution_cost=2)
add(pm.CHRFScore, data.text(2), text.corpus("CHRF", word_order=2), "objects")
add(
    pm.TranslationEditRate,
    data.text(2),
    text.corpus("TER", normalized=True),
    "objects",
    normalize=True,
)
HAS_STEMMER = importlib.util.find_spec("nltk") is not None
add(pm.ROUGEScore, data.summaries, text.rouge_means, "objects", use_stemmer=HAS_STEMMER)
add(pm.SQuAD, data.answers, text.answers, "objects")
add(pm.EntityF1Score, data.tags("BIES"), text.entities("f1_score"), "objects", average="macro")
add(pm.EntityPrecision, data.tags("BI"), text.entities("precision_score"), "objects", strict=True)
add(pm.EntityRecall, data.tags("BI"), text.entities("recall_score"), "objects", average="weighted")
