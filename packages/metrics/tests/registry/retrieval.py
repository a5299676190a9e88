"""The cases of the retrieval metrics."""

import data
import oracles as o
from optional import sk

import pentad.metrics as pm
from registry.case import add

for average in ("weighted", "macro"):
    add(pm.GroupAUC, data.queries(), o.group_auc, average=average)

add(pm.RetrievalNormalizedDCG, data.queries(4), o.by_query(o.ndcg), top_k=3)
add(pm.RetrievalMAP, data.queries(), o.by_query(lambda y, s, _: sk.average_precision_score(y, s)))
mrr = o.over_tie_orders(lambda y, k: y[:k].any() / (y.argmax() + 1))
add(pm.RetrievalMRR, data.queries(), mrr, top_k=3, empty_target_action="skip")
hit = o.over_tie_orders(lambda y, k: y[:k].any())
add(pm.RetrievalHitRate, data.queries(), hit, top_k=2, empty_target_action="pos")
add(pm.RetrievalPrecision, data.queries(), o.over_tie_orders(lambda y, k: y[:k].sum() / k), top_k=3)
add(
    pm.RetrievalRecall,
    data.queries(),
    o.over_tie_orders(lambda y, k: y[:k].sum() / y.sum()),
    top_k=2,
)

r_precision = o.over_tie_orders(lambda y, _: y[: y.sum()].mean())
add(pm.RetrievalRPrecision, data.queries(), r_precision)
fall_out = o.over_tie_orders(lambda y, k: y[:k].sum() / y.sum())
add(
    pm.RetrievalFallOut,
    data.queries(),
    lambda preds, target, *rest: fall_out(preds, 1 - target, *rest),
    top_k=2,
    empty_target_action="pos",
)
partial_area = o.by_query(lambda y, s, _: 0 if y.all() else sk.roc_auc_score(y, s, max_fpr=0.6))
add(pm.RetrievalAUROC, data.queries(), partial_area, max_fpr=0.6)
