"""The cases of the regression metrics."""

import data
import numpy as np
import oracles as o
from optional import distance, sk, stats
from oracles import statistics
from subclasses import pinball_loss

import pentad.metrics as pm
from registry.case import add

raw = {"multioutput": "raw_values"}
add(pm.MeanSquaredError, data.reals(2), o.regression(sk.mean_squared_error))
add(pm.MeanAbsoluteError, data.reals(2), o.regression(sk.mean_absolute_error, **raw), num_outputs=2)
add(pm.RootMeanSquaredError, data.reals(3), o.regression(sk.root_mean_squared_error))
add(pm.RootMeanSquaredLogError, data.reals(low=0), o.regression(sk.root_mean_squared_log_error))
add(pm.MeanAbsolutePercentageError, data.reals(), o.regression(sk.mean_absolute_percentage_error))
add(pm.R2Score, data.reals(), o.regression(sk.r2_score))
add(pm.R2Score, data.reals(2), o.regression(sk.r2_score), multioutput="variance_weighted")
add(pm.ExplainedVariance, data.reals(2), o.regression(sk.explained_variance_score), **raw)
add(pm.PearsonCorrCoef, data.reals(2), o.correlation(stats.pearsonr), num_outputs=2)
add(pm.SpearmanCorrCoef, data.reals(low=0, high=1), o.correlation(stats.spearmanr))
for reduction in ("sum", "mean"):
    add(pm.CosineSimilarity, data.reals(2, low=0, high=1), o.cosine, reduction=reduction)
pinball = o.regression(sk.mean_pinball_loss, alpha=0.1)
add(pm.SklearnMetric, data.reals(), pinball, name_or_function=pinball_loss, alpha=0.1)

positive = data.reals(low=1, high=4)
add(
    pm.SymmetricMeanAbsolutePercentageError,
    positive,
    statistics.mean_of(lambda a, b: 2 * abs(a - b) / (a + b)),
)
add(pm.WeightedMeanAbsolutePercentageError, positive, statistics.weighted_percentage)
add(pm.LogCoshError, data.reals(), statistics.mean_of(lambda a, b: np.log(np.cosh(a - b))))
add(pm.PinballLoss, data.reals(2), pinball, alpha=0.1)
add(pm.MinkowskiDistance, data.reals(), lambda a, b, w, _: distance.minkowski(a, b, 3, w), p=3)
for power in (1, 1.5):
    add(
        pm.TweedieDevianceScore,
        positive,
        o.regression(sk.mean_tweedie_deviance, power=power),
        "ranged",
        power=power,
    )
add(pm.RelativeSquaredError, data.reals(2), statistics.relative_squared_error)
add(
    pm.NormalizedRootMeanSquaredError,
    data.reals(2),
    statistics.nrmse,
    normalization="range",
    num_outputs=2,
)
add(pm.ConcordanceCorrCoef, data.reals(), statistics.concordance)
add(pm.KendallRankCorrCoef, data.reals(low=0, high=1), o.correlation(stats.kendalltau), "grows")
add(pm.KLDivergence, data.distributions, statistics.by_row(stats.entropy), "ranged")
add(
    pm.JensenShannonDivergence,
    data.distributions,
    statistics.by_row(lambda p, q: distance.jensenshannon(p, q) ** 2),
    "ranged",
)
add(pm.ContinuousRankedProbabilityScore, data.ensembles, statistics.by_row(statistics.crps))
