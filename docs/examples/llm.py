"""SmolLM2-135M-Instruct, fine-tuned with LoRA on two ranks, and then run from an INT8 engine.

It trains on the manual that Python ships, or on the UTF-8 file that the second argument names.
"""

import sys
from pathlib import Path
from pydoc_data.topics import topics

import peft
import torch
import transformers
from report import Story, output_folder
from rich.progress import track

import pentad.ipu_losses as losses
import pentad.metrics as pm
import pentad.parallel_layers as pl
import pentad.trt_fx_converters as tfc

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
LENGTH, BATCH, STEPS, HELD_OUT = 128, 2, 40, 24
PROMPT, NEW_TOKENS = 16, 32


def load(name):
    transformers.logging.disable_progress_bar()
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


def passages(tokenizer):
    """Those to train on, and those held out. No passage is in both."""
    paragraphs = (each for topic in topics.values() for each in topic.split("\n\n"))
    text = "\n\n".join(dict.fromkeys(paragraphs))  # The manual repeats itself.
    if sys.argv[2:]:
        text = Path(sys.argv[2]).read_text("utf-8-sig")
    tokens = torch.tensor(tokenizer(text, verbose=False).input_ids)
    if len(tokens) < 8 * LENGTH:
        sys.exit(f"The text has {len(tokens)} tokens, and the demo needs {8 * LENGTH}.")
    rows = tokens.unfold(0, LENGTH, LENGTH).unique(dim=0)
    rows = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))]
    count = min(HELD_OUT, len(rows) // 2)
    return rows[count:], rows[:count]


def fine_tune(training, held_out, folder):
    """Runs on every rank. The loss is computed on each rank's shard of the logits."""
    torch.manual_seed(0)
    model = pl.parallelize(load(NAME), pl.Grid("1d"), gather_logits=False)
    model = peft.get_peft_model(model, peft.LoraConfig(r=8, target_modules="all-linear"))
    arguments = transformers.TrainingArguments(
        folder,
        max_steps=min(STEPS, len(training)),
        per_device_train_batch_size=BATCH,
        per_device_eval_batch_size=BATCH,
        learning_rate=2e-3,
        logging_steps=1,
        save_strategy="no",
        use_cpu=True,
    )
    train, test = ([{"input_ids": x, "labels": x} for x in rows] for rows in (training, held_out))
    trainer = pl.hf.Trainer(model, arguments, train_dataset=train, eval_dataset=test)
    trainer.remove_callback(transformers.ProgressCallback)
    trainer.add_callback(Bar)
    trainer.train()
    curve = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    sharded_loss = trainer.evaluate()["eval_loss"]
    model.merge_and_unload().save_pretrained(folder)
    return curve, sharded_loss


class Bar(transformers.ProgressCallback):
    def on_log(self, *args, **kwargs):
        """The picture shows the losses."""


@torch.no_grad()
def passage_losses(model, rows, title):
    """Each passage's mean loss, by the fused loss, which never holds the logits."""
    found = []
    for batch in track(rows.split(4), f"{title:20}"):
        hidden = model.model(batch).last_hidden_state
        found.append(-losses.linear_log_probs(hidden, model.lm_head.weight, batch, shift=True))
    return torch.cat(found).sum(1) / (LENGTH - 1)


def judge(story, before, after, sharded_loss):
    """Whole passages are resampled, since the tokens of one are not independent."""
    intervals = {}
    for title, values in (("before", before), ("after", after)):
        found = {key: value.exp() for key, value in pm.Bootstrap(pm.MeanMetric())(values).items()}
        intervals[title] = found
        story.add(
            f"held-out perplexity {title}, and its 95% interval",
            "{value:.2f} ({lower:.2f} to {upper:.2f})".format_map(found),
        )
    change = pm.compare(pm.MeanMetric(), after, before)
    span = {key: change[key].expm1() for key in ("difference", "lower", "upper")}
    story.add(
        "its change on the same passages",
        "{difference:+.1%} ({lower:+.1%} to {upper:+.1%})".format_map(span),
        "a fall",
        span["difference"] < 0,
    )
    gap = abs(after.mean() - sharded_loss)
    story.add(
        "loss on two ranks, less that in stock Transformers", f"{gap:.1e}", "rounding", gap < 1e-3
    )
    return intervals


def ship(story, model, tokenizer, training, held_out):
    engine = tfc.causal_lm(
        model,
        max_length=256,
        precision=tfc.Quantization("int8"),
        calibration=[training[:4]],
        runtime="evaluator",
        progress=sys.stderr.isatty(),
    )
    engine.save(path := output_folder() / "llm-int8.engine")
    story.add("engine with INT8 weights, built and not run", f"{path.stat().st_size / 1e6:.0f} MB")

    prompt = held_out[:1, :PROMPT]
    tokens = engine.generate(
        prompt,
        torch.ones_like(prompt),
        max_new_tokens=NEW_TOKENS,
        streamer=transformers.TextStreamer(tokenizer),
    )
    story.add("prompt", repr(tokenizer.decode(prompt[0])))
    story.add("its network's text, on the evaluator", repr(tokenizer.decode(tokens[0, PROMPT:])))
    with torch.no_grad():
        logits = model(tokens).logits[0, PROMPT - 1 : -1]
    agreed = pm.functional.accuracy(logits, tokens[0, PROMPT:], "multiclass", logits.shape[1])
    story.add("of those tokens, float32's first choice", f"{agreed:.0%}", "80%", agreed >= 0.8)


def draw(curve, intervals):
    from matplotlib.figure import Figure  # Here, since every rank imports this file.

    figure = Figure((9, 4), layout="tight")
    left, right = figure.subplots(1, 2, width_ratios=(2, 1))
    left.plot(range(1, len(curve) + 1), curve)
    left.set(title="LoRA on two ranks", xlabel="step", ylabel="training loss")
    for title, found in intervals.items():
        reach = [[found["value"] - found["lower"]], [found["upper"] - found["value"]]]
        right.errorbar(title, found["value"], reach, fmt="o", capsize=6)
    right.set(title="Held out, with 95% intervals", ylabel="perplexity", xlim=(-0.5, 1.5))
    figure.savefig(output_folder() / "llm-fine-tuning.png")


def main():
    story, folder = Story("llm"), output_folder() / "llm-tuned"
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    training, held_out = passages(tokenizer)
    before = passage_losses(load(NAME), held_out, "Before fine-tuning")

    curve, sharded_loss = pl.launch(fine_tune, 2, training, held_out, folder)[0]
    tokenizer.save_pretrained(folder)
    model = load(folder)

    after = passage_losses(model, held_out, "After fine-tuning")
    draw(curve, judge(story, before, after, sharded_loss))
    ship(story, model, tokenizer, training, held_out)
    story.save()


if __name__ == "__main__":
    main()
