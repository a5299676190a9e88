"""A whole fine-tuning step of SmolLM2-135M, with and without `fuse_lm_loss`."""

import copy
from pydoc_data.topics import topics

import torch
import transformers
from _measuring import THREADS, compare_slow

from devtools.bench import Suite
from pentad.ipu_losses import fuse_lm_loss

NAME, ROWS, LENGTH = "HuggingFaceTB/SmolLM2-135M-Instruct", 2, 512
# On this model torch's own float32 gradient is 1e-3 from the float64 one, and the fused one 2e-5.
TOLERANCE = 3e-3


def training_step(model, tokens):
    # A rate of 0 costs the same, and keeps both sides' weights equal for the check.
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=0.0, fused=True)

    def run():
        loss = model(input_ids=tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        optimizer.step()
        gradient = model.model.norm.weight.grad
        optimizer.zero_grad()
        return loss.detach(), gradient

    run()  # The optimizer allocates its state.
    return run


def main():
    model = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
    text = transformers.AutoTokenizer.from_pretrained(NAME)(topics["types"][:20000])
    tokens = torch.tensor(text.input_ids[: ROWS * LENGTH]).view(ROWS, LENGTH)
    with Suite(["torch", "transformers"], THREADS) as suite:
        sides = [training_step(m, tokens) for m in (fuse_lm_loss(copy.deepcopy(model)), model)]
        goals = {"target": None, "memory": None, "tolerance": TOLERANCE}
        compare_slow(suite, f"{ROWS} x {LENGTH} tokens", *sides, peer="unfused", **goals)


if __name__ == "__main__":
    main()
