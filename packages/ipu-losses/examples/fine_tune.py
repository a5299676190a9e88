"""Fine-tunes SmolLM2-135M for a few steps on Python's manual, without ever holding its logits.

It downloads the model, 270 MB. An argument names a UTF-8 text file to train on instead.
"""

import math
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import torch
import transformers

from pentad.ipu_losses import fuse_lm_loss

NAME, LENGTH, STEPS, HELD_OUT = "HuggingFaceTB/SmolLM2-135M-Instruct", 128, 8, 4


def main():
    text = Path(sys.argv[1]).read_text("utf-8-sig") if sys.argv[1:] else topics["specialnames"]
    tokens = transformers.AutoTokenizer.from_pretrained(NAME)(text, verbose=False).input_ids
    rows = [tokens[end - LENGTH : end] for end in range(LENGTH, len(tokens) + 1, LENGTH)]
    if len(rows) <= HELD_OUT:
        sys.exit(f"The text has {len(tokens)} tokens, and needs {(HELD_OUT + 1) * LENGTH}.")
    data = [{"input_ids": row, "labels": row} for row in rows]

    model = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
    fuse_lm_loss(model)  # The one line that differs from a stock script.

    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            max_steps=STEPS,
            per_device_train_batch_size=2,
            learning_rate=2e-4,
            logging_steps=2,
            save_strategy="no",
            dataloader_pin_memory=False,
        )
        trainer = transformers.Trainer(
            model, arguments, train_dataset=data[HELD_OUT:], eval_dataset=data[:HELD_OUT]
        )
        before = trainer.evaluate()["eval_loss"]
        trainer.train()
        after = trainer.evaluate()["eval_loss"]
    print(f"Held-out perplexity: {math.exp(before):.2f} before, {math.exp(after):.2f} after.")


if __name__ == "__main__":
    main()
