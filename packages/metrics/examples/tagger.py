"""Scores a real named-entity tagger, and asks whether lower-cased text hurts it.

It downloads dslim/bert-base-NER (430 MB), or takes another model's name or folder as its argument.
The sentences were written for this example, and are model-labelled in CoNLL's four types.
"""

import re
import sys

import torch
from transformers import AutoModelForTokenClassification, AutoTokenizer

import pentad.metrics as pm

TEXT = """
[Marie Curie PER] moved from [Warsaw LOC] to [Paris LOC] to study physics .
[Airbus ORG] assembles many of its jets in [Toulouse LOC] .
The [Danube LOC] flows through [Vienna LOC] and [Budapest LOC] .
[Miles Davis PER] recorded for [Columbia Records ORG] for thirty years .
[Brazil LOC] has won the [World Cup MISC] five times .
The [Red Cross ORG] was founded in [Geneva LOC] by [Henry Dunant PER] .
[Apple ORG] buys chips that are made in [Taiwan LOC] .
[Akira Kurosawa PER] was a [Japanese MISC] director .
The [European Central Bank ORG] sits in [Frankfurt LOC] .
[Roald Amundsen PER] led a [Norwegian MISC] team across [Antarctica LOC] .
[Shell ORG] drills for gas in the [North Sea LOC] .
[Jane Austen PER] lived in [Bath LOC] for some years .
The harvest came late , and prices rose .
[Nokia ORG] began as a [Finnish MISC] paper mill .
[Usain Bolt PER] won three sprints at the [Olympics MISC] in [London LOC] .
[Turkey LOC] joined [NATO ORG] together with [Greece LOC] .
"""


def tagged(line):
    """A line's words, and their BIO tags."""
    words, tags = [], []
    for entity, word in re.findall(r"\[(.+?)\]|(\S+)", line):
        *own, kind = entity.split() or [word, None]
        words += own
        tags += [f"{'I' if i else 'B'}-{kind}" if kind else "O" for i in range(len(own))]
    return words, tags


@torch.inference_mode()
def predict(model, tokenizer, sentences):
    """The tag of each word's first piece."""
    inputs = tokenizer(sentences, is_split_into_words=True, padding=True, return_tensors="pt")
    best = model(**inputs).logits.argmax(-1).tolist()
    return [
        [model.config.id2label[best[i][inputs.word_ids(i).index(w)]] for w in range(len(words))]
        for i, words in enumerate(sentences)
    ]


if __name__ == "__main__":
    name = sys.argv[1] if sys.argv[1:] else "dslim/bert-base-NER"
    tagger = (
        AutoModelForTokenClassification.from_pretrained(name),
        AutoTokenizer.from_pretrained(name),
    )
    rows = [tagged(line) for line in TEXT.strip().splitlines()]
    by_type, paired = pm.EntityF1Score(average=None), pm.PairedBootstrap(pm.EntityF1Score())
    for start in range(0, len(rows), 8):
        words, tags = map(list, zip(*rows[start : start + 8], strict=True))
        cased = predict(*tagger, words)
        lowered = predict(*tagger, [[word.lower() for word in each] for each in words])
        by_type.update(cased, tags)
        paired.update(cased, lowered, tags)

    print("Entity F1:", ", ".join(f"{kind} {x:.3f}" for kind, x in by_type.value().items()))
    print(
        "As written {a:.3f}, lower-cased {b:.3f}: a difference of {difference:.3f} "
        "(95% interval {lower:.3f} to {upper:.3f}, p = {p_value:.3f})".format(**paired.value())
    )
