"""A small GPT learns Python's language reference, stops in one mode and resumes in another.

    torchrun --nproc-per-node 2 gpt.py --mode 1d --steps 200 --folder build/gpt
    torchrun --nproc-per-node 4 gpt.py --mode 2d --steps 240 --folder build/gpt

Run without torchrun, it does both and compares the curve with that of one uninterrupted process.
The text is the one behind `help()`, which comes with Python.
"""

import argparse
import json
import sys
import tempfile
import warnings
from pathlib import Path
from pydoc_data.topics import topics

import torch
import torch.distributed.checkpoint as dcp
from _ranks import torchrun, under_torchrun
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

import pentad.parallel_layers as pl

TEXT = " ".join(" ".join(topics.values()).split()).encode("ascii", "ignore")
TOKENS = torch.tensor(list(TEXT))
DIM, CONTEXT, BATCH = 64, 48, 12
# Modes add in different orders. Training amplifies that rounding, in float32 to about 1e-2 within
# a few hundred steps, which would hide a real difference between the curves.
torch.set_default_dtype(torch.float64)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention_norm, self.mlp_norm = pl.RMSNorm(DIM), pl.RMSNorm(DIM)
        self.attention = pl.Attention(DIM, 4, causal=True, bias=False, rotary_base=10000)
        self.mlp = pl.MLP(DIM, 171, "silu", gated=True, bias=False)
        self.dropout = pl.Dropout(0.05)

    def forward(self, x):
        x = x + self.dropout(self.attention(self.attention_norm(x)))
        return x + self.dropout(self.mlp(self.mlp_norm(x)))


def build():
    table = pl.Embedding(128, DIM, weight_initializer=pl.init.normal_(std=0.05))
    head = pl.Classifier(DIM, 128, weight=table.weight, vocab_parallel_limit=0)
    return nn.Sequential(table, Block(), Block(), pl.RMSNorm(DIM), head)


def batch(step):
    """Every rank draws the same whole batch."""
    generator = torch.Generator().manual_seed(step)
    starts = torch.randint(len(TOKENS) - CONTEXT, (BATCH, 1), generator=generator)
    window = TOKENS[starts + torch.arange(CONTEXT + 1)]
    return window[:, :-1], window[:, 1:]


@torch.no_grad()
def sample(model, prompt, length=80):
    ids, generator = torch.tensor([list(prompt.encode())]), torch.Generator().manual_seed(0)
    for _ in range(length):
        logits = pl.gather(model.eval()(ids[:, -CONTEXT:]))[:, -1].cpu()
        ids = torch.cat(
            [ids, torch.multinomial((logits / 0.5).softmax(-1), 1, generator=generator)], 1
        )
    return bytes(ids[0].tolist()).decode()


def train(mode, steps, folder=None):
    """Train up to `steps`, from the checkpoint in `folder` if there is one; return all losses."""
    grid = pl.Grid(mode, seed=0)
    with grid:
        model, criterion = build(), pl.CrossEntropyLoss()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    say = print if grid.rank == 0 else lambda *_, **__: None

    def state(losses):
        weights, moments = get_state_dict(model, optimizer)
        return {"model": weights, "optimizer": moments, "grid": grid, "losses": losses}

    saved = state([])
    if folder and (folder / ".metadata").exists():
        dcp.load(saved, checkpoint_id=folder)
    set_state_dict(
        model, optimizer, model_state_dict=saved["model"], optim_state_dict=saved["optimizer"]
    )
    losses = saved["losses"]
    say(f"{grid} from step {len(losses)}")
    for step in range(len(losses), steps):
        inputs, targets = batch(step)
        loss = criterion(model(inputs), targets)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        losses.append(loss.item())
        if len(losses) % 20 == 0:
            say(f"step {len(losses):4}  loss {losses[-1]:.4f}", flush=True)
    if folder:
        warnings.filterwarnings("ignore", "Detected an existing checkpoint")
        dcp.save(state(losses), checkpoint_id=folder)
        if grid.rank == 0:
            (folder / "losses.json").write_text(json.dumps(losses))
    say(repr(sample(model, "The function ")))
    return losses


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "--mode", choices=["1d", "2d", "2.5d", "3d"], default="2d", help="of the last run"
    )
    parser.add_argument("--steps", type=int, default=240, help="train up to this step")
    parser.add_argument("--folder", type=Path, help="resume from here, and save here")
    options = parser.parse_args()
    if under_torchrun():
        train(options.mode, options.steps, options.folder)
        return
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        torchrun(2, "--mode", "1d", "--steps", options.steps * 5 // 6, "--folder", folder)
        torchrun(4, "--mode", options.mode, "--steps", options.steps, "--folder", folder)
        sharded = json.loads((folder / "losses.json").read_text())
    print("\nOne process, without a stop:")
    gap = max(abs(a - b) for a, b in zip(sharded, train(None, len(sharded)), strict=True))
    print(f"\nLoss {sharded[0]:.2f} to {sharded[-1]:.2f}; the curves differ by at most {gap:.1e}.")
    if gap > 1e-6:
        sys.exit("That is more than rounding explains.")


if __name__ == "__main__":
    main()
