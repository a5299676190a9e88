"""Rank correlation and clustering at sizes, and with labels, that the registry does not draw."""

import numpy as np
import pytest
from optional import sk, stats

from pentad.metrics import functional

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
