"""One model definition, trained in five ways on handwritten digits, then built as an INT8 engine.

The digits are those that scikit-learn ships, collected by E. Alpaydin and C. Kaynak.
"""

import torch
from report import Story, output_folder
from rich.progress import track
from torch import nn

import pentad.ipu_losses as losses
import pentad.metrics as pm
import pentad.parallel_layers as pl
import pentad.trt_fx_converters as tfc

RUNS = {
    "one process": (None, 1),
    "1D on 2 ranks": ("1d", 2),
    "2D on 4 ranks": ("2d", 4),
    "2.5D on 8 ranks": ("2.5d", 8),
    "3D on 8 ranks": ("3d", 8),
}
STEPS, BATCH, HELD_OUT = 300, 125, 450
ROUNDING = 1e-4  # What float32 may add up to over all steps, on a loss near 1.
CLASSES = {"task": "multiclass", "num_classes": 10, "scores": "logits"}


def make_model():
    """Its layers belong to the enclosing grid. Without one, they are ordinary layers."""
    return nn.Sequential(
        *(pl.Linear(64, 150), nn.GELU(), pl.Linear(150, 75), nn.GELU()),
        pl.Classifier(75, 10, gather_output=True),
    )


def make_metrics():
    return pm.MetricCollection(
        [
            pm.Accuracy(**CLASSES),
            pm.F1Score(**CLASSES, average="macro"),
            pm.AUROC(**CLASSES, average="macro"),
            pm.LogLoss(**CLASSES),
            pm.ConfusionMatrix(**CLASSES),
        ]
    )


def train(title, mode, training, held_out):
    """Runs on every rank."""
    with pl.Grid(mode, seed=0):
        model = make_model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2, momentum=0.9)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    draws, curve = torch.Generator().manual_seed(0), []  # All ranks draw the same batches.
    silent = torch.distributed.get_rank() > 0
    for _ in track(range(STEPS), f"{title:16}", disable=silent):
        rows = torch.randint(len(training[1]), (BATCH,), generator=draws)
        lam = losses.sample_lam(0.2, BATCH, generator=draws)
        images, target = losses.mixup(training[0][rows], training[1][rows], lam)
        loss = losses.cross_entropy(model(images), target, label_smoothing=0.1)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        curve.append(loss.item())

    metrics, share = make_metrics(), list(pm.EvalSampler(held_out[1]))
    with torch.no_grad():
        metrics.update(model(held_out[0])[share], held_out[1][share])
    return {
        "curve": torch.tensor(curve),
        "scores": metrics.value(),
        "total": metrics.running_total(),
        "weights": pl.full_state_dict(model),
    }


def compare_runs(story, runs):
    first, *others = (ranks[0] for ranks in runs.values())
    gap = torch.stack([run["curve"] for run in (first, *others)]).aminmax(dim=0)
    gap = (gap.max - gap.min).max()
    story.add("largest gap between the five loss curves", f"{gap:.1e}", "rounding", gap < ROUNDING)
    for title, ranks in runs.items():
        found = ranks[0]["scores"]
        alike = all(
            torch.allclose(rank["scores"][name], expected, atol=ROUNDING)
            for rank in ranks
            for name, expected in first["scores"].items()
        )
        story.add(
            f"held out, {title}",
            f"accuracy {found['accuracy']:.2%}, F1 {found['f1_score']:.4f}, "
            f"AUROC {found['auroc']:.4f}",
            "95%, all alike",
            alike and found["accuracy"] >= 0.95,
        )


def ship(story, weights, training, held_out):
    model, (images, labels) = make_model().eval(), held_out
    model.load_state_dict(weights)
    calibration = [(batch,) for batch in training[0].split(HELD_OUT)[:2]]
    network = tfc.convert(model, (images,), precision="int8", calibration=calibration)
    path = output_folder() / "digits-int8.engine"
    tfc.build(network).save(path)
    story.add("INT8 TensorRT engine, built and not run", f"{path.stat().st_size:,} bytes")

    exact, quantized = (
        pm.functional.accuracy(logits, labels, **CLASSES)
        for logits in (model(images), tfc.evaluate(network, images)[0])
    )
    story.add(
        "accuracy of that network on the evaluator",
        f"INT8 {quantized:.2%}, float32 {exact:.2%}",
        "loses 1 point at most",
        exact - quantized <= 0.01,
    )


def draw(runs):
    from matplotlib.figure import Figure  # Here, since every rank imports this file.

    figure = Figure((8, 6), layout="tight")
    above, below = figure.subplots(2, sharex=True, height_ratios=(2, 1))
    reference = runs["one process"][0]["curve"]
    for index, (title, (run, *_)) in enumerate(runs.items()):
        style = {"color": f"C{index}", "label": title}
        above.plot(run["curve"], linewidth=4.5 - index, **style)
        if index:
            below.plot((run["curve"] - reference).abs(), ".", markersize=3, **style)
    above.set(title="Five ways to split one model", ylabel="training loss")
    below.set(xlabel="step", ylabel="distance from one process")
    above.legend()
    figure.savefig(output_folder() / "digits-loss-curves.png")

    merged, figure = make_metrics(), Figure((6, 5), layout="tight")
    merged.load_running_total(*(rank["total"] for rank in runs["3D on 8 ranks"]))
    merged["confusion_matrix"].plot(figure.subplots())[1].set_title("Held out, merged from 8 ranks")
    figure.savefig(output_folder() / "digits-confusion-matrix.png")


def main():
    from sklearn.datasets import load_digits

    pixels, labels = map(torch.tensor, load_digits(return_X_y=True))
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    held_out, training = (
        (pixels[rows].float() / 8 - 1, labels[rows])
        for rows in (order[:HELD_OUT], order[HELD_OUT:])
    )
    runs = {
        title: pl.launch(train, ranks, title, mode, training, held_out)
        for title, (mode, ranks) in RUNS.items()
    }
    story = Story("digits")
    compare_runs(story, runs)
    ship(story, runs["3D on 8 ranks"][0]["weights"], training, held_out)
    draw(runs)
    story.save()


if __name__ == "__main__":
    main()
