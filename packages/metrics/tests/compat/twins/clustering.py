"""The twins of the clustering and nominal association metrics."""

import torch

from pentad.metrics import compat
from twins.case import FLAG, C, N, add


def clusters():
    target = torch.arange(N) % C
    return target.where(torch.rand(N) < 0.6, torch.randint(C, (N,))), target


def two_by_two():
    return tuple(x % 2 for x in clusters())


def missing_labels():
    return tuple(x.where(torch.rand(N) < 0.9, torch.nan) for x in clusters())


for name in compat.clustering.__all__:
    own = (
        {"average_method": ["min", "geometric", "arithmetic", "max"]} if "edMutual" in name else {}
    )
    add(f"clustering.{name}", [clusters], **own)
add("clustering.VMeasureScore", [clusters], beta=[2.0])
for name in compat.nominal.__all__:
    own = {"bias_correction": FLAG} if name in ("CramersV", "TschuprowsT") else {}
    add(f"nominal.{name}", [clusters], num_classes=[C], **own)
    add(f"nominal.{name}", [missing_labels], num_classes=[C], nan_strategy=["replace", "drop"])
add("nominal.CramersV", [two_by_two], num_classes=[2])
