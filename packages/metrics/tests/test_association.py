"""Rank correlation and clustering at sizes, and with labels, that the registry does not draw."""

import functools

import numpy as np
import pytest
from optional import contingency, sk, stats

from pentad.metrics import RandScore, functional

RNG = np.random.default_rng(0)
TARGET = RNG.geometric(0.2, 20_000)
PREDS = np.where(RNG.random(20_000) < 0.02, TARGET, RNG.geometric(0.05, 20_000))


@pytest.mark.parametrize("variant", "bc")
def test_kendalls_tau_and_its_p_value_are_scipys(variant):
    found = functional.kendall_rank_corrcoef(PREDS * 1.0, TARGET, variant, t_test=True)
    assert found == pytest.approx(tuple(stats.kendalltau(PREDS, TARGET, variant=variant)), 1e-9)


def test_adjusted_scores_of_many_uneven_clusters_with_any_ids_are_scikit_learns():
    names, hashes = PREDS.astype(str), TARGET * 0x1234567890ABCDEF
    for name in ("adjusted_mutual_info_score", "adjusted_rand_score"):
        expected = getattr(sk, name)(TARGET, PREDS)
        assert getattr(functional, name)(names, hashes) == pytest.approx(expected, 1e-6)


def test_a_score_of_pairs_refuses_a_fraction_of_a_sample():
    with pytest.raises(ValueError, match="must be whole"):
        functional.rand_score([0, 1], [0, 1], weight=[0.5, 1])


def test_the_tweedie_deviance_names_what_lies_outside_its_domain():
    with pytest.raises(ValueError, match="target holds 0"):
        functional.tweedie_deviance_score([1.0], [0.0], power=2)


@pytest.mark.parametrize("gap", [None, np.nan])
def test_a_missing_string_is_no_label(gap):
    column, other, mask = ["x", "x", "y", "y", gap, gap], [0, 0, 1, 0, 1, 1], [1] * 4 + [0] * 2
    for function in (
        functools.partial(functional.cramers_v, column, other),
        functools.partial(functional.retrieval_mrr, other, other, indexes=column),
        functools.partial(
            functional.recall, ["x"] * 6, column, "multiclass", 3, average=None, labels=["x"]
        ),
    ):
        with pytest.raises(ValueError, match="None or NaN"):
            function()
        function(weight=mask)
    dropped = functional.cramers_v(column, other, bias_correction=False, nan_strategy="drop")
    assert dropped == pytest.approx(contingency.association([[2, 0], [1, 1]]))


def test_a_number_is_the_same_label_with_or_without_strings_in_its_batch():
    metric = RandScore()
    metric.update([1, "a"], [0, 1]), metric.update([1], [0])
    assert metric.value() == 1
