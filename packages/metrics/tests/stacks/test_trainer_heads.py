"""`for_trainer` on Transformers' heads, beside what each head's own recipe computes."""

import math
import warnings

import pytest
import torch
from optional import sk

import pentad.metrics as pm

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.xdist_group("integrations")]
TOKENS = torch.randint(1, 11, (12, 3), generator=torch.Generator().manual_seed(0))


@pytest.fixture
def evaluate(tmp_path):
    transformers = pytest.importorskip("transformers")
    pytest.importorskip("accelerate")

    def run(head, labels, metric, by_batch=False, **options):
        torch.manual_seed(0)
        sizes = {"n_embd": 8, "n_layer": 1, "n_head": 1, "vocab_size": 11, "pad_token_id": 0}
        config = transformers.GPT2Config(**sizes, **options, initializer_range=1.0, use_cache=False)
        model = getattr(transformers, f"GPT2{head}")(config).eval()
        arguments = transformers.TrainingArguments(
            tmp_path, per_device_eval_batch_size=4, batch_eval_metrics=by_batch, use_cpu=True
        )
        trainer = transformers.Trainer(model, arguments, compute_metrics=pm.for_trainer(metric))
        found = trainer.evaluate(
            [{"input_ids": x, "labels": y} for x, y in zip(TOKENS, labels, strict=True)]
        )
        with torch.no_grad():
            return found[f"eval_{metric.name}"], model(TOKENS, labels=labels)

    return run


@pytest.mark.parametrize("by_batch", [False, True])
def test_perplexity_is_the_exponential_of_a_causal_models_loss(evaluate, by_batch):
    labels = TOKENS.masked_fill(TOKENS == 3, -100)
    found, output = evaluate("LMHeadModel", labels, pm.Perplexity(shift=True), by_batch)
    assert found == pytest.approx(math.exp(output.loss), rel=1e-5)


def test_a_perplexity_that_does_not_say_whether_to_shift_warns():
    with pytest.warns(UserWarning, match="shift=True"):
        pm.for_trainer(pm.MetricCollection([pm.Perplexity()]))
    with warnings.catch_warnings(action="error"):
        pm.for_trainer(pm.Perplexity(shift=False))


@pytest.mark.parametrize("classes", [3, 4], ids=["as many as tokens", "more"])
def test_token_classification(evaluate, classes):
    labels = (TOKENS % classes).masked_fill(TOKENS > 8, -100)
    metric = pm.F1Score("multiclass", classes, average="macro")
    found, output = evaluate("ForTokenClassification", labels, metric, num_labels=classes)
    counted = labels != -100
    assert found == pytest.approx(
        sk.f1_score(labels[counted], output.logits.argmax(2)[counted], average="macro")
    )


def test_regression(evaluate):
    found, output = evaluate(
        "ForSequenceClassification", TOKENS[:, 0] / 2, pm.MeanSquaredError(), num_labels=1
    )
    assert found == pytest.approx(output.loss.item(), rel=1e-5)


@pytest.mark.parametrize("options", [{}, {"scores": "logits"}])
def test_multilabel_and_binary_heads(evaluate, options):
    for metric, labels, size in (
        (pm.LogLoss("multilabel", num_labels=3, **options), (TOKENS % 2).float(), 3),
        (pm.LogLoss("binary", **options), TOKENS[:, 0] % 2, 2),
    ):
        found, output = evaluate("ForSequenceClassification", labels, metric, num_labels=size)
        assert found == pytest.approx(output.loss.item(), rel=1e-5)
