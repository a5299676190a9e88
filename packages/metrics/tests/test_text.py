"""The text metrics on long and odd sentences, and on inputs as people have them."""

import random

import pytest
import torch
from optional import jiwer, sacrebleu

import pentad.metrics as pm
from pentad.metrics import compat, functional


@pytest.mark.parametrize(
    "seed", [x if x < 4 else pytest.param(x, marks=pytest.mark.deep) for x in range(100)]
)
def test_long_sentences_meet_tercoms_beam_and_limits_as_in_sacrebleu(seed):
    rng = random.Random(seed)
    words = rng.choices(range([300, 40, 300, 6][seed % 4]), k=rng.randint(50, 70))
    cut = rng.randint(20, 35)
    moved = [words[cut:] + words[:cut], words[cut:], words[:1], rng.sample(words, 28)][seed % 4]
    preds, target = ([" ".join(map(str, x))] for x in (moved, words))
    assert functional.translation_edit_rate(preds, target) == pytest.approx(
        sacrebleu.corpus_ter(preds, [target]).score / 100
    )


@pytest.mark.parametrize("flag", [False, True])
def test_odd_text_is_read_as_sacrebleu_and_jiwer_read_it(flag):
    rng, pieces = random.Random(0), [*"aaB1  .,-(\n\t猫。の", "'s", "&amp;"]
    preds, target = (
        ["".join(rng.choices(pieces, k=rng.randint(0, 14))) for _ in range(150)] for _ in "pt"
    )
    for ours, theirs in (
        (
            pm.TranslationEditRate(True, flag, flag, not flag),
            sacrebleu.TER(True, flag, not flag, not flag),
        ),
        (pm.CHRFScore(3, 2 * flag, 1, flag, flag), sacrebleu.CHRF(3, 2 * flag, 1, flag, flag)),
    ):
        assert ours(preds, target) == pytest.approx(
            theirs.corpus_score(preds, [target]).score / 100
        )
    assert functional.match_error_rate(preds, target) == pytest.approx(jiwer.mer(target, preds))


def test_rouge_warns_of_a_script_that_it_would_drop():
    with pytest.warns(UserWarning, match="normalizer=str.lower"):
        functional.rouge_score("кот спит", "кот спит")
    assert (
        functional.rouge_score("кот спит", "кот спит", normalizer=str.lower)["rouge2_recall"] == 1
    )


def test_rouges_with_different_functions_share_nothing():
    first, second = (pm.ROUGEScore(tokenizer=x) for x in (lambda s: [s], lambda s: list(s)))
    found = pm.MetricCollection({"whole": first, "letters": second})(["ab"], ["ba"])
    assert [x["rouge1_recall"] for x in found.values()] == [0, 1]


def test_answers_find_their_questions_by_id():
    target = [{"id": i, "answers": {"text": x}} for i, x in enumerate([["a b"], [], ["c"]])]
    preds = [{"id": 1, "prediction_text": ""}, {"id": 0, "prediction_text": "B."}]
    assert functional.squad(preds, target[:2])["exact_match"] == 100
    with pytest.raises(ValueError, match="the id 2"):
        functional.squad(preds, target)
    with pytest.warns(UserWarning, match="without a prediction"):
        assert compat.functional.squad(preds, target)["exact_match"] == pytest.approx(200 / 3)


def test_tags_as_numbers_or_scores_skip_the_ignored_positions():
    target, labels = torch.tensor([[-100, 1, -100, 2, 1]]), {0: "O", 1: "B-X", 2: "I-X"}
    preds = torch.tensor([[1, 1, 0, 2, 0]])
    for given in (preds, preds.numpy(), torch.eye(3)[preds]):
        assert functional.entity_recall(given, target, labels, average=None) == {"X": 0.5}
    for batch, cause in (
        ((preds, target), "labels="),
        ((["O"], ["O"]), "nest"),
        (([["PER"]],) * 2, "B-PER"),
    ):
        with pytest.raises(ValueError, match=cause):
            functional.entity_f1_score(*batch)
