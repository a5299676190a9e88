"""The twins of the aggregation metrics."""

import torch

from twins.case import N, add


def gaps():
    return (torch.rand(N).where(torch.rand(N) < 0.7, torch.nan),)


def weighted_gaps():
    return gaps()[0], gaps()[0]


def integers():
    return (torch.randint(9, (N, 2)),)


for name in ("Mean", "Sum", "Min", "Max"):
    add(
        f"aggregation.{name}Metric",
        [gaps, integers],
        nan_strategy=["warn", "ignore", "disable", 2.0],
    )
add("aggregation.MeanMetric", [weighted_gaps], nan_strategy=["ignore", 2.0])
