"""Programs written for TorchMetrics. Each takes the library in place of its import."""

import torch
from torch.utils.data import DataLoader, TensorDataset


def dataset():
    generator = torch.Generator().manual_seed(0)
    features = torch.randn(30, 5, generator=generator)
    return TensorDataset(
        features, (features[:, :3] + torch.randn(30, 3, generator=generator)).argmax(1)
    )


def confidence(torchmetrics):
    class Confidence(torchmetrics.Metric):
        def __init__(self):
            super().__init__()
            self.add_state("best", default=[], dist_reduce_fx="cat")
            self.add_state("count", default=torch.tensor(0), dist_reduce_fx="sum")

        def update(self, preds, target):
            self.best.append(preds.softmax(1).amax(1))
            self.count += len(target)

        def compute(self):
            return torchmetrics.utilities.dim_zero_cat(self.best).sum() / self.count

    return Confidence()


def collection(torchmetrics):
    return torchmetrics.MetricCollection(
        [
            torchmetrics.Accuracy(task="multiclass", num_classes=3),
            torchmetrics.classification.MulticlassF1Score(3),
            torchmetrics.AUROC(task="multiclass", num_classes=3),
            confidence(torchmetrics),
        ]
    )


def lightning_module(torchmetrics, lightning):
    class Classifier(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(5, 3)
            self.accuracy = torchmetrics.Accuracy(task="multiclass", num_classes=3, top_k=2)
            self.metrics = collection(torchmetrics).clone(prefix="val/")
            self.loss, self.best = torchmetrics.MeanMetric(), torchmetrics.MaxMetric()

        def training_step(self, batch):
            logits = self.layer(batch[0])
            loss = torch.nn.functional.cross_entropy(logits, batch[1])
            self.accuracy(logits, batch[1])
            self.loss(loss)
            self.log("accuracy", self.accuracy, on_step=True, on_epoch=True)
            self.log("loss", self.loss, on_step=False, on_epoch=True)
            return loss

        def validation_step(self, batch):
            self.metrics.update(self.layer(batch[0]), batch[1])
            self.log_dict(self.metrics)

        def on_validation_epoch_end(self):
            self.best(self.metrics.compute()["val/MulticlassAUROC"])
            self.log("best", self.best.compute())

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.5)

    torch.manual_seed(0)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(max_epochs=2, accelerator="cpu", **quiet)
    model, loader = Classifier(), DataLoader(dataset(), 8)
    trainer.fit(model, loader, loader)
    logged = dict(trainer.logged_metrics)
    return logged, trainer.validate(model, loader, verbose=False), list(model.state_dict())


def ddp_loop(torchmetrics):
    torch.manual_seed(0)
    data, metrics = dataset(), collection(torchmetrics)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(5, 3))
    sampler, found = torch.utils.data.DistributedSampler(data, shuffle=False), []
    for _ in range(2):
        for features, target in DataLoader(data, 4, sampler=sampler):
            with torch.no_grad():
                step = metrics(model(features), target)
        found += [step["MulticlassAccuracy"], step["Confidence"], metrics.compute()]
        if torch.distributed.get_rank() == 0:  # The value is cached, so one rank may ask again.
            found.append(metrics.compute())
        metrics.reset()
    return found


def trainer_script(torchmetrics, transformers, folder):
    class Model(torch.nn.Linear):
        def forward(self, features, labels):
            logits = super().forward(features)
            return {"loss": torch.nn.functional.cross_entropy(logits, labels), "logits": logits}

    metrics = collection(torchmetrics)

    def compute_metrics(prediction):
        logits, labels = map(torch.from_numpy, prediction)
        found = metrics(logits, labels)
        found["kappa"] = torchmetrics.functional.cohen_kappa(
            logits, labels, "multiclass", num_classes=3
        )
        return {name: value.item() for name, value in found.items()}

    torch.manual_seed(0)
    arguments = transformers.TrainingArguments(folder, use_cpu=True)
    trainer = transformers.Trainer(Model(5, 3), arguments, compute_metrics=compute_metrics)
    found = trainer.evaluate([{"features": x, "labels": y} for x, y in dataset()])
    return {name: found[f"eval_{name}"] for name in (*metrics.keys(), "kappa")}
