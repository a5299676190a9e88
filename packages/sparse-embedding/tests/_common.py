"""What the tests of both front ends use, and needs no framework."""

import importlib.util
from pathlib import Path

import numpy as np

HAS_TENSORFLOW = importlib.util.find_spec("tensorflow") is not None
HAS_TORCH = importlib.util.find_spec("torch") is not None
SAMPLES = Path(__file__).parent / "samples"
INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1


def optimizers_of(se):
    return {
        "SGD": se.SGD(0.3),
        "Adagrad": se.Adagrad(0.3, 0.2),
        "RowwiseAdagrad": se.RowwiseAdagrad(0.3),
        "Adam": se.Adam(0.1, 0.8, 0.9, 1e-3),
        "Ftrl": se.Ftrl(0.3, -0.5, 0.2, 0.01, 0.02, 0.03, 0.04),
    }


def contents(table):
    keys, rows = table.items()
    return dict(zip(keys.numpy().tolist(), rows.numpy().tolist(), strict=True))


def firsts(table):
    """Each row's first value."""
    return {key: row[0] for key, row in contents(table).items()}


def close(actual, expected, tolerance=1e-5):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def data_files(folder):
    return sorted(folder.glob("*.rows"))
