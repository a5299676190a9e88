"""The twins of the regression metrics."""

import torch

from twins.case import FLAG, N, add


def values():
    return torch.rand(N), torch.rand(N).round(decimals=1)


def columns():
    return torch.rand(N, 3), torch.rand(N, 3)


def zeros():
    return torch.rand(N), torch.randint(2, (N,)).float()


MULTIOUTPUT = ["uniform_average", "raw_values", "variance_weighted"]
add("regression.MeanSquaredError", [values, columns], squared=[True, False])
add("regression.MeanSquaredLogError", [values, columns])
add("regression.MeanAbsolutePercentageError", [columns, zeros])
add("regression.R2Score", [values, columns], adjusted=[0, 2], multioutput=MULTIOUTPUT)
add("regression.ExplainedVariance", [values, columns], multioutput=MULTIOUTPUT)
add("regression.CosineSimilarity", [columns], reduction=["sum", "mean", "none", None])
for name in ("MeanSquaredError", "MeanAbsoluteError", "PearsonCorrCoef", "SpearmanCorrCoef"):
    add(f"regression.{name}", [values])
    add(f"regression.{name}", [columns], num_outputs=[3])


def positive():
    return torch.rand(N) + 0.1, torch.rand(N) + 0.1


def tied():
    return tuple(torch.randint(5, (2, N, 3)).float())


def log_probabilities():
    return tuple(torch.randn(2, N, 3).log_softmax(2))


def ensembles():
    return torch.randn(N, 5), torch.randn(N)


for name in ("Symmetric", "Weighted"):
    add(f"regression.{name}MeanAbsolutePercentageError", [columns, zeros])
for name, own in {
    "LogCoshError": {},
    "ConcordanceCorrCoef": {},
    "RelativeSquaredError": {"squared": FLAG},
    "NormalizedRootMeanSquaredError": {"normalization": ["mean", "range", "std", "l2"]},
    "KendallRankCorrCoef": {"variant": list("abc"), "t_test": FLAG},
}.items():
    add(f"regression.{name}", [values], **own)
    add(f"regression.{name}", [columns], **own, num_outputs=[3])
add(
    "regression.KendallRankCorrCoef",
    [tied],
    t_test=[True],
    alternative=["less", "greater"],
    num_outputs=[3],
)
add("regression.MinkowskiDistance", [columns], p=[1, 2.5])
add("regression.TweedieDevianceScore", [positive], power=[-1, 0, 1, 1.5, 2, 3])
for name in ("KL", "JensenShannon"):
    add(f"regression.{name}Divergence", [columns], reduction=["mean", "sum", None])
    add(f"regression.{name}Divergence", [log_probabilities], log_prob=[True])
add("regression.ContinuousRankedProbabilityScore", [ensembles])
