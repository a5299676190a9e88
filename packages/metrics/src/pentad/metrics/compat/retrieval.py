"""TorchMetrics' retrieval metrics."""

from __future__ import annotations

from typing import Any

import torch

from pentad import metrics as native
from pentad.metrics._core import _inputs
from pentad.metrics.compat._core._modules import absent, install
from pentad.metrics.compat._core._twin import Options, Row


def _one_query(options: Options, preds: Any, target: Any) -> Options:
    preds, target = _inputs.pair(preds, target)
    return {
        "preds": preds,
        "target": target,
        "indexes": torch.zeros_like(target, dtype=torch.int64),
    }


def _of_one_query(name: str) -> Any:
    """The functions all give 0 for a query without what they look for."""
    return lambda **options: getattr(native, name)(**options | {"empty_target_action": "neg"})


def _row(name: str, module: str, own: str = "top_k=None", empty: str = "neg") -> Row:
    return Row(
        name,
        module,
        f"empty_target_action={empty!r} ignore_index=None {own} aggregation='mean'",
        function="retrieval_" + {"ndcg": "normalized_dcg"}.get(module, module),
        function_arguments=own,
        batch="preds target indexes",
        for_function={"batch": "preds target", "prepare": _one_query, "build": _of_one_query(name)},
    )


install(
    __name__,
    [
        _row("RetrievalNormalizedDCG", "ndcg"),
        _row("RetrievalMRR", "reciprocal_rank"),
        _row("RetrievalMAP", "average_precision"),
        _row("RetrievalPrecision", "precision", "top_k=None adaptive_k=False"),
        _row("RetrievalRecall", "recall"),
        _row("RetrievalHitRate", "hit_rate"),
        _row("RetrievalRPrecision", "r_precision", ""),
        _row("RetrievalFallOut", "fall_out", empty="pos"),
        _row("RetrievalAUROC", "auroc", "top_k=None max_fpr=None"),
    ],
)


def __getattr__(name: str) -> Any:
    return absent(__name__, name)
