"""Published checkpoints, read in slices, give what Transformers gives on one process."""

import pytest
import torch
from support.oracle import close, randint, randn

import pentad.parallel_layers as pl

pytestmark = [pytest.mark.download, pytest.mark.usefixtures("transformers")]

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def download(name):
    from huggingface_hub import snapshot_download

    files = ["*.json", "model.safetensors"]
    return snapshot_download(name, allow_patterns=files, ignore_patterns=["*/*"])


def load(kind, folder, mode):
    import transformers

    kind = getattr(transformers, kind)
    if mode is None:
        return kind.from_pretrained(folder, dtype=torch.float32)
    with torch.device("meta"):
        model = kind.from_config(
            transformers.AutoConfig.from_pretrained(folder), dtype=torch.float32
        )
    return pl.parallelize(model, pl.Grid(mode), weights=folder).eval()


@torch.no_grad()
def logits(kind, folder, mode):
    model = load(kind, folder, mode)
    x = randn(2, 3, 224, 224).float() if "Image" in kind else 1000 + randint(5000, 3, 9)
    return model(x).logits


@pytest.mark.parametrize(
    ("name", "kind", "mode", "ranks"),
    [
        ("distilbert/distilgpt2", "AutoModelForCausalLM", "2d", 4),
        ("google-bert/bert-base-uncased", "AutoModelForMaskedLM", "1d", 5),
        ("google/vit-base-patch16-224", "AutoModelForImageClassification", "3d", 4),
    ],
)
def test_a_published_model_gives_its_logits(name, kind, mode, ranks):
    folder = download(name)
    actual = pl.launch(logits, ranks, kind, folder, mode)[-1]
    close(actual, logits(kind, folder, None), tolerance=1e-3)


def fine_tune_and_generate(folder, mode):
    from transformers import AutoTokenizer

    model = load("AutoModelForCausalLM", folder, mode)
    assert model.lm_head.weight is model.model.embed_tokens.weight
    ids = AutoTokenizer.from_pretrained(folder)("A grid divides a model among ranks.").input_ids
    ids, losses = torch.tensor([ids]), []
    optimizer = torch.optim.SGD(model.train().parameters(), lr=1e-3)
    for _ in range(3):
        loss = model(ids, labels=ids).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses, model.eval().generate(ids[:, :3], max_new_tokens=8, do_sample=False).tolist()


@pytest.mark.parametrize(("mode", "ranks"), [("1d", 2), ("2d", 4)])
def test_nine_heads_fine_tune_and_generate_as_on_one_process(mode, ranks):
    folder = download(SMOLLM)
    expected_losses, expected_ids = fine_tune_and_generate(folder, None)
    assert expected_losses[-1] < expected_losses[0]
    for losses, ids in pl.launch(fine_tune_and_generate, ranks, folder, mode):
        assert losses == pytest.approx(expected_losses, abs=1e-3)
        assert ids == expected_ids
