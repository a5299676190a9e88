"""How often `compare`'s interval holds the true difference of two AUROCs, by simulation."""

import math
from statistics import NormalDist

import numpy as np

import pentad.metrics as pm
from devtools.bench import Suite

RUNS, SIZE, RESAMPLES = 250, 200, 199


def comparisons(rng, gaps):
    """Each score is normal with variance 1, and `gap` higher for the positives."""
    for seed in range(RUNS):
        target, common = rng.integers(2, size=SIZE), rng.normal(size=SIZE)
        a, b = (gap * target + 0.8 * common + 0.6 * rng.normal(size=SIZE) for gap in gaps)
        yield pm.compare(pm.AUROC("binary"), a, b, target, num_bootstraps=RESAMPLES, seed=seed)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    first, second = (NormalDist().cdf(gap / math.sqrt(2)) for gap in (1.2, 0.9))
    held = [x["lower"] <= first - second <= x["upper"] for x in comparisons(rng, (1.2, 0.9))]
    rejected = [x["p_value"] <= 0.05 for x in comparisons(rng, (1.0, 1.0))]
    slack = 200 * math.sqrt(0.05 * 0.95 / RUNS)
    note = (
        f"{RUNS} sets of {SIZE} samples, with {RESAMPLES} resamples each. The target is the "
        "nominal rate, give or take two standard errors."
    )
    with Suite(["torch", "numpy"]) as suite:
        for name, found, nominal in (
            ("95% intervals that hold the true difference", held, 95),
            ("p of at most 0.05 for equal models", rejected, 5),
        ):
            bounds = {"at_least": nominal - slack, "at_most": nominal + slack}
            suite.figure(name, 100 * np.mean(found), "%", **bounds, note=note)
