import numpy as np
import pytest
import torch
from optional import sk
from torch.utils.data import DataLoader, TensorDataset

import pentad.metrics as pm

# One worker imports Lightning and Transformers, which costs more than the tests do.
pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.xdist_group("integrations")]
SCORES = torch.randn(23, 3, generator=torch.Generator().manual_seed(0))
TARGET = torch.arange(23) % 3
ACCURACY = (SCORES.argmax(1) == TARGET).double().mean().item()


def macro_f1():
    return sk.f1_score(TARGET, SCORES.argmax(1), average="macro")


def both():
    f1 = pm.F1Score("multiclass", 3, average="macro")
    return pm.MetricCollection([pm.Accuracy("multiclass", 3), f1])


def test_lightning_logs_steps_and_whole_epochs_and_resets_between_them():
    lightning = pytest.importorskip("lightning")

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.unused = torch.nn.Parameter(torch.zeros(()))
            self.seen, self.both = pm.for_lightning(pm.SumMetric()), pm.for_lightning(both())

        def training_step(self, batch):
            self.seen(len(batch[1]))
            self.log("seen", self.seen, on_step=True, on_epoch=True)
            return self.unused * 0

        def validation_step(self, batch):
            self.both.update(*batch)
            self.log_dict(self.both)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(max_epochs=2, accelerator="cpu", **quiet)
    dataset = TensorDataset(SCORES, TARGET)
    loader = DataLoader(dataset, 5, sampler=pm.EvalSampler(dataset))
    trainer.fit(Model(), loader, loader)
    logged = {name: value.item() for name, value in trainer.logged_metrics.items()}
    expected = {"seen_step": 3, "seen_epoch": 23, "accuracy": ACCURACY, "f1_score": macro_f1()}
    assert logged == pytest.approx(expected)


@pytest.mark.parametrize("by_batch", [False, True])
def test_the_hugging_face_trainer_reports_the_whole_data_set(tmp_path, by_batch):
    transformers = pytest.importorskip("transformers")
    pytest.importorskip("accelerate")

    class Model(torch.nn.Linear):
        def forward(self, scores, labels=None):
            return {"loss": scores.sum(), "logits": scores}

    arguments = transformers.TrainingArguments(
        tmp_path, per_device_eval_batch_size=5, batch_eval_metrics=by_batch, use_cpu=True
    )
    trainer = transformers.Trainer(Model(1, 1), arguments, compute_metrics=pm.for_trainer(both()))
    rows = [{"scores": s, "labels": t} for s, t in zip(SCORES, TARGET, strict=True)]
    trainer.evaluate(rows[:4])
    found = trainer.evaluate(rows)
    assert (found["eval_accuracy"], found["eval_f1_score"]) == pytest.approx((ACCURACY, macro_f1()))


def test_a_collection_for_lightning_is_read_reset_and_cloned():
    pytest.importorskip("torchmetrics")
    logged = pm.for_lightning(both()).clone(prefix="val/")
    logged.update(SCORES[:5], TARGET[:5])
    logged.reset()
    logged.update(SCORES, TARGET)
    assert logged.compute() == pytest.approx({"val/accuracy": ACCURACY, "val/f1_score": macro_f1()})
    assert list(logged.keys()) == list(logged.compute())


def test_values_per_class_are_flattened_for_the_trainer():
    compute = pm.for_trainer(pm.Recall("multiclass", 2, average=None), prepare=tuple)
    assert compute([[0, 0], [0, 1]]) == {"recall_0": 1, "recall_1": 0}


def drawn(metric, **options):
    metric.update(SCORES, TARGET)
    return metric.plot(pytest.importorskip("matplotlib.figure").Figure().subplots(), **options)[1]


def test_a_curve_is_drawn_for_each_class():
    ax = drawn(pm.ROC("multiclass", 3), labels=["a", "b", "c"])
    fpr, tpr, _ = sk.roc_curve(TARGET == 1, SCORES[:, 1], drop_intermediate=False)
    np.testing.assert_allclose(ax.lines[1].get_xydata(), np.c_[fpr, tpr], rtol=1e-6)
    assert ax.get_legend().texts[1].get_text() == f"b (AUC = {sk.auc(fpr, tpr):.3f})"
    area = sk.average_precision_score(TARGET == 2, SCORES[:, 2])
    assert (
        drawn(pm.PrecisionRecallCurve("multiclass", 3)).lines[2].get_label()
        == f"2 (AP = {area:.3f})"
    )
    recall = drawn(pm.PrecisionRecallCurve("multiclass", 3, average="micro")).lines[0].get_xdata()
    assert (recall[0], recall[-1]) == (1, 0)


def test_a_confusion_matrix_is_drawn_with_its_counts():
    cells = [int(text.get_text()) for text in drawn(pm.ConfusionMatrix("multiclass", 3)).texts]
    assert cells == sk.confusion_matrix(TARGET, SCORES.argmax(1)).ravel().tolist()


def test_a_reliability_diagram_has_a_point_for_each_bin():
    ax = drawn(pm.CalibrationError("multiclass", 3, n_bins=1, scores="logits"))
    np.testing.assert_allclose(
        ax.lines[0].get_xydata(), [[SCORES.softmax(1).amax(1).mean(), ACCURACY]], 1e-6
    )
