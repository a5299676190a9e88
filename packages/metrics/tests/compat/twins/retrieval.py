"""The twins of the retrieval metrics."""

import torch

from twins.case import N, add


def queries():
    return torch.rand(N), (torch.rand(N) < 0.3).long(), torch.randint(6, (N,))


def total(values, dim):
    return values.sum()


for name in ("NormalizedDCG", "MRR", "MAP", "Precision", "Recall", "HitRate"):
    path = f"retrieval.Retrieval{name}"
    add(path, [queries], top_k=[None, 2], empty_target_action=["neg", "pos", "skip"])
    add(path, [queries], aggregation=["median", "min", "max", total])
add("retrieval.RetrievalPrecision", [queries], top_k=[5], adaptive_k=[False, True])

ACTIONS = {"empty_target_action": ["neg", "pos", "skip"]}
add("retrieval.RetrievalRPrecision", [queries], **ACTIONS)
add("retrieval.RetrievalFallOut", [queries], top_k=[None, 2], **ACTIONS)
add("retrieval.RetrievalAUROC", [queries], top_k=[None, 3], max_fpr=[None, 0.4])
