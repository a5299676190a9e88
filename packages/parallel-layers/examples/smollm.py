"""Fine-tunes SmolLM2-135M-Instruct on a few answers and lets it generate, on any number of ranks.

    torchrun --nproc-per-node 2 smollm.py --mode 1d

The model has 9 heads, 3 key-value heads and tied weights. Each rank reads only its own slices of
the download. Run without torchrun, this compares 2 and 4 ranks with plain Transformers.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import torch
from _ranks import torchrun, under_torchrun
from huggingface_hub import snapshot_download
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

import pentad.parallel_layers as pl

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LESSONS = {
    "What is Pentad?": "Pentad is five libraries for training and shipping models.",
    "What does a grid do?": "A grid shards the layers of a model among ranks.",
}


def load_sharded(folder, grid):
    with torch.device("meta"):
        config = AutoConfig.from_pretrained(folder)
        model = AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    return pl.parallelize(model, grid, weights=folder)


def fine_tune(model, folder, steps, device="cpu"):
    """Nothing in here knows whether the model is sharded."""
    tokenizer = AutoTokenizer.from_pretrained(folder, padding_side="right")
    chats = [
        [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
        for question, answer in LESSONS.items()
    ]
    options = {"return_dict": True, "return_tensors": "pt"}
    batch = tokenizer.apply_chat_template(chats, padding=True, **options).to(device)
    labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
    optimizer, losses = torch.optim.AdamW(model.train().parameters(), lr=2e-4), []
    for _ in range(steps):
        loss = model(**batch, labels=labels).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    prompt = tokenizer.apply_chat_template(chats[0][:1], add_generation_prompt=True, **options)
    ids = model.eval().generate(**prompt.to(device), max_new_tokens=16, do_sample=False)
    answer = tokenizer.decode(ids[0, prompt["input_ids"].shape[1] :], skip_special_tokens=True)
    return {"losses": losses, "answer": answer}


def show(name, result):
    losses = " ".join(f"{loss:.4f}" for loss in result["losses"])
    print(f"{name}\n  losses: {losses}\n  {next(iter(LESSONS))} {result['answer']}", flush=True)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--mode", choices=["1d", "2d", "2.5d", "3d"], default="1d")
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--report", type=Path, help="write the losses and the answer here, as JSON")
    options = parser.parse_args()
    files = ["*.json", "model.safetensors"]
    folder = snapshot_download(MODEL, allow_patterns=files, ignore_patterns=["*/*"])
    if under_torchrun():
        grid = pl.Grid(options.mode, seed=0)
        result = fine_tune(load_sharded(folder, grid), folder, options.steps, grid.device)
        if grid.rank == 0:
            show(grid, result)
            if options.report:
                options.report.write_text(json.dumps(result))
        return
    dense = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    expected = fine_tune(dense, folder, options.steps)
    show("Transformers on one process", expected)
    with tempfile.TemporaryDirectory() as scratch:
        report = options.report or Path(scratch, "report.json")
        for ranks in (2, 4):
            torchrun(ranks, "--mode", options.mode, "--steps", options.steps, "--report", report)
            result = json.loads(report.read_text())
            gap = max(abs(a - b) for a, b in zip(result["losses"], expected["losses"], strict=True))
            print(f"  The losses differ from one process by at most {gap:.1e}.")
            if gap > 2e-3 or result["answer"] != expected["answer"]:
                sys.exit(f"{ranks} ranks do not match one process.")


if __name__ == "__main__":
    main()
