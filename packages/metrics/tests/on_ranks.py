"""What each of three DDP ranks does for test_ranks.py."""

import copy
import datetime
import pickle
import warnings

import torch
import torch.distributed as dist
from subclasses import Median, OwnSync

import pentad.metrics as pm

RANKS = 3


def collectives(read):
    """Counts at torch's dispatcher, which every collective passes."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        read()
    return sum(event.name.startswith("c10d::") for event in profile.events())


def failure(read):
    try:
        read()
    except RuntimeError as error:
        return str(error)


def work(rank, folder, backend, jobs, shared):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    device = torch.device("cuda", rank) if backend == "nccl" else torch.device("cpu")
    if backend == "nccl":
        torch.cuda.set_device(device)
    timeout = datetime.timedelta(minutes=5)
    dist.init_process_group(backend, f"file://{folder}/store", timeout, RANKS, rank)
    found = {"cases": []}
    for metric, batches in pickle.loads(jobs):
        for batch in batches[rank]:
            metric.to(device).update(**batch)
        found["cases"].append(metric.value())

    five = pm.MetricCollection(
        [
            cls("binary")
            for cls in (pm.Accuracy, pm.F1Score, pm.AUROC, pm.LogLoss, pm.ConfusionMatrix)
        ]
    )
    found["on a step"] = collectives(lambda: five([0.2, 0.8], [0, 1]))
    found["on a read"] = collectives(five.value)

    for name, metric in {
        "synced": pm.SumMetric(sync_on_step=True),
        "synced together": pm.MetricCollection([pm.SumMetric()], sync_on_step=True),
    }.items():
        found[name] = metric(rank + 1), metric.value(), metric.aggregated

    median, own = Median("median"), OwnSync("own")
    for value in [[1.0, 2.0, 3.0, 4.0], [50.0], []][rank]:
        median(value), own(value)
    with torch.inference_mode():
        found["custom"] = median.aggregated, own.value()

    pair = dist.new_group([0, 2])
    if rank != 1:
        metric = copy.deepcopy(pm.SumMetric(reduce_group=pair))
        metric.update(rank + 1)
        found["pair"] = metric.value(), failure(pickle.loads(pickle.dumps(metric)).value)

    copies, gathered = pm.SumMetric(), pm.MetricCollection([pm.SumMetric()], sync_on_compute=False)
    with warnings.catch_warnings(record=True, action="always") as caught:
        copies.value(), pm.MetricCollection([copies]).value()
        copies.update(5), gathered.update(5)
        found["copies"] = copies.value(), gathered.value()
        copies.update(rank), copies.value()
    found["warnings"] = [str(each.message) for each in caught]

    found["mismatch"] = failure((pm.MaxMetric() if rank == 2 else pm.SumMetric()).value)
    found["sampler"] = list(pm.EvalSampler(range(7)))
    found["function"] = pm.functional.sum_metric(rank)
    shared.update(10)
    found["shared"] = shared.value()
    torch.save(found, f"{folder}/{rank}.pt")
    dist.destroy_process_group()
