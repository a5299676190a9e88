"""The headline comparisons with TorchMetrics. Both sides validate their input."""

import subprocess
import sys
import tempfile
import warnings

import torch
import torch.distributed as dist
import torchmetrics as tm
from _sides import THREADS, agree, epoch

import pentad.metrics as pm
from devtools.bench import Suite

PEER = "TorchMetrics"


def five(library):
    task = {"task": "multiclass", "num_classes": 100}
    names = ("Precision", "Recall", "F1Score", "Specificity")
    members = {name: getattr(library, name)(**task, average="macro") for name in names}
    return library.MetricCollection(members | {"Accuracy": library.Accuracy(**task)})


def steps(suite):
    batch = torch.randn(256, 100).softmax(1), torch.randint(100, (256,))
    one = [lib.F1Score(task="multiclass", num_classes=100, average="macro") for lib in (pm, tm)]
    note = "TorchMetrics' compute groups are on, and formed before the timing starts."
    for name, (ours, theirs), targets in (
        ("macro F1 of 256 x 100 scores", one, (1.5, 3)),
        ("a collection of five", (five(pm), five(tm)), (4, 6)),
    ):
        theirs.update(*batch)
        for method, target in zip(("update", "__call__"), targets, strict=True):
            a, b = getattr(ours, method), getattr(theirs, method)
            suite.compare(
                f"{name}: {'update' if method == 'update' else 'a call'}",
                lambda a=a: a(*batch),
                lambda b=b: b(*batch),
                peer=PEER,
                target=target,
                check=lambda ours=ours, theirs=theirs: agree(ours(*batch), theirs(*batch)),
                note=note if "collection" in name else "",
            )


def epochs(suite):
    target = torch.randint(2, (1_000_000,))
    scores = (torch.randn(1_000_000) + target).sigmoid(), target
    images = torch.rand(4, 3, 128, 128)
    images = images, (images + 0.1 * torch.randn_like(images)).clamp(0, 1)
    queries = torch.rand(100_000), torch.randint(4, (100_000,)), torch.arange(100_000) // 20
    for name, ours, theirs, batch, target, tolerance, note in (
        (
            "exact AUROC, a million scores",
            pm.AUROC("binary"),
            tm.AUROC("binary"),
            scores,
            3,
            1e-5,
            "",
        ),
        (
            "bounded AUROC, a million scores",
            pm.AUROC("binary", exact=False),
            tm.AUROC("binary", thresholds=200),
            scores,
            10,
            1e-3,
            "4,096 bins against 200 thresholds.",
        ),
        (
            "SSIM, 4 x 3 x 128 x 128",
            pm.StructuralSimilarityIndexMeasure(1.0),
            tm.image.StructuralSimilarityIndexMeasure(data_range=1.0),
            images,
            4,
            2e-3,
            "Ours in float64; theirs in float32, and with reflected borders in the mean.",
        ),
        (
            "nDCG, 5,000 queries of 20",
            pm.RetrievalNormalizedDCG(),
            tm.retrieval.RetrievalNormalizedDCG(),
            queries,
            10,
            1e-5,
            "",
        ),
    ):
        a, b = epoch(ours, [batch]), epoch(theirs, [batch])
        check = lambda a=a, b=b, tolerance=tolerance: agree(a(), b(), tolerance)  # noqa: E731
        suite.compare(name, a, b, peer=PEER, target=target, check=check, rounds=7, note=note)


def count_collectives(rank, folder, counts):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    for index, (metrics, read) in enumerate(((five(pm), "value"), (five(tm), "compute"))):
        metrics.update(torch.rand(8, 100), torch.arange(8))
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            getattr(metrics, read)()
        counts[index] = sum(event.name.startswith("c10d::") for event in profile.events())
    dist.destroy_process_group()


def collectives(suite):
    counts = torch.zeros(2).share_memory_()
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(count_collectives, (folder, counts), 2)
    peer = f"{PEER}: {counts[1]:.0f}"
    suite.figure("collectives to read five metrics", counts[0], at_most=2, peer=peer)


def imports(suite):
    code = (
        "import time; a = time.perf_counter(); import torch; b = time.perf_counter();"
        "import pentad.metrics; print(100 * (time.perf_counter() - b) / (b - a))"
    )
    shares = sorted(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(5))
    suite.figure("import time, on top of torch's", shares[2], "%", at_most=10, peer="torch")


def memory(suite):
    metrics = pm.MetricCollection(
        {
            "five": five(pm),
            "auroc": pm.AUROC("multiclass", 100, average="macro", exact=False, bins=256),
            "loss": pm.LogLoss("multiclass", 100),
        }
    )
    batch, sizes = (torch.randn(256, 100).softmax(1), torch.randint(100, (256,))), []
    for batches in (100, 900):
        for _ in range(batches):
            metrics.update(*batch)
        leaves = torch.utils._pytree.tree_leaves(metrics.running_total())
        sizes.append(sum(leaf.nbytes for leaf in leaves if isinstance(leaf, torch.Tensor)))
    suite.figure("statistics after 1,000 batches, over 100", sizes[1] / sizes[0], "x", at_most=1)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    with Suite(["torch", "torchmetrics"], THREADS) as suite:
        for part in (steps, epochs, collectives, imports, memory):
            part(suite)
