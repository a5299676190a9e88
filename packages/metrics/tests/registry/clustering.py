"""The cases of the clustering and nominal association metrics."""

import data
from optional import sk
from oracles import statistics

import pentad.metrics as pm
from registry.case import add

for cls, function, traits in (
    (pm.RandScore, sk.rand_score, "counts"),
    (pm.AdjustedRandScore, sk.adjusted_rand_score, "counts"),
    (pm.FowlkesMallowsIndex, sk.fowlkes_mallows_score, "counts"),
    (pm.MutualInfoScore, sk.mutual_info_score, ""),
    (pm.NormalizedMutualInfoScore, sk.normalized_mutual_info_score, ""),
    (pm.AdjustedMutualInfoScore, sk.adjusted_mutual_info_score, "counts"),
    (pm.HomogeneityScore, sk.homogeneity_score, ""),
    (pm.CompletenessScore, sk.completeness_score, ""),
    (pm.VMeasureScore, sk.v_measure_score, ""),
    (pm.PearsonsContingencyCoefficient, statistics.association("pearson"), ""),
    (pm.TheilsU, lambda a, b: sk.completeness_score(a, b) * (len(set(b)) > 1), ""),
):
    add(cls, data.clusters, statistics.of_copies(function, traits), f"host {traits}")
for cls, method in ((pm.CramersV, "cramer"), (pm.TschuprowsT, "tschuprow")):
    add(
        cls,
        data.clusters,
        statistics.of_copies(statistics.association(method)),
        "host",
        bias_correction=False,
    )
